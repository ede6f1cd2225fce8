#include "settings/field.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum {
    EXCERPT_MAX = 80
};

/* Room for a value of any type. */
union value {
    uint64_t range[2];
    struct {
        uint32_t count;
        uint8_t items[FERRY_VALUE_SIZE];
    } sequence;
    char text[FERRY_VALUE_SIZE];
};

static const void *member(const struct ferry_field *field, const void *object)
{
    return (const char *)object + field->offset;
}

const struct ferry_field *ferry_field_find(struct ferry_field_table table, const char *name,
                                           struct ferry_nearest *nearest)
{
    for (size_t i = 0; i < table.count; i++) {
        if (ferry_name_equal(table.fields[i].name, name))
            return &table.fields[i];
    }
    for (size_t i = 0; nearest && i < table.count; i++)
        ferry_nearest_offer(nearest, table.fields[i].name);
    return NULL;
}

static bool is_name_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

bool ferry_field_mentioned(const struct ferry_field *field, const char *sentence)
{
    for (const char *at = strstr(sentence, field->name); at; at = strstr(at + 1, field->name)) {
        if ((at == sentence || !is_name_letter(at[-1])) && !is_name_letter(at[strlen(field->name)]))
            return true;
    }
    return false;
}

void ferry_field_put(const struct ferry_field *field, void *object, uint64_t value)
{
    void *place = (char *)object + field->offset;

    if (field->size == sizeof(bool))
        *(bool *)place = value != 0;
    else if (field->size == sizeof(uint32_t))
        *(uint32_t *)place = (uint32_t)value;
    else
        *(uint64_t *)place = value;
}

/* How many bytes from the offset hold the present value. */
static size_t extent(const struct ferry_field *field, const void *object)
{
    if (field->type == FERRY_FIELD_TEXT)
        return strnlen(member(field, object), field->size - 1) + 1;
    if (field->type == FERRY_FIELD_SEQUENCE)
        return sizeof(uint32_t) + *(const uint32_t *)member(field, object);
    return field->size;
}

void ferry_field_reset(const struct ferry_field *field, void *object)
{
    const uint64_t range[2] = {field->initial, field->initial};

    if (ferry_field_is_number(field))
        ferry_field_put(field, object, field->initial);
    else if (field->type == FERRY_FIELD_SIZE_RANGE)
        memcpy((char *)object + field->offset, range, sizeof(range));
    else
        memset((char *)object + field->offset, 0, field->size);
}

void ferry_field_copy(const struct ferry_field *field, const void *from, void *to)
{
    memmove((char *)to + field->offset, member(field, from), extent(field, from));
}

bool ferry_field_equal(const struct ferry_field *field, const void *left, const void *right)
{
    const size_t length = extent(field, left);

    return length == extent(field, right) &&
           memcmp(member(field, left), member(field, right), length) == 0;
}

static uint64_t count_words(const struct ferry_field *field)
{
    uint64_t count = 0;

    while (field->words[count])
        count++;
    return count;
}

static bool in_range(const struct ferry_field *field, uint64_t value)
{
    if (field->automatic && value == FERRY_AUTO)
        return true;
    switch (field->type) {
    case FERRY_FIELD_FLAG:
        return value <= 1;
    case FERRY_FIELD_CHOICE:
    case FERRY_FIELD_SEQUENCE:
        return value < count_words(field);
    case FERRY_FIELD_CHOICES:
        return value && !(value >> count_words(field));
    default:
        return value >= field->least && value <= field->most;
    }
}

static int refuse(const struct ferry_field *field, const char *suggestion,
                  struct ferry_error *error)
{
    struct ferry_text range = {0};

    ferry_field_describe_range(field, &range);
    if (suggestion)
        ferry_text_printf(&range, "; did you mean '%s'?", suggestion);
    ferry_fail(error, -EINVAL, "must be %s", ferry_text_string(&range));
    ferry_text_free(&range);
    return -EINVAL;
}

static int parse_word(const struct ferry_field *field, const char *word, uint64_t *index,
                      struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = word};

    for (*index = 0; field->words[*index]; ++*index) {
        if (ferry_name_equal(field->words[*index], word))
            return 0;
    }
    for (size_t i = 0; field->words[i]; i++)
        ferry_nearest_offer(&nearest, field->words[i]);
    return refuse(field, nearest.best, error);
}

static int parse_flag(const struct ferry_field *field, const char *text, uint64_t *value,
                      struct ferry_error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on",
                                        "0",  "1",   "n",     "y",    NULL};

    for (uint64_t i = 0; words[i]; i++) {
        if (ferry_name_equal(words[i], text)) {
            *value = i % 2;
            return 0;
        }
    }
    return refuse(field, NULL, error);
}

static int parse_words(const struct ferry_field *field, char *text, union value *list,
                       struct ferry_error *error)
{
    static const char separators[] = ", \t\"'";
    char *rest = NULL;

    list->sequence.count = 0;
    for (char *word = strtok_r(text, separators, &rest); word;
         word = strtok_r(NULL, separators, &rest)) {
        uint64_t index = 0;
        if (parse_word(field, word, &index, error))
            return -EINVAL;
        list->sequence.items[list->sequence.count++] = (uint8_t)index;
    }
    return 0;
}

static int parse_number(const struct ferry_field *field, char *text, uint64_t *value,
                        struct ferry_error *error)
{
    union value list;

    *value = 0;
    if (field->automatic && ferry_name_equal(text, "auto")) {
        *value = FERRY_AUTO;
        return 0;
    }
    if (field->type == FERRY_FIELD_FLAG)
        return parse_flag(field, text, value, error);
    if (field->type == FERRY_FIELD_CHOICE)
        return parse_word(field, text, value, error);
    if (field->type == FERRY_FIELD_CHOICES) {
        if (parse_words(field, text, &list, error))
            return -EINVAL;
        for (uint32_t i = 0; i < list.sequence.count; i++)
            *value |= UINT64_C(1) << list.sequence.items[i];
        return *value ? 0 : refuse(field, NULL, error);
    }
    if (ferry_quantity_parse((enum ferry_quantity)field->type, text, value, error))
        return -EINVAL;
    return *value >= field->least && *value <= field->most ? 0 : refuse(field, NULL, error);
}

static int check_size_range(const struct ferry_field *field, const uint64_t *range,
                            struct ferry_error *error)
{
    if (!in_range(field, range[0]) || !in_range(field, range[1]))
        return refuse(field, NULL, error);
    if (range[0] > range[1])
        return ferry_fail(error, -EINVAL, "the range runs backwards; put the smaller size first");
    return 0;
}

static int parse_size_range(const struct ferry_field *field, char *text, uint64_t *range,
                            struct ferry_error *error)
{
    char *most = strstr(text, "..");

    if (most) {
        *most = '\0';
        most += strlen("..");
    } else if (strchr(text + 1, '-')) {
        return ferry_fail(error, -EINVAL, "write a range with two dots, as in 1..40KiB");
    }
    if (most && *most == '.')
        return ferry_fail(error, -EINVAL, "write a range with two dots, not three");
    text = ferry_trim(text);
    if (ferry_quantity_parse(FERRY_QUANTITY_SIZE, text, &range[0], error) ||
        ferry_quantity_parse(FERRY_QUANTITY_SIZE, most ? ferry_trim(most) : text, &range[1], error))
        return -EINVAL;
    return check_size_range(field, range, error);
}

static int parse_into(const struct ferry_field *field, char *text, void *object,
                      struct ferry_error *error)
{
    union value value;
    size_t length = field->size;

    if (field->type != FERRY_FIELD_TEXT)
        text = ferry_trim(text);
    if (!text[0] && field->type != FERRY_FIELD_TEXT && field->type != FERRY_FIELD_SEQUENCE)
        return ferry_fail(error, -EINVAL, "the value is missing");

    switch (field->type) {
    case FERRY_FIELD_TEXT:
        if (!ferry_string_copy(value.text, field->size, text))
            return refuse(field, NULL, error);
        length = strlen(text) + 1;
        break;
    case FERRY_FIELD_SIZE_RANGE:
        if (parse_size_range(field, text, value.range, error))
            return -EINVAL;
        break;
    case FERRY_FIELD_SEQUENCE:
        if (parse_words(field, text, &value, error))
            return -EINVAL;
        if (value.sequence.count > field->most)
            return refuse(field, NULL, error);
        length = sizeof(uint32_t) + value.sequence.count;
        break;
    default:
        if (parse_number(field, text, &value.range[0], error))
            return -EINVAL;
        ferry_field_put(field, object, value.range[0]);
        return 0;
    }
    memcpy((char *)object + field->offset, &value, length);
    return 0;
}

/* How much of a value to show in a message: not all of a long one, nor half of a character. */
static int excerpt_length(const char *text)
{
    size_t length = strnlen(text, EXCERPT_MAX);

    while (length && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return (int)length;
}

int ferry_field_parse(const struct ferry_field *field, const char *text, void *object,
                      struct ferry_error *error)
{
    char copy[FERRY_VALUE_SIZE];

    if (!ferry_string_copy(copy, sizeof(copy), text))
        return ferry_fail(error, -EINVAL, "%s: the value is longer than %d bytes", field->name,
                          FERRY_VALUE_SIZE - 1);
    if (parse_into(field, ferry_unquote(ferry_trim(copy)), object, error))
        return ferry_fail_within(error, -EINVAL, "%s = %.*s%s", field->name, excerpt_length(text),
                                 text, text[excerpt_length(text)] ? "..." : "");
    return 0;
}

static int check_sequence(const struct ferry_field *field, const uint32_t *count,
                          struct ferry_error *error)
{
    const uint8_t *items = (const uint8_t *)(count + 1);

    if (*count > field->most)
        return refuse(field, NULL, error);
    for (uint32_t i = 0; i < *count; i++) {
        if (!in_range(field, items[i]))
            return refuse(field, NULL, error);
    }
    return 0;
}

int ferry_field_check(const struct ferry_field *field, const void *object,
                      struct ferry_error *error)
{
    int status = 0;

    if (ferry_field_is_number(field) && !in_range(field, ferry_field_get(field, object))) {
        refuse(field, NULL, error);
        return ferry_fail_within(error, -EINVAL, "%s = %" PRIu64, field->name,
                                 ferry_field_get(field, object));
    }
    if (field->type == FERRY_FIELD_SIZE_RANGE)
        status = check_size_range(field, member(field, object), error);
    if (field->type == FERRY_FIELD_SEQUENCE)
        status = check_sequence(field, member(field, object), error);
    return status ? ferry_fail_within(error, status, "%s", field->name) : 0;
}
