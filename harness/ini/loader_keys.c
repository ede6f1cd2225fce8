/* Takes one entry of a scenario into the section that it belongs to. */
#include <errno.h>
#include <string.h>
#include <strings.h>

#include "harness/ini/loader.h"
#include "os/memory.h"
#include "settings/table.h"

enum ferry_section ferry_section_of_key(const char *name)
{
    enum ferry_section section = 0;

    while (section < FERRY_SECTION_COUNT &&
           !ferry_field_find(ferry_section_keys(section), name, NULL))
        section++;
    return section;
}

static int refuse_key(const struct ferry_ini_entry *entry, struct ferry_nearest *nearest,
                      struct ferry_error *error)
{
    const enum ferry_section home = ferry_section_of_key(entry->name);

    if (home < FERRY_SECTION_COUNT)
        return ferry_fail(error, -EINVAL, "key '%s' belongs in section [%s]", entry->name,
                          ferry_section_name(home));
    if (ferry_field_find(ferry_settings_table(), entry->name, NULL))
        return ferry_fail(
            error, -EINVAL,
            "'%s' is a setting of the machine, not of a scenario; give it as --set %s=VALUE, "
            "in the environment, or in the file of --config",
            entry->name, entry->name);
    if (nearest->best)
        return ferry_fail(error, -EINVAL, "unknown key '%.80s' in [%s]; did you mean '%s'?",
                          entry->name, entry->section, nearest->best);

    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++)
        ferry_field_find(ferry_section_keys(section), entry->name, nearest);
    if (nearest->best)
        return ferry_fail(error, -EINVAL, "unknown key '%.80s'; did you mean '%s', in [%s]?",
                          entry->name, nearest->best,
                          ferry_section_name(ferry_section_of_key(nearest->best)));
    return ferry_nearest_fail(nearest, "key", "`ferry help scenario` lists them all", error);
}

static int refuse_repeat(const struct ferry_field *key, const struct ferry_ini_position *first,
                         struct ferry_error *error)
{
    return ferry_fail(error, -EINVAL, "%s is given twice, here and on line %u", key->name,
                      first->line);
}

static int take_key(struct ferry_loader *loader, enum ferry_section section,
                    const struct ferry_ini_entry *entry, struct ferry_error *error)
{
    const struct ferry_field_table keys = ferry_section_keys(section);
    struct ferry_nearest nearest = {.typed = entry->name};
    const struct ferry_field *key = ferry_field_find(keys, entry->name, &nearest);

    if (!key)
        return refuse_key(entry, &nearest, error);
    struct ferry_ini_position *place = &loader->keys[section][key - keys.fields];
    if (place->name && loader->here.line)
        return refuse_repeat(key, place, error);
    *place = loader->here;
    if (ferry_field_parse(key, entry->value, ferry_section_object(loader->scenario, section),
                          error))
        return -EINVAL;
    if (loader->scenario->run.format > FERRY_SCENARIO_FORMAT)
        return ferry_fail(error, -EINVAL,
                          "format %u is from a later ferry; this one reads up to %d",
                          loader->scenario->run.format, FERRY_SCENARIO_FORMAT);
    return 0;
}

static int parse_host_key(const struct ferry_ini_entry *entry, struct ferry_host_key *parsed,
                          struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = entry->name};
    union {
        struct ferry_config proxy;
        struct ferry_device_model device;
    } scratch;

    parsed->section = FERRY_SECTION_PROXY;
    parsed->key = ferry_field_find(ferry_section_keys(parsed->section), entry->name, &nearest);
    if (!parsed->key) {
        parsed->section = FERRY_SECTION_DEVICE;
        parsed->key = ferry_field_find(ferry_section_keys(parsed->section), entry->name, &nearest);
    }
    if (!parsed->key)
        return refuse_key(entry, &nearest, error);
    if (ferry_field_parse(parsed->key, entry->value, &scratch, error))
        return -EINVAL;
    parsed->value = ferry_field_get(parsed->key, &scratch);
    return 0;
}

static int take_host_key(struct ferry_loader *loader, const char *number,
                         const struct ferry_ini_entry *entry, struct ferry_error *error)
{
    struct ferry_host_key parsed = {.place = loader->here};
    uint64_t host = 0;

    if (ferry_quantity_parse(FERRY_QUANTITY_COUNT, number, &host, NULL) || host >= FERRY_HOSTS_MAX)
        return ferry_fail(error, -EINVAL, "[%s]: hosts are numbered from 0 to at most %d",
                          entry->section, FERRY_HOSTS_MAX - 1);
    parsed.host = (uint32_t)host;
    if (entry->name && parse_host_key(entry, &parsed, error))
        return -EINVAL;

    for (uint32_t i = 0; i < loader->host_key_count; i++) {
        struct ferry_host_key *earlier = &loader->host_keys[i];
        if (earlier->host != parsed.host || earlier->key != parsed.key)
            continue;
        if (parsed.key && loader->here.line)
            return refuse_repeat(parsed.key, &earlier->place, error);
        *earlier = parsed;
        return 0;
    }
    struct ferry_host_key *all = ferry_array_grow(
        loader->host_keys, sizeof(*all), loader->host_key_count, &loader->host_key_capacity);
    if (!all)
        return ferry_fail(error, -ENOMEM, "out of memory");
    loader->host_keys = all;
    all[loader->host_key_count++] = parsed;
    return 0;
}

/* The N of [host N], or NULL. */
static const char *host_number(const char *section)
{
    if (strncasecmp(section, "host", strlen("host")) != 0)
        return NULL;
    section += strlen("host");
    section += strspn(section, " \t_-.");
    return *section >= '0' && *section <= '9' ? section : NULL;
}

int ferry_loader_take(struct ferry_loader *loader, const struct ferry_ini_entry *entry,
                      struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = entry->section};
    const char *host = host_number(entry->section);

    loader->here.order++;
    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++) {
        if (ferry_name_equal(ferry_section_name(section), entry->section))
            return entry->name ? take_key(loader, section, entry, error) : 0;
    }
    if (host)
        return take_host_key(loader, host, entry, error);
    if (ferry_name_equal(entry->section, "operations")) {
        loader->scenario->listed = true;
        return entry->name ? ferry_loader_take_operation(loader, entry, error) : 0;
    }
    if (ferry_name_equal(entry->section, "order"))
        return entry->name ? ferry_loader_take_departure(loader, entry, error) : 0;
    if (entry->name && !entry->section[0]) {
        nearest.typed = entry->name;
        return refuse_key(entry, &nearest, error);
    }

    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++)
        ferry_nearest_offer(&nearest, ferry_section_name(section));
    ferry_nearest_offer(&nearest, "host N");
    ferry_nearest_offer(&nearest, "operations");
    ferry_nearest_offer(&nearest, "order");
    return ferry_nearest_fail(&nearest, "section",
                              "the usual ones are cluster, proxy, workload, faults and run", error);
}
