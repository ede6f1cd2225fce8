/* Layers a scenario's sources, checks the result, and says which line is to blame. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/ini/loader.h"
#include "harness/scenario_file.h"
#include "os/build.h"
#include "os/file.h"
#include "os/memory.h"
#include "settings/table.h"
#include "util/bytes.h"
#include "util/list.h"

static const char environment[] = "the environment";

static int fail_at(const struct ferry_ini_position *place, int status, struct ferry_error *error)
{
    if (place->line)
        return ferry_fail_within(error, status, "%s:%u", place->name, place->line);
    return ferry_fail_within(error, status, "%s%s",
                             place->source == FERRY_FROM_FLAG ? "--set " : "", place->name);
}

static const struct ferry_ini_position *place_of(const struct ferry_loader *loader,
                                                 enum ferry_section section, const char *name)
{
    const struct ferry_field_table keys = ferry_section_keys(section);

    return &loader->keys[section][ferry_field_find(keys, name, NULL) - keys.fields];
}

static int take_line(struct ferry_ini_reader *reader, const struct ferry_ini_entry *entry,
                     struct ferry_error *error)
{
    struct ferry_loader *loader = FERRY_CONTAINER(reader, struct ferry_loader, reader);

    loader->here.line = entry->line;
    return ferry_loader_take(loader, entry, error);
}

static void take_settings(struct ferry_loader *loader, const struct ferry_settings *settings,
                          const char *name)
{
    const struct ferry_field_table keys = ferry_core_settings_table();

    for (size_t i = 0; i < keys.count; i++) {
        if (settings->origins[i].source == FERRY_FROM_DEFAULT)
            continue;
        ferry_field_copy(&keys.fields[i], &settings->core, &loader->scenario->proxy);
        loader->keys[FERRY_SECTION_PROXY][i] = (struct ferry_ini_position){
            settings->origins[i].source, name, settings->origins[i].line, ++loader->here.order};
    }
}

static int take_set(struct ferry_loader *loader, const char *set, struct ferry_error *error)
{
    char copy[FERRY_VALUE_SIZE];
    struct ferry_ini_entry entry = {.section = ""};

    loader->here = (struct ferry_ini_position){FERRY_FROM_FLAG, set, 0, loader->here.order};
    if (!ferry_string_copy(copy, sizeof(copy), set))
        return ferry_fail(error, -EINVAL, "too long");
    char *equals = strchr(copy, '=');
    if (!equals)
        return ferry_fail(error, -EINVAL, "expected section.key=value");
    *equals = '\0';
    entry.value = equals + 1;

    char *dot = strchr(copy, '.');
    if (dot) {
        *dot = '\0';
        entry.section = ferry_trim(copy);
    }
    entry.name = ferry_trim(dot ? dot + 1 : copy);
    if (!dot && ferry_section_of_key(entry.name) < FERRY_SECTION_COUNT)
        entry.section = ferry_section_name(ferry_section_of_key(entry.name));
    return ferry_loader_take(loader, &entry, error);
}

static int take_changes(struct ferry_loader *loader, const struct ferry_scenario_changes *changes,
                        struct ferry_error *error)
{
    struct ferry_settings settings;

    if (changes->config)
        take_settings(loader, changes->config, changes->config->file);
    if (changes->environment && loader->scenario->finding.kind == FERRY_FINDING_NONE) {
        ferry_settings_init(&settings);
        if (ferry_settings_read_environment(&settings, error))
            return -EINVAL;
        take_settings(loader, &settings, environment);
    }
    for (uint32_t i = 0; i < changes->set_count; i++) {
        const int status = take_set(loader, changes->sets[i], error);
        if (status)
            return fail_at(&loader->here, status, error);
    }
    return 0;
}

static bool is_given(const struct ferry_loader *loader, enum ferry_section section,
                     const char *name)
{
    return place_of(loader, section, name)->name != NULL;
}

/* A finding is written with every key. One that lacks some was trimmed, or is older than they are,
 * and gets what version 1 gave it. */
static void keep_as_found(struct ferry_loader *loader)
{
    const struct ferry_field_table keys = ferry_core_settings_table();
    struct ferry_scenario *scenario = loader->scenario;
    struct ferry_config found = ferry_config_default;
    bool loses_card = scenario->faults.card_losses;

    ferry_scenario_make_small(&found);
    for (size_t i = 0; i < keys.count; i++) {
        if (!loader->keys[FERRY_SECTION_PROXY][i].name)
            ferry_field_copy(&keys.fields[i], &found, &scenario->proxy);
    }
    /* There, a lost card took one rank. */
    for (uint32_t i = 0; i < scenario->order_count; i++)
        loses_card |= ferry_string_starts_with(scenario->order[i].name, "lose_card.");
    if (loses_card && !is_given(loader, FERRY_SECTION_CLUSTER, "cards_per_host"))
        scenario->cluster.cards_per_host =
            ferry_min32(scenario->cluster.ranks_per_host, FERRY_CLUSTER_CARDS_MAX);
}

/* In [proxy], or for that host, which may be FERRY_AUTO. */
static bool is_set_for(const struct ferry_loader *loader, uint32_t host, const char *name)
{
    for (uint32_t i = 0; i < loader->host_key_count; i++) {
        const struct ferry_host_key *given = &loader->host_keys[i];

        if (given->host == host && given->key && strcmp(given->key->name, name) == 0)
            return true;
    }
    return is_given(loader, FERRY_SECTION_PROXY, name);
}

static void fit_config(const struct ferry_loader *loader, uint32_t host,
                       struct ferry_config *config)
{
    if (config->segment_size > config->pool_size && !is_set_for(loader, host, "segment_size"))
        config->segment_size = (uint32_t)config->pool_size;
    if (config->datagram_depth >= config->packet_limit &&
        !is_set_for(loader, host, "datagram_depth"))
        config->datagram_depth = config->packet_limit / 2;
}

static int apply_host_keys(struct ferry_loader *loader, struct ferry_error *error)
{
    for (uint32_t i = 0; i < loader->host_key_count; i++) {
        const struct ferry_host_key *given = &loader->host_keys[i];
        struct ferry_host_override *override =
            ferry_scenario_override(loader->scenario, given->host);

        if (!override)
            return ferry_fail(error, -ENOMEM, "out of memory");
        if (given->key && given->section == FERRY_SECTION_PROXY)
            ferry_field_put(given->key, &override->proxy, given->value);
        else if (given->key)
            ferry_field_put(given->key, &override->device, given->value);
    }
    return 0;
}

static bool sets_drawn_fault(const struct ferry_loader *loader)
{
    const struct ferry_field_table keys = ferry_section_keys(FERRY_SECTION_FAULTS);

    for (size_t i = 0; i < keys.count; i++) {
        if (loader->keys[FERRY_SECTION_FAULTS][i].source == FERRY_FROM_FLAG &&
            ferry_fault_is_drawn(&keys.fields[i]) &&
            ferry_field_get(&keys.fields[i], &loader->scenario->faults))
            return true;
    }
    return false;
}

/* Faults that are asked for beside [order] need a policy that draws them. In a listed finding, the
 * file's [faults] only say what its order was drawn from. */
static void fit_policy(struct ferry_loader *loader)
{
    const struct ferry_field_table keys = ferry_section_keys(FERRY_SECTION_FAULTS);
    const struct ferry_ini_position *given = place_of(loader, FERRY_SECTION_SCHEDULE, "policy");
    struct ferry_scenario *scenario = loader->scenario;
    const bool finding = scenario->finding.kind != FERRY_FINDING_NONE;
    enum ferry_policy *policy = &scenario->schedule.policy;

    if (!given->name && scenario->order_count)
        *policy = !finding && ferry_scenario_drawn_fault(scenario) ? FERRY_POLICY_IN_ORDER
                                                                   : FERRY_POLICY_LISTED;
    if (*policy != FERRY_POLICY_LISTED || !sets_drawn_fault(loader) ||
        (!finding && given->source == FERRY_FROM_FLAG))
        return;
    *policy = FERRY_POLICY_IN_ORDER;
    for (size_t i = 0; i < keys.count && finding; i++) {
        if (loader->keys[FERRY_SECTION_FAULTS][i].source != FERRY_FROM_FLAG &&
            ferry_fault_is_drawn(&keys.fields[i]))
            ferry_field_reset(&keys.fields[i], &scenario->faults);
    }
}

/* Some defaults follow what was given. */
static int fit_defaults(struct ferry_loader *loader, struct ferry_error *error)
{
    struct ferry_scenario *scenario = loader->scenario;

    if (scenario->finding.kind != FERRY_FINDING_NONE)
        keep_as_found(loader);
    fit_policy(loader);
    fit_config(loader, FERRY_AUTO, &scenario->proxy);
    const int status = apply_host_keys(loader, error);

    for (uint32_t i = 0; i < scenario->override_count; i++)
        fit_config(loader, scenario->overrides[i].host, &scenario->overrides[i].proxy);
    return status;
}

/* Of the keys that the message names, the one given last. NULL if none was given. */
static const struct ferry_ini_position *find_culprit(const struct ferry_loader *loader,
                                                     const struct ferry_scenario_blame *blame,
                                                     const char *message)
{
    const struct ferry_ini_position *culprit = NULL;

    if (blame->operation != FERRY_AUTO)
        return &loader->operations.items[blame->operation];
    for (uint32_t i = 0; i < loader->host_key_count; i++) {
        const struct ferry_host_key *given = &loader->host_keys[i];
        if (given->host == blame->host &&
            (!culprit || (given->key && ferry_field_mentioned(given->key, message))))
            culprit = &given->place;
    }
    if (culprit)
        return culprit;

    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++) {
        const struct ferry_field_table keys = ferry_section_keys(section);
        for (size_t i = 0; i < keys.count; i++) {
            const struct ferry_ini_position *place = &loader->keys[section][i];
            if (place->name && (!culprit || place->order > culprit->order) &&
                ferry_field_mentioned(&keys.fields[i], message))
                culprit = place;
        }
    }
    return culprit;
}

static int check(struct ferry_loader *loader, const char *name, uint64_t memory,
                 struct ferry_error *error)
{
    struct ferry_scenario_blame blame;
    struct ferry_error cause;
    int status = ferry_loader_check_lists(loader, error);

    if (status)
        return fail_at(&loader->here, status, error);
    status = ferry_scenario_inspect(loader->scenario, &blame, &cause);
    if (!status && memory != UINT64_MAX)
        status = ferry_scenario_check_memory(loader->scenario, memory, &cause);
    if (!status)
        return 0;

    const struct ferry_ini_position *culprit = find_culprit(loader, &blame, cause.message);
    ferry_fail(error, status, "%s", cause.message);
    if (culprit)
        fail_at(culprit, status, error);
    return culprit && culprit->name == name ? status : ferry_fail_within(error, status, "%s", name);
}

static void add_notes(const struct ferry_loader *loader, const char *name, struct ferry_text *notes)
{
    const struct ferry_scenario *scenario = loader->scenario;
    const struct ferry_field_table keys = ferry_core_settings_table();
    char variable[FERRY_NAME_SIZE];

    if (scenario->run.build[0] && strcmp(scenario->run.build, ferry_build_id) != 0)
        ferry_text_printf(notes,
                          "%s is from another build (%s; this is %s), so its schedule may differ\n",
                          name, scenario->run.build, ferry_build_id);
    for (size_t i = 0; i < keys.count; i++) {
        if (loader->keys[FERRY_SECTION_PROXY][i].name != environment)
            continue;
        ferry_setting_variable(&keys.fields[i], variable);
        ferry_text_printf(notes, "%s in the environment sets proxy.%s\n", variable,
                          keys.fields[i].name);
    }
}

static void tell_origins(const struct ferry_loader *loader, struct ferry_origin *origins)
{
    const struct ferry_ini_position *places = loader->keys[FERRY_SECTION_PROXY];

    for (size_t i = 0; i < ferry_core_settings_table().count; i++)
        origins[i] = (struct ferry_origin){places[i].source, places[i].line};
}

static int take_all(struct ferry_loader *loader, const char *name, const struct ferry_text *text,
                    const struct ferry_scenario_changes *changes, struct ferry_error *error)
{
    int status = text ? ferry_ini_read(name, text, &loader->reader, error) : 0;

    if (!status && text && !loader->here.order)
        return ferry_fail(error, -EINVAL, "%s: the file is empty but for comments", name);
    if (!status && changes)
        status = take_changes(loader, changes, error);
    return status ? status : fit_defaults(loader, error);
}

static int read_scenario(const char *name, const struct ferry_text *text,
                         const struct ferry_scenario_changes *changes, uint64_t memory,
                         struct ferry_scenario *scenario, struct ferry_error *error)
{
    struct ferry_loader loader = {
        .reader = {.take = take_line}, .scenario = scenario, .here = {FERRY_FROM_FILE, name, 0, 0}};

    ferry_scenario_init(scenario);
    int status = take_all(&loader, name, text, changes, error);
    if (!status)
        status = check(&loader, name, memory, error);
    if (status)
        ferry_scenario_free(scenario);
    else if (changes && changes->notes)
        add_notes(&loader, name, changes->notes);
    if (changes && changes->origins)
        tell_origins(&loader, changes->origins);
    free(loader.operations.items);
    free(loader.order.items);
    free(loader.host_keys);
    return status;
}

int ferry_scenario_parse(const char *name, const struct ferry_text *text,
                         const struct ferry_scenario_changes *changes,
                         struct ferry_scenario *scenario, struct ferry_error *error)
{
    return read_scenario(name, text, changes, UINT64_MAX, scenario, error);
}

int ferry_scenario_load(const char *path, const struct ferry_scenario_changes *changes,
                        struct ferry_scenario *scenario, struct ferry_error *error)
{
    struct ferry_text text = {0};
    int status = path ? ferry_file_read(path, FERRY_SCENARIO_SIZE_MAX, &text, error) : 0;

    memset(scenario, 0, sizeof(*scenario));
    if (!status)
        status = read_scenario(path ? path : "the default scenario", path ? &text : NULL, changes,
                               ferry_memory_available(), scenario, error);
    ferry_text_free(&text);
    return status;
}
