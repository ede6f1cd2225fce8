/* What a campaign leaves in its directory, and how to read it back.
 *
 * Each shard keeps one record: campaign.json, or campaign-I-of-N.json. Beside it lie its findings,
 * each a scenario file, and its lock. Shards may share a directory or not. Files are replaced
 * whole, so a directory may be read at any time, and without the lock. Text in a record comes from
 * outside: escape it before showing it. */
#ifndef FERRY_SIM_FUZZ_RECORD_H
#define FERRY_SIM_FUZZ_RECORD_H

#include <stdbool.h>
#include <stdint.h>

#include "os/error.h"

enum {
    FERRY_RECORD_FORMAT = 1,
    FERRY_RECORD_NAME_SIZE = 96,
    FERRY_RECORD_LINE_SIZE = 512,
    FERRY_RECORD_MARKS_MAX = 512,
    FERRY_RECORD_GROUPS_MAX = 128,
    FERRY_RECORD_KEPT_MAX = 3, /* Findings of one group; the rest are only counted. */
    FERRY_RECORD_SHARDS_MAX = 1 << 20,
};

struct ferry_record_finding {
    char name[2 * FERRY_RECORD_NAME_SIZE]; /* Of its file, in the record's directory. No '/'. */
    char summary[FERRY_RECORD_LINE_SIZE];  /* The first line of its message. */
    uint64_t seed;
    uint64_t ops;       /* Operations in the file. */
    uint64_t ops_drawn; /* And before shrinking. */
    uint64_t run;       /* How many runs the shard had made, this one included. */
    double found_s;     /* How long it had fuzzed by then, shrinking aside. */
    double shrink_s;
    bool pending; /* The campaign ended before it could shrink this one. */
};

/* The findings of one kind from one checker. */
struct ferry_record_group {
    char kind[FERRY_RECORD_NAME_SIZE];
    char checker[FERRY_RECORD_NAME_SIZE];
    uint64_t count;
    uint32_t kept_count;
    struct ferry_record_finding kept[FERRY_RECORD_KEPT_MAX];
};

/* By name, since builds differ in their marks. */
struct ferry_record_mark {
    char name[FERRY_RECORD_NAME_SIZE];
    uint64_t count; /* 0 if it was missed. */
};

/* Plain data that owns nothing, and is too large for the stack. */
struct ferry_record {
    char build[FERRY_RECORD_NAME_SIZE];
    char fabric[FERRY_RECORD_NAME_SIZE];
    char scenario[FERRY_RECORD_LINE_SIZE]; /* The path that was given; empty if all were drawn. */
    uint64_t seed;
    uint32_t shard; /* From 0. */
    uint32_t shards;
    bool finished; /* False while it runs, and after it was killed. */
    uint64_t runs;
    uint64_t runs_repeated; /* Made twice, to compare digests. */
    uint64_t ops;
    double wall_s;
    double shrink_s; /* The part of wall_s. */

    /* For resuming. */
    uint64_t scenario_digest;
    uint64_t next_index;
    uint64_t runs_before; /* What earlier campaigns, which finished, had done. */
    double wall_before_s;

    uint32_t mark_count;
    uint32_t group_count;
    struct ferry_record_mark marks[FERRY_RECORD_MARKS_MAX];
    struct ferry_record_group groups[FERRY_RECORD_GROUPS_MAX];
};

/* Embed this in a struct of your own. Arguments are valid only during the call. */
struct ferry_record_reader {
    void (*record)(struct ferry_record_reader *reader, const char *directory,
                   const struct ferry_record *record);
    /* A truncated or foreign file, or a kept finding that is missing or does not load. `why` is a
     * sentence that names it. The record still lists such a finding. */
    void (*skipped)(struct ferry_record_reader *reader, const char *why);
};

/* Reports all that `directory` holds, in order of name. Returns how many records there were, or a
 * negative errno, with its cause, if the directory cannot be read. */
int ferry_record_read_directory(const char *directory, struct ferry_record_reader *reader,
                                struct ferry_error *error);

/* Returns 0, -ENOENT, -EINVAL for a file that is no record or of a later format, or another
 * negative errno, each with its cause. On failure `record` holds nothing of use. */
int ferry_record_load(const char *path, struct ferry_record *record, struct ferry_error *error);

/* Replaces the file whole, or on failure leaves it as it was. */
int ferry_record_save(const char *path, const struct ferry_record *record,
                      struct ferry_error *error);

/* Finds a group, or adds an empty one. Returns NULL if the record has no room for it. */
struct ferry_record_group *ferry_record_group(struct ferry_record *record, const char *kind,
                                              const char *checker);

/* The same for a mark. */
struct ferry_record_mark *ferry_record_mark(struct ferry_record *record, const char *name);

#endif
