/* What a campaign leaves in its directory, and how to read it back.
 *
 * Each shard keeps one record: campaign.json, or campaign-I-of-N.json. Beside it lie its findings,
 * each a scenario file, and its lock; corpus/ has its workers' corpora, and earlier/ what other
 * builds left. Shards may share a directory or not. Files are replaced whole, so a directory may be
 * read at any time, and without the lock. Text in a record comes from outside: escape it before
 * showing it. */
#ifndef FERRY_TOOLS_FUZZ_RECORD_H
#define FERRY_TOOLS_FUZZ_RECORD_H

#include <stdbool.h>
#include <stdint.h>

#include "os/error.h"
#include "tools/fuzz/explored.h"

#define FERRY_CORPUS_DIRECTORY "corpus"
#define FERRY_EARLIER_DIRECTORY "earlier"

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

/* The findings of one kind, checker and cause. */
struct ferry_record_group {
    char kind[FERRY_RECORD_NAME_SIZE];
    char checker[FERRY_RECORD_NAME_SIZE];
    char cause[FERRY_RECORD_LINE_SIZE]; /* As in tools/shrink/cause.h; "" in older records. */
    char needs[FERRY_RECORD_LINE_SIZE]; /* The ingredients of its first finding, once shrunk. */
    uint64_t count;
    uint32_t kept_count;
    struct ferry_record_finding kept[FERRY_RECORD_KEPT_MAX];
};

/* By name, since builds differ in their marks. */
struct ferry_record_mark {
    char name[FERRY_RECORD_NAME_SIZE];
    uint64_t count; /* 0 if it was missed. */
};

/* Each has a fixed share of the time. */
enum ferry_run_size {
    FERRY_RUN_SMALL,
    FERRY_RUN_MEDIUM,
    FERRY_RUN_LARGE,
    FERRY_RUN_SIZES,
};

extern const char *const ferry_run_size_names[FERRY_RUN_SIZES];

struct ferry_size_tally {
    uint64_t runs;
    uint64_t cpu_ns;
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
    uint64_t runs_repeated;  /* Made twice, to compare digests. */
    uint64_t runs_cut_short; /* For being slow, and so not judged to their end. */
    uint64_t ops;
    double wall_s;
    double shrink_s; /* The part of wall_s. */
    double cpu_s;    /* That the workers spent on runs. */

    /* Why the latest run of a given scenario proved nothing; "" once any run did. Older records
     * lack it. */
    char untested[FERRY_RECORD_LINE_SIZE];

    struct ferry_size_tally sizes[FERRY_RUN_SIZES]; /* Of this sitting, and not stored. */

    /* For resuming. */
    uint64_t scenario_digest;
    uint64_t next_index;
    uint64_t runs_before; /* What earlier campaigns, which finished, had done. */
    double wall_before_s;

    struct ferry_explored explored; /* Empty in older records. */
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
    uint32_t records_lost; /* Counts the skipped files that are named as records. */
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

/* Why a shard's runs are no pass though they found nothing, or NULL. */
const char *ferry_record_gap(const struct ferry_record *record);

/* Finds the group whose four texts are those of `like`, or adds an empty one. Returns NULL if the
 * record has no room for it. */
struct ferry_record_group *ferry_record_group(struct ferry_record *record,
                                              const struct ferry_record_group *like);

/* The same for a mark. */
struct ferry_record_mark *ferry_record_mark(struct ferry_record *record, const char *name);

/* Appends its kind, checker, cause and needs, on one line. */
void ferry_record_name_group(const struct ferry_record_group *group, struct ferry_text *text);

#endif
