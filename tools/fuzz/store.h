/* One shard's hold on a campaign directory. The lock dies with the process, however it ends. */
#ifndef FERRY_TOOLS_FUZZ_STORE_H
#define FERRY_TOOLS_FUZZ_STORE_H

#include <limits.h>

#include "os/error.h"
#include "tools/fuzz/campaign.h"
#include "tools/fuzz/record.h"

struct ferry_finding_store {
    const char *directory;
    int lock; /* -1 until a lazy directory is made. */
    char lock_path[PATH_MAX];
    char record_path[PATH_MAX];
};

/* Fills `record` with that of the campaign to resume, or a fresh one. Errors are those of
 * ferry_campaign_run; after one there is nothing to close. */
int ferry_store_open(struct ferry_finding_store *store,
                     const struct ferry_campaign_options *options, struct ferry_record *record,
                     struct ferry_error *error);
void ferry_store_close(struct ferry_finding_store *store);

/* Does nothing while a lazy directory is not made. */
int ferry_store_save(const struct ferry_finding_store *store, const struct ferry_record *record,
                     struct ferry_error *error);

/* Makes sure of the directory, and gives the path of a file in it. */
int ferry_store_path(struct ferry_finding_store *store, const char *name, char path[PATH_MAX],
                     struct ferry_error *error);

#endif
