/* Takes the entries of [operations] and [order]. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/ini/loader.h"
#include "os/memory.h"

#define BLANKS " \t"

enum {
    ATOMIC_SIZE = 8
};

static int record_place(struct ferry_loader *loader, struct ferry_places *places, uint32_t index,
                        struct ferry_error *error)
{
    struct ferry_ini_position *items =
        ferry_array_grow(places->items, sizeof(*items), index, &places->capacity);

    if (!items)
        return ferry_fail(error, -ENOMEM, "out of memory");
    places->items = items;
    items[index] = loader->here;
    return 0;
}

/* Takes the last "name=value" off `text`. Values may hold spaces, so it is the names that divide
 * them. False if there is none. */
static bool cut_last_detail(char *text, char **name, char **value)
{
    char *at = strrchr(text, '=');

    if (!at)
        return false;
    *at = '\0';
    *value = at + 1;
    while (at > text && strchr(BLANKS, at[-1]))
        *--at = '\0';
    while (at > text && !strchr(BLANKS ",", at[-1]))
        at--;
    *name = at;
    while (at > text && strchr(BLANKS ",", at[-1]))
        *--at = '\0';
    return true;
}

static int parse_operation(char *text, struct ferry_scenario_operation *operation,
                           struct ferry_error *error)
{
    static const char example[] = "write from=0 to=1 size=4KiB";
    const struct ferry_field_table keys = ferry_operation_keys();
    bool given[FERRY_SECTION_KEYS_MAX] = {false};
    char *name = NULL;
    char *value = NULL;

    while (cut_last_detail(text, &name, &value)) {
        struct ferry_nearest nearest = {.typed = name};
        if (name == text)
            return ferry_fail(error, -EINVAL, "begin with its kind, as in '%s'", example);
        const struct ferry_field *key = ferry_field_find(keys, name, &nearest);
        if (!key)
            return ferry_nearest_fail(&nearest, "detail", "`ferry help scenario` lists them all",
                                      error);
        if (given[key - keys.fields])
            return ferry_fail(error, -EINVAL, "%s is given twice", key->name);
        given[key - keys.fields] = true;
        if (ferry_field_parse(key, value, operation, error))
            return -EINVAL;
    }
    if (ferry_field_parse(&ferry_operation_kind_key, text, operation, error))
        return -EINVAL;

    const bool atomic =
        operation->op == FERRY_OP_FETCH_ADD || operation->op == FERRY_OP_COMPARE_SWAP;
    for (size_t i = 0; i < keys.count; i++) {
        if (given[i] || keys.fields[i].automatic || keys.fields[i].type == FERRY_FIELD_CHOICE)
            continue;
        if (keys.fields[i].type != FERRY_FIELD_SIZE || (!atomic && operation->op != FERRY_OP_FLUSH))
            return ferry_fail(error, -EINVAL, "%s is missing; write it as in '%s'",
                              keys.fields[i].name, example);
        operation->size = atomic ? ATOMIC_SIZE : 0;
    }
    return 0;
}

int ferry_loader_take_operation(struct ferry_loader *loader, const struct ferry_ini_entry *entry,
                                struct ferry_error *error)
{
    struct ferry_scenario *scenario = loader->scenario;
    char text[FERRY_VALUE_SIZE];
    uint64_t id = 0;

    if (ferry_quantity_parse(FERRY_QUANTITY_COUNT, entry->name, &id, NULL) || id >= UINT32_MAX)
        return ferry_fail(error, -EINVAL, "'%.80s': an operation's id is a number below %u",
                          entry->name, UINT32_MAX);
    if (!ferry_string_copy(text, sizeof(text), entry->value))
        return ferry_fail(error, -EINVAL, "the line is too long");
    struct ferry_scenario_operation *operation = ferry_scenario_add_operation(scenario);
    if (!operation)
        return ferry_fail(error, -ENOMEM, "out of memory");
    operation->id = (uint32_t)id;
    if (parse_operation(ferry_trim(ferry_unquote(ferry_trim(text))), operation, error))
        return ferry_fail_within(error, -EINVAL, "operation %u", operation->id);

    /* --set replaces what the file has. */
    uint32_t index = loader->here.line ? scenario->operation_count - 1 : 0;
    while (scenario->operations[index].id != id)
        index++;
    if (&scenario->operations[index] != operation)
        scenario->operations[index] = scenario->operations[--scenario->operation_count];
    return record_place(loader, &loader->operations, index, error);
}

/* The simulator ignores a departure that matches nothing, so a misspelt one would go unnoticed. */
static int check_departure_kind(const char *name, struct ferry_error *error)
{
    char kind[FERRY_NAME_SIZE];
    struct ferry_nearest nearest = {.typed = kind};

    ferry_string_copy(kind, strcspn(name, ".") + 1, name);
    for (size_t i = 0; ferry_departure_kinds[i]; i++) {
        if (strcmp(ferry_departure_kinds[i], kind) == 0)
            return 0;
    }
    for (size_t i = 0; ferry_departure_kinds[i]; i++)
        ferry_nearest_offer(&nearest, ferry_departure_kinds[i]);
    return ferry_nearest_fail(&nearest, "departure", "the usual one is late", error);
}

static int parse_departure(const struct ferry_ini_entry *entry, struct ferry_departure *departure,
                           struct ferry_error *error)
{
    char copy[FERRY_VALUE_SIZE];
    const bool fits = ferry_string_copy(departure->name, sizeof(departure->name), entry->name);

    for (char *letter = departure->name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (!fits || !strchr(departure->name, '.') ||
        departure->name[strspn(departure->name, "abcdefghijklmnopqrstuvwxyz0123456789_.-")])
        return ferry_fail(error, -EINVAL,
                          "'%.80s' is not the name of a departure, such as late.fetch.op17.0",
                          entry->name);
    ferry_string_copy(copy, sizeof(copy), entry->value);
    if (ferry_quantity_parse_in(FERRY_QUANTITY_DURATION, 1, ferry_unquote(ferry_trim(copy)),
                                &departure->number, error))
        return ferry_fail_within(error, -EINVAL, "%s = %.80s", departure->name, entry->value);
    return check_departure_kind(departure->name, error);
}

int ferry_loader_take_departure(struct ferry_loader *loader, const struct ferry_ini_entry *entry,
                                struct ferry_error *error)
{
    struct ferry_scenario *scenario = loader->scenario;
    struct ferry_departure *departure = ferry_scenario_add_departure(scenario);

    if (!departure)
        return ferry_fail(error, -ENOMEM, "out of memory");
    if (parse_departure(entry, departure, error))
        return -EINVAL;

    uint32_t index = loader->here.line ? scenario->order_count - 1 : 0;
    while (strcmp(scenario->order[index].name, departure->name) != 0)
        index++;
    if (&scenario->order[index] != departure)
        scenario->order[index] = scenario->order[--scenario->order_count];
    return record_place(loader, &loader->order, index, error);
}

/* An operation has only an id, and a departure only a name. */
struct label {
    const char *name;
    uint32_t id;
    const struct ferry_ini_position *place;
};

static int compare_labels(const void *left_label, const void *right_label)
{
    const struct label *left = left_label;
    const struct label *right = right_label;
    const int names = strcmp(left->name, right->name);

    if (names)
        return names;
    if (left->id != right->id)
        return left->id < right->id ? -1 : 1;
    return left->place->order < right->place->order ? -1 : left->place->order > right->place->order;
}

int ferry_loader_check_lists(struct ferry_loader *loader, struct ferry_error *error)
{
    const struct ferry_scenario *scenario = loader->scenario;
    struct label *labels =
        calloc((size_t)scenario->operation_count + scenario->order_count + 1, sizeof(*labels));
    size_t count = 0;
    int status = 0;

    if (!labels)
        return ferry_fail(error, -ENOMEM, "out of memory");
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        labels[count++] =
            (struct label){"", scenario->operations[i].id, &loader->operations.items[i]};
    for (uint32_t i = 0; i < scenario->order_count; i++)
        labels[count++] = (struct label){scenario->order[i].name, 0, &loader->order.items[i]};
    qsort(labels, count, sizeof(*labels), compare_labels);

    for (size_t i = 1; i < count && !status; i++) {
        if (labels[i].id != labels[i - 1].id || strcmp(labels[i].name, labels[i - 1].name) != 0)
            continue;
        loader->here = *labels[i].place;
        status =
            ferry_fail(error, -EINVAL, "%s is given twice, here and on line %u",
                       labels[i].name[0] ? labels[i].name : "the id", labels[i - 1].place->line);
    }
    free(labels);
    return status;
}
