#include "os/text.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 256
};

static const char replacement_character[] = "\xef\xbf\xbd";

const char *ferry_text_string(const struct ferry_text *text)
{
    return text->bytes ? text->bytes : "";
}

void ferry_text_clear(struct ferry_text *text)
{
    text->length = 0;
    text->failed = false;
    if (text->bytes)
        text->bytes[0] = '\0';
}

void ferry_text_free(struct ferry_text *text)
{
    free(text->bytes);
    *text = (struct ferry_text){0};
}

static bool make_room(struct ferry_text *text, size_t more)
{
    if (text->failed)
        return false;
    if (text->bytes && more < text->capacity - text->length)
        return true;

    const size_t capacity = text->length + more + text->length / 2 + FIRST_CAPACITY;
    char *bytes = realloc(text->bytes, capacity);
    if (!bytes) {
        text->failed = true;
        return false;
    }
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

void ferry_text_add_bytes(struct ferry_text *text, const char *bytes, size_t length)
{
    if (!make_room(text, length))
        return;
    if (length)
        memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void ferry_text_add(struct ferry_text *text, const char *string)
{
    ferry_text_add_bytes(text, string, strlen(string));
}

void ferry_text_vprintf(struct ferry_text *text, const char *format, va_list arguments)
{
    va_list measured;

    va_copy(measured, arguments);
    const int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (length < 0 || !make_room(text, (size_t)length))
        return;
    vsnprintf(text->bytes + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void ferry_text_printf(struct ferry_text *text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    ferry_text_vprintf(text, format, arguments);
    va_end(arguments);
}

void ferry_text_add_shell_word(struct ferry_text *text, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";

    if (word[0] && !word[strspn(word, plain)]) {
        ferry_text_add(text, word);
        return;
    }
    ferry_text_add(text, "'");
    for (; *word; word++) {
        if (*word == '\'')
            ferry_text_add(text, "'\\''");
        else
            ferry_text_add_bytes(text, word, 1);
    }
    ferry_text_add(text, "'");
}

/* The length of the character that `string` begins with, or 0 if it is not valid UTF-8. */
static size_t decode(const char *string, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)string;
    size_t length = 0;

    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    while (bytes[0] & (0x80U >> length))
        length++;
    if (length < 2 || length > 4)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3fU);
    }
    const bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static const char *markup_escape(uint32_t code)
{
    switch (code) {
    case '&':
        return "&amp;";
    case '<':
        return "&lt;";
    case '>':
        return "&gt;";
    case '"':
        return "&quot;";
    case '\'':
        return "&#39;";
    case '\t':
    case '\n':
    case '\r':
        return NULL;
    default:
        return code < ' ' || code == 0xfffe || code == 0xffff ? replacement_character : NULL;
    }
}

static void add_characters(struct ferry_text *text, const char *string, bool markup)
{
    while (*string) {
        uint32_t code = 0;
        const size_t length = decode(string, &code);
        const char *escape = markup ? markup_escape(code) : NULL;

        if (!length)
            ferry_text_add(text, replacement_character);
        else if (escape)
            ferry_text_add(text, escape);
        else
            ferry_text_add_bytes(text, string, length);
        string += length ? length : 1;
    }
}

void ferry_text_add_lines(struct ferry_text *text, const char *prefix, const char *lines)
{
    while (*lines) {
        const size_t length = strcspn(lines, "\r\n");

        ferry_text_printf(text, "%s%.*s\n", prefix, (int)length, lines);
        lines += length + (lines[length] != '\0');
    }
}

void ferry_text_add_utf8(struct ferry_text *text, const char *string)
{
    add_characters(text, string, false);
}

void ferry_text_add_markup(struct ferry_text *text, const char *string)
{
    add_characters(text, string, true);
}

bool ferry_string_copy(char *buffer, size_t size, const char *string)
{
    const size_t length = strnlen(string, size - 1);

    memcpy(buffer, string, length);
    buffer[length] = '\0';
    return string[length] == '\0';
}

bool ferry_string_starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}
