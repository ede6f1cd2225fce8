#include "tools/fuzz/keys.h"

#include <stdio.h>
#include <string.h>

#include "tools/shrink/distributions.h"
#include "util/bytes.h"

static void list_keys(struct ferry_fuzz_keys *all)
{
    struct ferry_scenario defaults;

    ferry_scenario_init(&defaults);
    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++) {
        const struct ferry_field_table table = ferry_section_keys(section);

        if (section == FERRY_SECTION_RUN || section == FERRY_SECTION_FINDING)
            continue;
        for (size_t i = 0; i < table.count; i++) {
            struct ferry_fuzz_key *key = &all->keys[all->count];

            FERRY_ASSERT(all->count < FERRY_FUZZ_KEYS_MAX);
            key->field = &table.fields[i];
            key->section = section;
            key->index = all->count++;
            if (ferry_key_is_quantity(key) || ferry_field_is_number(key->field))
                key->initial = ferry_key_get(key, &defaults, 0);
            snprintf(key->name, sizeof(key->name), "%s.%s", ferry_section_name(section),
                     key->field->name);
        }
    }
}

const struct ferry_fuzz_keys *ferry_fuzz_keys(void)
{
    static struct ferry_fuzz_keys all;

    if (!all.count)
        list_keys(&all);
    return &all;
}

const struct ferry_fuzz_key *ferry_fuzz_key_find(const char *name, struct ferry_nearest *nearest)
{
    FERRY_EACH_KEY(key) {
        const char *spelling = strchr(name, '.') ? key->name : key->field->name;

        if (ferry_name_equal(name, spelling))
            return key;
        if (nearest)
            ferry_nearest_offer(nearest, spelling);
    }
    return NULL;
}

const struct ferry_fuzz_key *ferry_fuzz_key_next(const char **names)
{
    const char *name = *names + strspn(*names, " ");
    const size_t length = strcspn(name, " ");

    *names = name + length;
    FERRY_EACH_KEY(key) {
        const char *own = key->field->name;

        if (own[0] == name[0] && strncmp(own, name, length) == 0 && !own[length])
            return key;
    }
    FERRY_ASSERT(length == 0);
    return NULL;
}

uint32_t ferry_key_copies(const struct ferry_fuzz_key *key, const struct ferry_scenario *scenario)
{
    const bool of_host =
        key->section == FERRY_SECTION_PROXY || key->section == FERRY_SECTION_DEVICE;

    return of_host ? 1 + scenario->override_count : 1;
}

static void *host_object(const struct ferry_fuzz_key *key, struct ferry_host_override *override)
{
    return key->section == FERRY_SECTION_PROXY ? (void *)&override->proxy : &override->device;
}

void *ferry_key_object(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario,
                       uint32_t copy)
{
    return copy ? host_object(key, &scenario->overrides[copy - 1])
                : ferry_section_object(scenario, key->section);
}

void ferry_key_copy(const struct ferry_fuzz_key *key, const struct ferry_scenario *from,
                    struct ferry_scenario *to)
{
    for (uint32_t copy = 0; copy < ferry_key_copies(key, to); copy++) {
        ferry_field_copy(key->field, ferry_section_view(from, key->section),
                         ferry_key_object(key, to, copy));
    }
}

void ferry_key_spread(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario)
{
    ferry_key_copy(key, scenario, scenario);
}

bool ferry_key_is_quantity(const struct ferry_fuzz_key *key)
{
    return key->field->type < FERRY_FIELD_FLAG || key->field->type == FERRY_FIELD_SIZE_RANGE;
}

uint64_t ferry_key_get(const struct ferry_fuzz_key *key, const struct ferry_scenario *scenario,
                       uint32_t copy)
{
    const char *object = copy ? host_object(key, &scenario->overrides[copy - 1])
                              : ferry_section_view(scenario, key->section);

    if (key->field->type == FERRY_FIELD_SIZE_RANGE)
        return ((const struct ferry_size_range *)(const void *)(object + key->field->offset))->most;
    return ferry_field_get(key->field, object);
}

static void *place_of(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario,
                      uint32_t copy)
{
    return (char *)ferry_key_object(key, scenario, copy) + key->field->offset;
}

void ferry_key_put(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario, uint32_t copy,
                   uint64_t value)
{
    if (key->field->type == FERRY_FIELD_SIZE_RANGE) {
        struct ferry_size_range *range = place_of(key, scenario, copy);

        range->most = value;
        range->least = ferry_min64(range->least, value);
    } else {
        ferry_field_put(key->field, ferry_key_object(key, scenario, copy), value);
    }
}

static uint32_t bits_in(uint64_t value)
{
    return value ? 64 - (uint32_t)__builtin_clzll(value) : 0;
}

uint64_t ferry_draw_between(struct ferry_random *random, uint64_t least, uint64_t most)
{
    const uint32_t bits = ferry_roll(random, bits_in(least), bits_in(most));
    const uint64_t power = bits ? UINT64_C(1) << (bits - 1) : 0;
    const uint32_t way = ferry_random_below(random, 16);
    uint64_t value;

    if (way < 4)
        return way < 2 ? least : most;
    if (way == 4)
        value = ferry_one_in(random, 2) ? least + 1 : most - 1;
    else if (way < 11)
        value = power + ferry_random_below(random, 3) - (power != 0);
    else if (way < 15)
        value = power + ferry_random_between(random, 0, power ? power - 1 : 0);
    else
        value = ferry_random_between(random, least, most);
    return ferry_min64(ferry_max64(value, least), most);
}

static uint32_t count_words(const struct ferry_field *field)
{
    uint32_t count = 0;

    while (field->words[count])
        count++;
    return count;
}

static void draw_sequence(const struct ferry_field *field, uint32_t *count,
                          struct ferry_random *random)
{
    uint8_t *items = (uint8_t *)(count + 1);

    *count = (uint32_t)ferry_draw_between(random, 0, field->most);
    for (uint32_t i = 0; i < *count; i++)
        items[i] = (uint8_t)ferry_random_below(random, count_words(field));
}

static uint64_t draw_number(const struct ferry_fuzz_key *key, struct ferry_random *random)
{
    const struct ferry_field *field = key->field;

    if (field->automatic && ferry_one_in(random, 8))
        return FERRY_AUTO;
    switch (field->type) {
    case FERRY_FIELD_FLAG:
        return ferry_random_below(random, 2);
    case FERRY_FIELD_CHOICE:
        return ferry_random_below(random, count_words(field));
    case FERRY_FIELD_CHOICES:
        return ferry_random_between(random, 1, (UINT64_C(1) << count_words(field)) - 1);
    case FERRY_FIELD_CHANCE:
        /* By order of magnitude, most would be too small ever to happen. */
        if (ferry_one_in(random, 2))
            return ferry_random_between(random, field->least, field->most);
        break;
    default:
        break;
    }
    return ferry_one_in(random, 12) ? key->initial
                                    : ferry_draw_between(random, field->least, field->most);
}

void ferry_key_draw(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario,
                    uint32_t copy, struct ferry_random *random)
{
    const struct ferry_field *field = key->field;

    if (field->type == FERRY_FIELD_SEQUENCE) {
        draw_sequence(field, place_of(key, scenario, copy), random);
    } else if (field->type == FERRY_FIELD_SIZE_RANGE) {
        struct ferry_size_range *range = place_of(key, scenario, copy);

        range->most = draw_number(key, random);
        range->least = ferry_draw_between(random, field->least, range->most);
    } else if (ferry_field_is_number(field)) {
        ferry_key_put(key, scenario, copy, draw_number(key, random));
    }
}
