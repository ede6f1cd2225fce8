/* inih finds the sections and names. Its line limit and comment rules are fixed when it is built,
 * and it reports neither line numbers nor empty sections. So it is fed one tidy line at a time, and
 * a value is taken from the whole line, at the place where inih found it. */
#include "settings/ini/reader.h"

#include <errno.h>
#include <iconv.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "os/text.h"
#include "settings/value.h"

/* Fed after each heading, so that inih reports the section. */
static const char heading_probe[] = "heading=";

struct feed {
    struct ferry_ini_reader *reader;
    struct ferry_error *error;
    char *next;       /* The lines that are left; NULL after the last. */
    const char *line; /* Fed, and not yet reported by inih; or NULL. */
    const char *copy; /* Where inih has it. */
    uint32_t number;
    int status;
    bool probing;
    bool spaced;
};

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t';
}

static int decode_utf16(const struct ferry_text *text, struct ferry_text *decoded)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    char *in = text->bytes;
    size_t in_left = text->length;
    int status = 0;

    if ((intptr_t)converter == -1)
        return -EILSEQ;
    while (in_left && !status) {
        char block[4096];
        char *out = block;
        size_t out_left = sizeof(block);
        if (iconv(converter, &in, &in_left, &out, &out_left) == (size_t)-1 && errno != E2BIG)
            status = -EILSEQ;
        ferry_text_add_bytes(decoded, block, (size_t)(out - block));
    }
    iconv_close(converter);
    return status;
}

/* Replaces, in place, what editors and word processors put in. No replacement is longer. */
static void tidy(struct ferry_text *text)
{
    static const char *const replacements[][2] = {
        {"\r\r\n", "\n"},       {"\r\n", "\n"},
        {"\r", "\n"},           {"\f", " "},
        {"\x1a", ""},           {"\xef\xbb\xbf", ""},
        {"\xe2\x80\x8b", ""},   {"\xc2\xa0", " "},
        {"\xe2\x80\xaf", " "},  {"\xe2\x80\x9c", "\""},
        {"\xe2\x80\x9d", "\""}, {"\xe2\x80\x98", "'"},
        {"\xe2\x80\x99", "'"},
    };
    char *out = text->bytes;

    for (const char *in = text->bytes; in < text->bytes + text->length;) {
        size_t i = *in >= ' ' && *in <= '~' ? FERRY_COUNT_OF(replacements) : 0;
        while (i < FERRY_COUNT_OF(replacements) &&
               !ferry_string_starts_with(in, replacements[i][0]))
            i++;
        if (i == FERRY_COUNT_OF(replacements)) {
            *out++ = *in++;
        } else {
            in += strlen(replacements[i][0]);
            out = mempcpy(out, replacements[i][1], strlen(replacements[i][1]));
        }
    }
    *out = '\0';
    text->length = (size_t)(out - text->bytes);
}

static int prepare(const char *name, const struct ferry_text *text, struct ferry_text *tidied,
                   struct ferry_error *error)
{
    const char *bytes = ferry_text_string(text);
    uint32_t line = 1;

    ferry_text_add(tidied, "");
    if (!ferry_string_starts_with(bytes, "\xff\xfe") &&
        !ferry_string_starts_with(bytes, "\xfe\xff"))
        ferry_text_add_bytes(tidied, bytes, text->length);
    else if (decode_utf16(text, tidied))
        return ferry_fail(error, -EINVAL, "%s: binary, or broken UTF-16; save it as UTF-8", name);
    if (tidied->failed)
        return ferry_fail(error, -ENOMEM, "%s: out of memory", name);

    tidy(tidied);
    for (size_t i = 0; i < tidied->length; i++) {
        const unsigned char byte = (unsigned char)tidied->bytes[i];
        line += byte == '\n';
        if (byte < ' ' && byte != '\n' && byte != '\t')
            return ferry_fail(error, -EINVAL, "%s:%u: a binary file, not text: it has byte 0x%02x",
                              name, line, byte);
    }
    if (strspn(tidied->bytes, " \t\n") == tidied->length)
        return ferry_fail(error, -EINVAL, "%s: the file is empty", name);
    return 0;
}

/* False if a quote is left open. A quote counts only at the start of a word. */
static bool cut_comment(char *line)
{
    char quote = '\0';

    for (char *at = line; *at; at++) {
        const bool after_blank = at == line || is_blank(at[-1]);
        if (quote == '"' && at[0] == '\\' && at[1]) {
            at++;
        } else if (quote) {
            if (*at == quote)
                quote = '\0';
        } else if ((*at == '"' || *at == '\'') && (after_blank || strchr("=:,", at[-1]))) {
            quote = *at;
        } else if ((*at == ';' || *at == '#') && (after_blank || strchr("]\"'", at[-1]))) {
            *at = '\0';
            break;
        }
    }
    return !quote;
}

/* Turns "name value" into "name=value". */
static bool join_spaced(char *line)
{
    char *gap = line + strcspn(line, " \t=:");

    if (!is_blank(*gap) || strchr("=:", gap[strspn(gap, " \t")]))
        return false;
    *gap = '=';
    return true;
}

/* The next line that says something, or NULL. */
static char *next_line(struct feed *feed)
{
    while (feed->next) {
        char *line = strsep(&feed->next, "\n");
        feed->number++;
        if (!cut_comment(line)) {
            feed->status = ferry_fail(feed->error, -EINVAL, "a quote is not closed");
            return NULL;
        }
        line = ferry_trim(line);
        if (line[0] == '[' && strchr(line, ']') != line + strlen(line) - 1) {
            feed->status = ferry_fail(feed->error, -EINVAL,
                                      "'%.80s': a heading is [name], alone on its line", line);
            return NULL;
        }
        if (line[0])
            return line;
    }
    return NULL;
}

static char *feed_line(char *buffer, int size, void *stream)
{
    struct feed *feed = stream;

    if (feed->status)
        return NULL;
    if (feed->line && feed->line[0] == '[' && !feed->probing) {
        feed->probing = true;
        ferry_string_copy(buffer, (size_t)size, heading_probe);
        return buffer;
    }
    if (feed->line) {
        feed->status =
            ferry_fail(feed->error, -EINVAL, "'%.80s': expected 'key = value'", feed->line);
        return NULL;
    }

    char *line = next_line(feed);
    if (!line)
        return NULL;
    feed->spaced = feed->reader->spaced && line[0] != '[' && join_spaced(line);
    feed->line = line;
    feed->copy = buffer;
    /* Short of the buffer's end, lest inih take the line for one that goes on. */
    ferry_string_copy(buffer, (size_t)size - 2, line);
    return buffer;
}

static int take_entry(void *user, const char *section, const char *name, const char *value)
{
    struct feed *feed = user;
    char heading[128];

    ferry_string_copy(heading, sizeof(heading), section);
    struct ferry_ini_entry entry = {.line = feed->number, .section = ferry_trim(heading)};
    if (!feed->probing) {
        entry.name = name;
        entry.value = feed->line + (value - feed->copy);
        entry.value += strspn(entry.value, " \t");
        entry.spaced = feed->spaced;
    }
    feed->status = feed->reader->take(feed->reader, &entry, feed->error);
    feed->line = NULL;
    feed->probing = false;
    return 1;
}

int ferry_ini_read(const char *name, const struct ferry_text *text, struct ferry_ini_reader *reader,
                   struct ferry_error *error)
{
    struct ferry_text tidied = {0};
    int status = prepare(name, text, &tidied, error);

    if (!status) {
        struct feed feed = {.reader = reader, .error = error, .next = tidied.bytes};
        if (ini_parse_stream(feed_line, &feed, take_entry, &feed) < 0)
            feed.status = ferry_fail(error, -ENOMEM, "out of memory");
        if (feed.status)
            status = ferry_fail_within(error, feed.status, "%s:%u", name, feed.number);
    }
    ferry_text_free(&tidied);
    return status;
}
