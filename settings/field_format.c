/* Fields as text. */
#include <inttypes.h>
#include <string.h>

#include "settings/field.h"

static void add_quantity(struct ferry_text *text, const struct ferry_field *field, uint64_t value)
{
    const enum ferry_quantity quantity = field->type == FERRY_FIELD_SIZE_RANGE
                                             ? FERRY_QUANTITY_SIZE
                                             : (enum ferry_quantity)field->type;
    const struct ferry_quantity_text formatted = ferry_quantity_format(quantity, value);

    if (field->hexadecimal)
        ferry_text_printf(text, "0x%" PRIx64, value);
    else
        ferry_text_add(text, formatted.text);
}

static void add_number(struct ferry_text *text, const struct ferry_field *field, uint64_t value)
{
    if (field->automatic && value == FERRY_AUTO) {
        ferry_text_add(text, "auto");
    } else if (field->type == FERRY_FIELD_FLAG) {
        ferry_text_add(text, value ? "yes" : "no");
    } else if (field->type == FERRY_FIELD_CHOICE) {
        ferry_text_add(text, field->words[value]);
    } else if (field->type == FERRY_FIELD_CHOICES) {
        for (size_t i = 0; value; i++, value >>= 1) {
            if (value & 1)
                ferry_text_printf(text, "%s%s", field->words[i], value > 1 ? ", " : "");
        }
    } else {
        add_quantity(text, field, value);
    }
}

static bool is_control(char letter)
{
    return (unsigned char)letter < ' ' || letter == '\x7f';
}

static void add_string(struct ferry_text *text, const char *string)
{
    bool plain = string[0] && !strpbrk(string, " ;#\"'\\");

    for (const char *at = string; *at; at++)
        plain = plain && !is_control(*at);
    if (plain) {
        ferry_text_add(text, string);
        return;
    }
    ferry_text_add(text, "\"");
    for (; *string; string++) {
        if (*string == '\n')
            ferry_text_add(text, "\\n");
        else if (*string == '"' || *string == '\\')
            ferry_text_printf(text, "\\%c", *string);
        else
            ferry_text_add_bytes(text, is_control(*string) ? " " : string, 1);
    }
    ferry_text_add(text, "\"");
}

void ferry_field_format(const struct ferry_field *field, const void *object,
                        struct ferry_text *text)
{
    const void *member = (const char *)object + field->offset;

    if (ferry_field_is_number(field)) {
        add_number(text, field, ferry_field_get(field, object));
    } else if (field->type == FERRY_FIELD_TEXT) {
        add_string(text, member);
    } else if (field->type == FERRY_FIELD_SIZE_RANGE) {
        const uint64_t *range = member;
        add_quantity(text, field, range[0]);
        if (range[1] != range[0]) {
            ferry_text_add(text, "..");
            add_quantity(text, field, range[1]);
        }
    } else {
        const uint32_t *count = member;
        const uint8_t *items = (const uint8_t *)(count + 1);
        for (uint32_t i = 0; i < *count; i++)
            ferry_text_printf(text, "%s%s", i ? ", " : "", field->words[items[i]]);
    }
}

static void add_words(struct ferry_text *text, const char *const *words, const char *conjunction)
{
    for (size_t i = 0; words[i]; i++) {
        if (i)
            ferry_text_add(text, words[i + 1] ? ", " : conjunction);
        ferry_text_add(text, words[i]);
    }
}

void ferry_field_describe_range(const struct ferry_field *field, struct ferry_text *text)
{
    switch (field->type) {
    case FERRY_FIELD_FLAG:
        ferry_text_add(text, "yes or no");
        break;
    case FERRY_FIELD_CHOICE:
        add_words(text, field->words, " or ");
        break;
    case FERRY_FIELD_CHOICES:
        ferry_text_add(text, "some of ");
        add_words(text, field->words, " and ");
        break;
    case FERRY_FIELD_SEQUENCE:
        ferry_text_printf(text, "up to %" PRIu64 " words, each ", field->most);
        add_words(text, field->words, " or ");
        break;
    case FERRY_FIELD_TEXT:
        ferry_text_printf(text, "up to %zu bytes", field->size - 1);
        break;
    default:
        ferry_text_add(text, "from ");
        add_quantity(text, field, field->least);
        ferry_text_add(text, " to ");
        add_quantity(text, field, field->most);
        if (field->unit)
            ferry_text_printf(text, " %s", field->unit);
    }
    if (field->automatic)
        ferry_text_add(text, ", or auto");
}

const char *ferry_field_type_name(const struct ferry_field *field)
{
    static const char *const names[] = {
        [FERRY_FIELD_COUNT] = "number",  [FERRY_FIELD_SIZE] = "size",
        [FERRY_FIELD_DURATION] = "time", [FERRY_FIELD_CHANCE] = "probability",
        [FERRY_FIELD_RATE] = "rate",     [FERRY_FIELD_FLAG] = "flag",
        [FERRY_FIELD_CHOICE] = "word",   [FERRY_FIELD_CHOICES] = "list",
        [FERRY_FIELD_TEXT] = "text",     [FERRY_FIELD_SIZE_RANGE] = "size or A..B",
        [FERRY_FIELD_SEQUENCE] = "list",
    };

    return names[field->type];
}
