#include "tools/exec/origin.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "tools/exec/allocate.h"

struct exec_origin {
    struct ferry_verbs_stack stack; /* First, since the tree is searched by it. */
    uint32_t number;
    struct exec_frame {
        char *module; /* NULL if the address is in no file. */
        uint64_t base;
    } frames[FERRY_VERBS_FRAMES];
};

static int compare_stacks(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct ferry_verbs_stack));
}

static void find_modules(struct exec_origin *origin, pid_t pid)
{
    char line[PATH_MAX + 128];
    uint64_t base = 0;

    snprintf(line, sizeof(line), "/proc/%d/maps", (int)pid);
    FILE *maps = fopen(line, "re");
    while (maps && fgets(line, sizeof(line), maps)) {
        char *path = strchr(line, '/');
        char *rest;
        const uint64_t start = strtoull(line, &rest, 16);
        const uint64_t end = strtoull(rest + 1, &rest, 16);

        if (!path)
            continue;
        if (strtoull(rest + strlen(" rwxp "), NULL, 16) == 0)
            base = start;
        path[strcspn(path, "\n")] = '\0';
        for (size_t i = 0; i < FERRY_VERBS_FRAMES; i++) {
            const uint64_t address = origin->stack.frames[i];

            if (address >= start && address < end && !origin->frames[i].module)
                origin->frames[i] = (struct exec_frame){exec_need(strdup(path)), base};
        }
    }
    if (maps)
        (void)fclose(maps);
}

uint32_t exec_origin_of(struct exec_origins *origins, struct exec_stacks *stacks, pid_t pid,
                        const struct ferry_verbs_stack *stack)
{
    struct exec_origin **known = tfind(stack, &stacks->tree, compare_stacks);

    if (known)
        return (*known)->number;
    if (origins->count == origins->capacity) {
        origins->capacity = 2 * origins->capacity + 64;
        origins->all =
            exec_need(reallocarray(origins->all, origins->capacity, sizeof(struct exec_origin *)));
    }

    struct exec_origin *origin = EXEC_NEW(struct exec_origin);
    origin->stack = *stack;
    origin->number = origins->count++;
    origins->all[origin->number] = origin;
    find_modules(origin, pid);
    exec_need(tsearch(origin, &stacks->tree, compare_stacks));
    return origin->number;
}

static void keep(void *origin)
{
    (void)origin;
}

void exec_stacks_free(struct exec_stacks *stacks)
{
    tdestroy(stacks->tree, keep);
    stacks->tree = NULL;
}

void exec_origins_free(struct exec_origins *origins)
{
    for (uint32_t i = 0; i < origins->count; i++) {
        for (size_t frame = 0; frame < FERRY_VERBS_FRAMES; frame++)
            free(origins->all[i]->frames[frame].module);
        free(origins->all[i]);
    }
    free(origins->all);
}

const char *exec_origin_call(const struct exec_origins *origins, uint32_t origin)
{
    return origins->all[origin]->stack.name;
}

static bool is_in(const struct exec_frame *frame, const char *module)
{
    return frame->module && ferry_string_starts_with(strrchr(frame->module, '/') + 1, module);
}

bool exec_origin_passes_through(const struct exec_origins *origins, uint32_t origin,
                                const char *module)
{
    for (size_t i = 0; i < FERRY_VERBS_FRAMES; i++) {
        if (is_in(&origins->all[origin]->frames[i], module))
            return true;
    }
    return false;
}

/* Such a program is always at the same addresses, and its debugging information uses them. */
static bool is_fixed(const char *module)
{
    const int file = open(module, O_RDONLY | O_CLOEXEC);
    Elf64_Ehdr header;

    if (file < 0)
        return false;
    const bool fixed =
        read(file, &header, sizeof(header)) == sizeof(header) && header.e_type == ET_EXEC;
    close(file);
    return fixed;
}

/* addr2line gives two lines for the function, and two for each that it was inlined into. */
static void describe_frame(const struct exec_frame *frame, uint64_t return_address,
                           const char *call, struct ferry_text *text)
{
    const uint64_t offset = return_address - 1 - (is_fixed(frame->module) ? 0 : frame->base);
    struct ferry_text command = {0};
    char function[PATH_MAX] = "?";
    char line[PATH_MAX];
    bool described = false;

    ferry_text_add(&command, "addr2line -Cfi -e ");
    ferry_text_add_shell_word(&command, frame->module);
    ferry_text_printf(&command, " %#" PRIx64 " 2>/dev/null", offset);

    FILE *answer = popen(ferry_text_string(&command), "re"); /* NOLINT(cert-env33-c) */
    while (answer && fgets(function, sizeof(function), answer) &&
           fgets(line, sizeof(line), answer)) {
        const char *detail = strstr(line, " (discriminator");
        const int length = (int)(detail ? (size_t)(detail - line) : strcspn(line, "\n"));

        function[strcspn(function, "\n")] = '\0';
        if (strstr(line, ":?") || strstr(line, "??:"))
            break;
        described = true;
        /* The inline wrappers of the headers are not the caller. */
        if (strcmp(function + strspn(function, "_"), call) != 0 &&
            !strstr(line, "infiniband/verbs.h:") && !strstr(line, "rdma/rdma_verbs.h:"))
            ferry_text_printf(text, "%s at %.*s\n", function, length, line);
    }
    if (answer)
        pclose(answer);
    if (!described)
        ferry_text_printf(text, "%s+%#" PRIx64 "%s%s\n", frame->module, offset,
                          function[0] == '?' ? "" : ", in or after ",
                          function[0] == '?' ? "" : function);
    ferry_text_free(&command);
}

void exec_origin_describe(const struct exec_origins *origins, uint32_t number,
                          struct ferry_text *text)
{
    const struct exec_origin *origin = origins->all[number];
    bool outside = false;

    for (size_t i = 0; i < FERRY_VERBS_FRAMES; i++) {
        const struct exec_frame *frame = &origin->frames[i];
        const bool in_libc = is_in(frame, "libc.so") || is_in(frame, "ld-linux");

        /* What called main, or started the thread, is of no interest. */
        if (in_libc && outside)
            break;
        if (!frame->module || in_libc || is_in(frame, "libibverbs.so") ||
            is_in(frame, "librdmacm.so") || is_in(frame, "libasan.so"))
            continue;
        outside = true;
        describe_frame(frame, origin->stack.frames[i], origin->stack.name, text);
    }
}
