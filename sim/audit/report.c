#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "sim/audit/state.h"

void *audit_grow(struct sim_audit *audit, void *items, size_t item_size, uint32_t count,
                 uint32_t *capacity)
{
    if (count == *capacity) {
        *capacity = ferry_max32(8, 4 * count);

        void *grown = ferry_sim_note_memory(audit->world, *capacity * item_size);

        items = count ? memcpy(grown, items, count * item_size) : grown;
    }
    memset((uint8_t *)items + count * item_size, 0, item_size);
    return items;
}

void audit_find(const struct sim_audit *audit, enum ferry_finding_kind kind, const char *checker,
                const char *format, ...)
{
    const struct sim_blame blame = {audit->actor, false, {0, 0}, false};
    char sentence[FERRY_MESSAGE_SIZE / 2];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(sentence, sizeof(sentence), format, arguments);
    va_end(arguments);
    ferry_sim_find(audit->world, &blame, kind, checker, "%s %s.", audit->actor->process.name,
                   sentence);
}

void audit_expect(const struct sim_audit *audit, const char *checker, const char *what,
                  uint64_t value, uint64_t least, uint64_t most)
{
    /* Not two comparisons: gcc 12 makes `a < b || b < a` always true, once this is inlined. */
    if (least > most || value - least > most - least)
        audit_find(audit, FERRY_FINDING_MISUSE, checker,
                   "has %s at %" PRIu64 ", and it must be %s%" PRIu64, what, value,
                   least == most   ? ""
                   : value < least ? "at least "
                                   : "at most ",
                   value < least ? least : most);
}

void audit_expect_text(const struct sim_audit *audit, const char *checker, const char *what,
                       const char *text, const char *wanted)
{
    if (!text || strcmp(text, wanted) != 0)
        audit_find(audit, FERRY_FINDING_MISUSE, checker, "gives %s as \"%s\" instead of \"%s\"",
                   what, text ? text : "NULL", wanted);
}

/* As a core keeps it: printable, whatever was sent. */
void audit_copy_name(char name[64], const struct audit_bytes *bytes)
{
    for (uint32_t i = 0; i < bytes->length; i++)
        name[i] = (char)(bytes->start[i] < ' ' || bytes->start[i] > '~' ? '?' : bytes->start[i]);
    name[bytes->length] = '\0';
}

uint64_t audit_hash(const struct audit_bytes *bytes)
{
    uint64_t hash = bytes->length;

    for (uint32_t i = 0; i < bytes->length; i++)
        hash = (hash ^ bytes->start[i]) * UINT64_C(0x100000001b3);
    return hash;
}
