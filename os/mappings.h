/* What this process has mapped, and with which rights. Any thread may call these. */
#ifndef FERRY_OS_MAPPINGS_H
#define FERRY_OS_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FERRY_PAGE_SIZE = 4096,
    FERRY_HUGE_PAGE_SIZE = 2 << 20,
};

struct ferry_mapping {
    uint8_t *start;
    size_t length;
    int protection; /* PROT_READ and the like. */
    bool shared;
    uint64_t device;
    uint64_t inode;
    uint64_t offset; /* Of `start`, in the file. */
};

/* Visits the parts of mappings that lie in the range, in order of address; `visit` may change
 * them. It uses no heap. Returns 0 or a negative errno. */
typedef void ferry_mapping_visitor(const struct ferry_mapping *mapping, void *context);
int ferry_mappings_visit(const void *start, size_t length, ferry_mapping_visitor *visit,
                         void *context);

/* Whether all of the range can be read and, with `write`, written. The cost follows the length,
 * not the number of mappings. It may fault pages in, and changes no byte. */
bool ferry_mapped_with(const void *start, size_t length, bool write);

#endif
