#include "tools/fuzz/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "harness/scenario_file.h"
#include "os/build.h"
#include "os/file.h"

/* A record lock, since workers do not inherit it and it works over NFS. */
static int take_lock(struct ferry_finding_store *store, struct ferry_error *error)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    int status = ferry_directory_make(store->directory, error);

    if (status)
        return status;
    store->lock = open(store->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (store->lock < 0)
        return ferry_fail_errno(error, "%s: cannot write", store->directory);
    if (fcntl(store->lock, F_SETLK, &whole) == 0)
        return 0;

    if (errno == EACCES || errno == EAGAIN) {
        status = ferry_fail(error, -EBUSY,
                            "%s: locked by another campaign that is still running; wait for it, "
                            "or give this one its own --out or --shard",
                            store->directory);
    } else {
        status = ferry_fail_errno(error, "%s: cannot lock", store->lock_path);
    }
    ferry_store_close(store);
    return status;
}

static uint64_t digest_of(const struct ferry_aim *aim)
{
    struct ferry_text text = {0};

    if (!aim->base)
        return 0;
    ferry_scenario_write(aim->base, &text);
    FERRY_EACH_KEY(key) {
        if (aim->held.has[key->index] != aim->given)
            ferry_text_printf(&text, "%s\n", key->name);
    }
    const uint64_t digest = XXH64(ferry_text_string(&text), text.length, 0);
    ferry_text_free(&text);
    return digest;
}

static void begin_record(const struct ferry_campaign_options *options, struct ferry_record *record)
{
    memset(record, 0, sizeof(*record));
    ferry_string_copy(record->build, sizeof(record->build), ferry_build_id);
    ferry_string_copy(record->fabric, sizeof(record->fabric), options->runner->fabric);
    ferry_string_copy(record->scenario, sizeof(record->scenario),
                      options->scenario_path ? options->scenario_path : "");
    record->scenario_digest = digest_of(&options->aim);
    record->seed = options->seed;
    record->shard = options->shard;
    record->shards = options->shards;
}

static int check_same(const struct ferry_campaign_options *options,
                      const struct ferry_record *record, struct ferry_error *error)
{
    if (strcmp(record->fabric, options->runner->fabric) != 0)
        return ferry_fail(error, -EINVAL, "the fabric %s", record->fabric);
    if (record->scenario_digest != digest_of(&options->aim))
        return ferry_fail(error, -EINVAL, "other scenarios");
    if (options->seed_chosen && record->seed != options->seed)
        return ferry_fail(error, -EINVAL, "the seed %" PRIu64, record->seed);
    if (record->shard != options->shard || record->shards != options->shards)
        return ferry_fail(error, -EINVAL, "another shard");
    return 0;
}

static int move_file(const char *from, const char *to, const char *name, struct ferry_error *error)
{
    char old_path[2 * PATH_MAX];
    char new_path[2 * PATH_MAX];

    snprintf(old_path, sizeof(old_path), "%s/%s", from, name);
    snprintf(new_path, sizeof(new_path), "%s/%s", to, name);
    if (rename(old_path, new_path) == 0 || errno == ENOENT)
        return 0;
    return ferry_fail_errno(error, "%s: cannot move it to %s", old_path, to);
}

/* Another build's results say nothing of this one, but its corpus is still of use. The record moves
 * last, so that a kill in between is made good by the next campaign. */
static int set_aside(const struct ferry_finding_store *store, const struct ferry_record *record,
                     struct ferry_error *error)
{
    char place[PATH_MAX];
    uint32_t number = 0;
    const char *name = strrchr(store->record_path, '/') + 1;

    do {
        snprintf(place, sizeof(place), "%s/" FERRY_EARLIER_DIRECTORY "/%u/%s", store->directory,
                 ++number, name);
    } while (access(place, F_OK) == 0);
    *strrchr(place, '/') = '\0';

    int status = ferry_directory_make(place, error);
    for (uint32_t i = 0; i < record->group_count; i++) {
        for (uint32_t k = 0; k < record->groups[i].kept_count && !status; k++)
            status = move_file(store->directory, place, record->groups[i].kept[k].name, error);
    }
    return status ? status : move_file(store->directory, place, name, error);
}

static int resume_record(const struct ferry_finding_store *store,
                         const struct ferry_campaign_options *options, struct ferry_record *record,
                         struct ferry_error *error)
{
    struct ferry_error why;
    int status = ferry_record_load(store->record_path, record, &why);

    if (!status && strcmp(record->build, ferry_build_id) != 0) {
        status = set_aside(store, record, error);
        begin_record(options, record);
        return status;
    }
    if (status == -ENOENT) {
        begin_record(options, record);
        return 0;
    }
    if (status)
        return ferry_fail(error, status, "%s; remove it, or choose another --out", why.message);
    if (check_same(options, record, &why)) {
        return ferry_fail(error, -EINVAL, "%s holds a campaign of %s; choose another --out",
                          store->directory, why.message);
    }
    if (record->finished) {
        record->runs_before = record->runs;
        record->wall_before_s = record->wall_s;
    }
    record->finished = false;
    return 0;
}

int ferry_store_open(struct ferry_finding_store *store,
                     const struct ferry_campaign_options *options, struct ferry_record *record,
                     struct ferry_error *error)
{
    char name[64] = "campaign";

    store->directory = options->directory;
    store->lock = -1;
    if (!options->directory[0] || strlen(options->directory) > PATH_MAX - 256)
        return ferry_fail(error, -EINVAL, "the name of the directory is empty or too long");
    if (options->shards > 1)
        snprintf(name, sizeof(name), "campaign-%u-of-%u", options->shard, options->shards);
    snprintf(store->lock_path, PATH_MAX, "%s/.%s.lock", options->directory, name);
    snprintf(store->record_path, PATH_MAX, "%s/%s.json", options->directory, name);
    if (options->lazy) {
        begin_record(options, record);
        return 0;
    }

    int status = take_lock(store, error);
    if (!status)
        status = resume_record(store, options, record, error);
    if (status)
        ferry_store_close(store);
    return status;
}

void ferry_store_close(struct ferry_finding_store *store)
{
    if (store->lock >= 0)
        close(store->lock);
    store->lock = -1;
}

int ferry_store_save(const struct ferry_finding_store *store, const struct ferry_record *record,
                     struct ferry_error *error)
{
    return store->lock < 0 ? 0 : ferry_record_save(store->record_path, record, error);
}

int ferry_store_path(struct ferry_finding_store *store, const char *name, char path[PATH_MAX],
                     struct ferry_error *error)
{
    snprintf(path, PATH_MAX, "%s/%s", store->directory, name);
    return store->lock < 0 ? take_lock(store, error) : 0;
}
