#include "os/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum {
    LINE_SIZE = 128, /* Holds all but the path. */
    /* Beyond this, reading the list of mappings costs less than asking about each page. */
    PROBED_LENGTH_MAX = 64 << 20,
};

struct walk {
    uintptr_t from;
    uintptr_t end;
    ferry_mapping_visitor *visit;
    void *context;
};

/* A line is "start-end rwxp offset major:minor inode path". */
static void visit_line(struct walk *walk, const char *line)
{
    struct ferry_mapping mapping;
    char *at;
    const uintptr_t first = strtoul(line, &at, 16);
    const uintptr_t start = first > walk->from ? first : walk->from;
    uintptr_t end = strtoul(at + 1, &at, 16);

    if (start >= end)
        return;
    walk->from = end;
    end = end < walk->end ? end : walk->end;
    if (start >= end)
        return;
    mapping.start = (uint8_t *)start; /* NOLINT(performance-no-int-to-ptr) */
    mapping.length = end - start;
    mapping.protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
                         (at[3] == 'x' ? PROT_EXEC : 0);
    mapping.shared = at[4] == 's';
    mapping.offset = strtoull(at + 5, &at, 16) + (start - first);
    const unsigned major_number = (unsigned)strtoul(at, &at, 16);
    const unsigned minor_number = (unsigned)strtoul(at + 1, &at, 16);
    mapping.device = makedev(major_number, minor_number);
    mapping.inode = strtoull(at, NULL, 10);
    walk->visit(&mapping, walk->context);
}

int ferry_mappings_visit(const void *start, size_t length, ferry_mapping_visitor *visit,
                         void *context)
{
    struct walk walk = {(uintptr_t)start, (uintptr_t)start + length, visit, context};
    const int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    char text[FERRY_PAGE_SIZE];
    char line[LINE_SIZE] = "";
    size_t used = 0;
    ssize_t count = 0;

    if (file < 0)
        return -errno;
    while (walk.from < walk.end && (count = read(file, text, sizeof(text))) > 0) {
        for (ssize_t i = 0; i < count; i++) {
            if (text[i] == '\n') {
                line[used] = '\0';
                used = 0;
                visit_line(&walk, line);
            } else if (used < sizeof(line) - 1) {
                line[used++] = text[i];
            }
        }
    }
    close(file);
    return count < 0 ? -EIO : 0;
}

/* On every kernel, these two futex operations touch a word and give EFAULT in place of a signal.
 * One compares it; the other atomically adds 0. */
static bool page_allows(uintptr_t page, bool write)
{
    uint32_t unused = 0;
    const long result =
        write ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, page,
                        FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x5a5))
              : syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0);

    return result >= 0 || errno != EFAULT;
}

struct tally {
    int protection;
    size_t length;
};

static void count_allowed(const struct ferry_mapping *mapping, void *context)
{
    struct tally *tally = context;

    if ((mapping->protection & tally->protection) == tally->protection)
        tally->length += mapping->length;
}

bool ferry_mapped_with(const void *start, size_t length, bool write)
{
    const uintptr_t first = (uintptr_t)start;
    struct tally tally = {PROT_READ | (write ? PROT_WRITE : 0), 0};

    if (length > UINTPTR_MAX - first)
        return false;
    if (length > PROBED_LENGTH_MAX &&
        ferry_mappings_visit(start, length, count_allowed, &tally) == 0)
        return tally.length == length;
    for (uintptr_t page = first - first % FERRY_PAGE_SIZE; page < first + length;
         page += FERRY_PAGE_SIZE)
        if (!page_allows(page, write))
            return false;
    return true;
}
