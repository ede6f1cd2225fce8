/* The records of many shards and campaigns, summed. Shards are of one campaign if they agree in
 * seed, scenario, fabric and number of shards. */
#ifndef FERRY_TOOLS_REPORT_MERGE_H
#define FERRY_TOOLS_REPORT_MERGE_H

#include "os/text.h"
#include "tools/fuzz/record.h"

struct ferry_merged_shard {
    char *directory;
    char build[FERRY_RECORD_NAME_SIZE];
    char fabric[FERRY_RECORD_NAME_SIZE];
    uint64_t seed;
    uint64_t scenario_digest;
    uint32_t shard;
    uint32_t shards;
    uint64_t runs;
    uint64_t findings;
    double wall_s;
    bool finished;
};

struct ferry_merge {
    struct ferry_record_reader reader;
    /* Runs, operations, seconds, marks and groups. A group keeps its smallest findings. */
    struct ferry_record total;
    char *paths[FERRY_RECORD_GROUPS_MAX][FERRY_RECORD_KEPT_MAX]; /* Of those findings. */
    uint64_t findings;
    uint32_t marks_reached;
    struct ferry_merged_shard *shards;
    uint32_t shard_count;
    uint32_t shard_capacity;
    struct ferry_text warnings; /* A sentence to a line: what is missing, mixed or skipped. */
    const char *gap;            /* Why no findings would be no pass, in a few words; or NULL. */
    bool failed;
};

/* The caller closes the merge. Fails, with the cause, if a directory cannot be read, if none holds
 * a record, or if memory runs out; what was skipped is then still in `warnings`. */
int ferry_merge_read(struct ferry_merge *merge, char *const *directories, uint32_t count,
                     struct ferry_error *error);

/* NULL if memory ran out. */
struct ferry_merge *ferry_merge_open(void);
void ferry_merge_close(struct ferry_merge *merge);

/* Appends the verdict, a sentence. */
void ferry_merge_verdict(const struct ferry_merge *merge, struct ferry_text *text);

#endif
