#include "tools/fuzz/explored.h"

#include <inttypes.h>
#include <string.h>

#include "harness/output/json.h"
#include "harness/plan.h"
#include "os/memory.h"
#include "util/bytes.h"

static struct ferry_explored_key *find_or_add(struct ferry_explored *explored, const char *name)
{
    struct ferry_explored_key *seen = explored->keys;

    for (; seen < explored->keys + explored->count; seen++) {
        if (strcmp(seen->name, name) == 0)
            return seen;
    }
    if (explored->count == FERRY_COUNT_OF(explored->keys))
        return NULL;
    *seen = (struct ferry_explored_key){.least = UINT64_MAX};
    ferry_string_copy(seen->name, sizeof(seen->name), name);
    explored->count++;
    return seen;
}

static void note_value(struct ferry_explored_key *seen, uint64_t value)
{
    seen->least = ferry_min64(seen->least, value);
    seen->most = ferry_max64(seen->most, value);
}

static void note_quantity(struct ferry_explored_key *seen, const struct ferry_fuzz_key *key,
                          const struct ferry_scenario *scenario)
{
    const uint32_t copies = ferry_key_copies(key, scenario);
    const bool all_overridden = copies > scenario->cluster.hosts;

    seen->runs += ferry_key_get(key, scenario, 0) != 0;
    for (uint32_t copy = all_overridden; copy < copies; copy++) {
        const uint64_t value = ferry_key_get(key, scenario, copy);

        if (!key->field->automatic || value != FERRY_AUTO)
            note_value(seen, value);
    }
    if (key->field->type == FERRY_FIELD_SIZE_RANGE)
        note_value(seen, scenario->workload.size.least);
}

static void note_words(struct ferry_explored_key *seen, const struct ferry_fuzz_key *key,
                       const struct ferry_scenario *scenario)
{
    const uint64_t value = ferry_key_get(key, scenario, 0);

    seen->runs++;
    for (uint32_t word = 0; word < FERRY_EXPLORED_WORDS_MAX; word++)
        seen->words[word] +=
            key->field->type == FERRY_FIELD_CHOICES ? value >> word & 1 : value == word;
}

static void note_injected(struct ferry_explored *explored, const struct ferry_scenario *scenario,
                          const struct ferry_result *result)
{
    const struct ferry_struck *struck = &result->struck;
    struct ferry_faults injected = scenario->faults;
    uint32_t *const mistakes[] = {
        [FERRY_OPERATION_BAD_KEY] = &injected.bad_keys,
        [FERRY_OPERATION_SHORT_RECEIVE] = &injected.short_receives,
        [FERRY_OPERATION_DEREGISTER] = &injected.deregistrations,
        [FERRY_OPERATION_DISCONNECT] = &injected.disconnects,
    };
    struct ferry_plan plan;

    injected.link_breaks = struck->link_breaks;
    injected.rank_stops = struck->rank_stops;
    injected.proxy_stops = struck->proxy_stops;
    injected.rank_hangs = struck->rank_hangs;
    injected.rank_crashes = struck->rank_crashes;
    injected.proxy_crashes = struck->proxy_crashes;
    injected.card_losses = struck->card_losses;
    injected.device_losses = struck->device_losses;
    injected.bad_keys = injected.short_receives = 0;
    injected.deregistrations = injected.disconnects = 0;
    ferry_plan_init(&plan, scenario);
    for (uint32_t i = 0; i < plan.fault_count; i++)
        ++*mistakes[plan.faults[i].fault];
    FERRY_EACH_KEY(key) {
        if (key->section == FERRY_SECTION_FAULTS && key->field->type == FERRY_FIELD_COUNT)
            explored->keys[key->index].injected +=
                *(const uint32_t *)(const void *)((const char *)&injected + key->field->offset);
    }
}

void ferry_explored_note(struct ferry_explored *explored, const struct ferry_scenario *scenario,
                         const struct ferry_result *result, const struct ferry_coverage *coverage)
{
    const bool draws_faults = scenario->schedule.policy != FERRY_POLICY_LISTED;

    if (!explored->count) {
        FERRY_EACH_KEY(key)
            find_or_add(explored, key->name);
        find_or_add(explored, FERRY_EXPLORED_RANKS);
    }
    FERRY_EACH_KEY(key) {
        if (key->section == FERRY_SECTION_FAULTS && !draws_faults &&
            ferry_fault_is_drawn(key->field))
            note_value(&explored->keys[key->index], 0);
        else if (ferry_key_is_quantity(key))
            note_quantity(&explored->keys[key->index], key, scenario);
        else if (ferry_field_is_number(key->field))
            note_words(&explored->keys[key->index], key, scenario);
    }
    note_value(&explored->keys[explored->count - 1], ferry_scenario_ranks(scenario));
    if (draws_faults)
        note_injected(explored, scenario, result);
    explored->edge_count = coverage->edge_count;
    for (uint32_t edge = 0; edge < coverage->edge_count; edge++)
        explored->edges[edge] |= coverage->edges[edge];
}

void ferry_explored_add(struct ferry_explored *total, const struct ferry_explored *part)
{
    for (uint32_t i = 0; i < part->count; i++) {
        const struct ferry_explored_key *seen = &part->keys[i];
        struct ferry_explored_key *sum = find_or_add(total, seen->name);

        if (!sum)
            continue;
        sum->runs += seen->runs;
        sum->injected += seen->injected;
        sum->least = ferry_min64(sum->least, seen->least);
        sum->most = ferry_max64(sum->most, seen->most);
        for (uint32_t word = 0; word < FERRY_EXPLORED_WORDS_MAX; word++)
            sum->words[word] += seen->words[word];
    }
    if (!total->edge_count)
        total->edge_count = part->edge_count;
    for (uint32_t edge = 0; total->edge_count == part->edge_count && edge < part->edge_count;
         edge++)
        total->edges[edge] |= part->edges[edge];
}

uint32_t ferry_explored_edges(const struct ferry_explored *explored)
{
    uint32_t reached = 0;

    for (uint32_t edge = 0; edge < explored->edge_count; edge++)
        reached += explored->edges[edge] != 0;
    return reached;
}

/* Runs, least, most, injected, and then the words. A least that was never set is -1. */
json_t *ferry_explored_store(const struct ferry_explored *explored)
{
    json_t *keys = json_object();
    char edges[FERRY_EDGES_MAX + 1] = "";

    for (uint32_t i = 0; i < explored->count; i++) {
        const struct ferry_explored_key *seen = &explored->keys[i];
        json_t *numbers = json_pack("[IIII]", (json_int_t)seen->runs, (json_int_t)seen->least,
                                    (json_int_t)seen->most, (json_int_t)seen->injected);
        uint32_t words = FERRY_EXPLORED_WORDS_MAX;

        while (words && !seen->words[words - 1])
            words--;
        for (uint32_t word = 0; word < words; word++)
            json_array_append_new(numbers, json_integer((json_int_t)seen->words[word]));
        json_object_set_new(keys, seen->name, numbers);
    }
    for (uint32_t edge = 0; edge < explored->edge_count; edge++)
        edges[edge] = explored->edges[edge] ? '1' : '0';
    return json_pack("{s:o, s:s}", "keys", keys, "edges", edges);
}

static uint64_t number_at(const json_t *numbers, size_t index)
{
    return (uint64_t)json_integer_value(json_array_get(numbers, index));
}

bool ferry_explored_read(const json_t *json, struct ferry_explored *explored)
{
    json_t *keys = json_object_get(json, "keys");
    const char *edges = json_string_value(json_object_get(json, "edges"));
    const char *name;
    json_t *numbers;

    if (!json)
        return true;
    if (!json_is_object(keys) || !edges || strlen(edges) > FERRY_EDGES_MAX)
        return false;
    json_object_foreach(keys, name, numbers)
    {
        struct ferry_explored_key *seen = find_or_add(explored, name);

        if (!seen || json_array_size(numbers) < 4)
            return false;
        seen->runs = number_at(numbers, 0);
        seen->least = number_at(numbers, 1);
        seen->most = number_at(numbers, 2);
        seen->injected = number_at(numbers, 3);
        for (uint32_t word = 0; word < FERRY_EXPLORED_WORDS_MAX; word++)
            seen->words[word] = number_at(numbers, 4 + word);
    }
    for (; edges[explored->edge_count]; explored->edge_count++)
        explored->edges[explored->edge_count] = edges[explored->edge_count] != '0';
    return true;
}

/* A key of another build counts as a plain number. */
static const struct ferry_field *field_of(const struct ferry_explored_key *seen)
{
    static const struct ferry_field plain = {.type = FERRY_FIELD_COUNT};
    const struct ferry_fuzz_key *key = ferry_fuzz_key_find(seen->name, NULL);

    return key ? key->field : &plain;
}

static const char *word_of(const struct ferry_field *field, uint32_t word)
{
    static const char *const flag[] = {"off", "on", NULL};
    const char *const *words = field->type == FERRY_FIELD_FLAG ? flag : field->words;

    for (uint32_t i = 0; words && i <= word && word < FERRY_EXPLORED_WORDS_MAX; i++) {
        if (!words[i] || i == word)
            return words[i];
    }
    return NULL;
}

bool ferry_explored_is_fault(const struct ferry_explored_key *seen)
{
    return ferry_string_starts_with(seen->name, "faults.");
}

bool ferry_explored_falls_short(const struct ferry_explored_key *seen)
{
    const struct ferry_field *field = field_of(seen);

    return field->name && !field->words && field->type != FERRY_FIELD_FLAG &&
           (seen->least > field->least || seen->most < field->most);
}

static json_t *value_json(const struct ferry_field *field, uint64_t value)
{
    if (field->type == FERRY_FIELD_DURATION)
        return ferry_json_seconds(value);
    if (field->type == FERRY_FIELD_CHANCE)
        return json_real((double)value / FERRY_CERTAIN);
    return ferry_json_number(value);
}

static json_t *words_json(const struct ferry_explored_key *seen, const struct ferry_field *field)
{
    json_t *words = json_object();

    for (uint32_t word = 0; word_of(field, word); word++)
        json_object_set_new(words, word_of(field, word), ferry_json_number(seen->words[word]));
    return words;
}

static json_t *fault_json(const struct ferry_explored_key *seen, const struct ferry_field *field)
{
    json_t *fault = json_pack("{s:o}", "runs", ferry_json_number(seen->runs));

    if (field->type == FERRY_FIELD_COUNT)
        json_object_set_new(fault, "injected", ferry_json_number(seen->injected));
    return fault;
}

int ferry_explored_publish(const struct ferry_explored *explored, json_t *object)
{
    json_t *ranges = json_object();
    json_t *choices = json_object();
    json_t *faults = json_object();
    int failed = 0;

    for (uint32_t i = 0; i < explored->count; i++) {
        const struct ferry_explored_key *seen = &explored->keys[i];
        const struct ferry_field *field = field_of(seen);

        if (seen->least <= seen->most) {
            failed |=
                json_object_set_new(ranges, seen->name,
                                    json_pack("{s:o, s:o}", "min", value_json(field, seen->least),
                                              "max", value_json(field, seen->most)));
        } else if (seen->runs && word_of(field, 0)) {
            failed |= json_object_set_new(choices, seen->name, words_json(seen, field));
        }
        if (ferry_explored_is_fault(seen))
            failed |=
                json_object_set_new(faults, strchr(seen->name, '.') + 1, fault_json(seen, field));
    }
    failed |= json_object_set_new(object, "explored", ranges);
    failed |= json_object_set_new(object, "choices", choices);
    failed |= json_object_set_new(object, "faults", faults);
    return failed |
           json_object_set_new(object, "coverage",
                               explored->edge_count
                                   ? json_pack("{s:i, s:i}", "edges", (int)explored->edge_count,
                                               "reached", (int)ferry_explored_edges(explored))
                                   : json_null());
}

static void describe_words(const struct ferry_explored_key *seen, const struct ferry_field *field,
                           struct ferry_text *text)
{
    const char *comma = "";

    for (uint32_t word = 0; word_of(field, word); word++) {
        if (!seen->words[word])
            continue;
        ferry_text_printf(text, "%s%s %.3g%%", comma, word_of(field, word),
                          100.0 * (double)seen->words[word] / (double)seen->runs);
        comma = ", ";
    }
}

void ferry_explored_describe(const struct ferry_explored_key *seen, struct ferry_text *text)
{
    const struct ferry_field *field = field_of(seen);
    const enum ferry_quantity quantity =
        field->type < FERRY_FIELD_FLAG ? (enum ferry_quantity)field->type : FERRY_QUANTITY_SIZE;

    if (seen->least > seen->most) {
        describe_words(seen, field, text);
    } else if (ferry_explored_is_fault(seen) && field->type == FERRY_FIELD_COUNT) {
        ferry_text_printf(text, "%" PRIu64 " in %" PRIu64 " runs", seen->injected, seen->runs);
    } else if (ferry_explored_is_fault(seen)) {
        ferry_text_printf(text, "up to %s in %" PRIu64 " runs",
                          ferry_quantity_format(quantity, seen->most).text, seen->runs);
    } else {
        ferry_text_add(text, ferry_quantity_format(quantity, seen->least).text);
        if (seen->most != seen->least)
            ferry_text_printf(text, " to %s", ferry_quantity_format(quantity, seen->most).text);
    }
}
