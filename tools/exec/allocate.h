#ifndef FERRY_TOOLS_EXEC_ALLOCATE_H
#define FERRY_TOOLS_EXEC_ALLOCATE_H

#include <stdio.h>
#include <stdlib.h>

#include "os/error.h"

/* For the result of an allocation. Without memory the adapters cannot go on, so this exits. */
static inline void *exec_need(void *memory)
{
    if (memory)
        return memory;
    fputs("ferry exec: out of memory\n", stderr);
    exit(FERRY_EXIT_UNAVAILABLE);
}

#define EXEC_NEW(type) ((type *)exec_need(calloc(1, sizeof(type))))

#endif
