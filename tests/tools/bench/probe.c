#include "probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "settings/value.h"

enum {
    NUMBERS_MAX = 4
};

static const struct {
    const char *name;
    void (*run)(const uint64_t *numbers);
    int count;
    const char *usage;
} probes[] = {
    {"pool", probe_pool, 2,
     "LIVE TOTAL: takes LIVE slices and releases them shuffled, until it has taken TOTAL"},
    {"memcpy", probe_memcpy, 3,
     "PIECE WORKING_SET TOTAL: copies one half of the set to the other; prints bytes a second"},
    {"shim", probe_shim, 3, "PIECE WORKING_SET TOTAL: the same, by RMA to another process"},
    {"connections", probe_connections, 4,
     "PORT PORT COUNT PAIRS: uses COUNT connections among PAIRS of ranks; holds them until EOF"},
    {"turns", probe_turns, 3,
     "PORT PORT COUNT: small writes beside COUNT large ones; prints the segments for each"},
};

void probe_require(bool done, const char *what)
{
    if (done)
        return;
    fprintf(stderr, "bench_probe: failed: %s\n", what);
    exit(1);
}

int main(int argc, char **argv)
{
    uint64_t numbers[NUMBERS_MAX];

    for (size_t i = 0; i < FERRY_COUNT_OF(probes); i++) {
        if (argc != 2 + probes[i].count || strcmp(argv[1], probes[i].name) != 0)
            continue;
        for (int n = 0; n < probes[i].count; n++) {
            const int status =
                ferry_quantity_parse(FERRY_QUANTITY_SIZE, argv[2 + n], &numbers[n], NULL);

            probe_require(status == 0 && numbers[n] > 0, "reading a number above 0");
        }
        probes[i].run(numbers);
        return 0;
    }
    for (size_t i = 0; i < FERRY_COUNT_OF(probes); i++)
        fprintf(stderr, "bench_probe %s %s\n", probes[i].name, probes[i].usage);
    return 2;
}
