/* inih parses the lines. What it has no option for is done as it asks for each one: it counts no
 * lines, knows no quotes and no "name value", and does not report a section that has no keys. */
#include "settings/ini/reader.h"

#include <errno.h>
#include <iconv.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "os/text.h"
#include "settings/value.h"

struct ini_source {
    struct ferry_ini_reader *reader;
    struct ferry_error *error;
    char *next;                   /* The lines that are left; NULL after the last. */
    struct ferry_ini_entry entry; /* Of the line in hand. */
    int status;
};

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t';
}

/* Writes `text` as UTF-8 to `out`, which has `room` bytes. Returns its end, or NULL. */
static char *decode(const struct ferry_text *text, char *out, size_t room)
{
    const char *bytes = ferry_text_string(text);
    char *in = text->bytes;
    size_t length = text->length;

    /* iconv cannot tell UTF-16 from UTF-8 by itself. */
    if (!ferry_string_starts_with(bytes, "\xff\xfe") &&
        !ferry_string_starts_with(bytes, "\xfe\xff"))
        return mempcpy(out, bytes, length);

    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return NULL;
    const size_t result = iconv(converter, &in, &length, &out, &room);
    iconv_close(converter);
    return result == (size_t)-1 ? NULL : out;
}

/* Gives line ends, blanks and quotes their plain forms, in place: no replacement is longer. Returns
 * the new end. */
static char *normalise(char *text, const char *end)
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
    char *out = text;

    for (const char *in = text; in < end;) {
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
    return out;
}

static int check_text(const char *name, const char *text, const char *end,
                      struct ferry_error *error)
{
    uint32_t line = 1;

    for (const char *at = text; at < end; at++) {
        const unsigned char byte = (unsigned char)*at;
        line += byte == '\n';
        if (byte < ' ' && byte != '\n' && byte != '\t')
            return ferry_fail(error, -EINVAL, "%s:%u: a binary file, not text: it has byte 0x%02x",
                              name, line, byte);
    }
    if (text + strspn(text, " \t\n") == end)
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

static int take_heading(struct ini_source *source, char *line)
{
    char *last = line + strlen(line) - 1;

    if (strchr(line, ']') != last)
        return ferry_fail(source->error, -EINVAL, "'%.80s': a heading is [name], alone on its line",
                          line);
    *last = '\0';
    source->entry =
        (struct ferry_ini_entry){.line = source->entry.line, .section = ferry_trim(line + 1)};
    return source->reader->take(source->reader, &source->entry, source->error);
}

/* As fgets, for inih. */
static char *read_line(char *buffer, int size, void *stream)
{
    struct ini_source *source = stream;

    if (source->status || !source->next)
        return NULL;
    char *line = strsep(&source->next, "\n");
    source->entry.line++;
    if (!cut_comment(line)) {
        source->status = ferry_fail(source->error, -EINVAL, "a quote is not closed");
        return NULL;
    }
    line = ferry_trim(line);
    source->entry.spaced = source->reader->spaced && line[0] != '[' && join_spaced(line);
    ferry_string_copy(buffer, (size_t)size, line);
    if (line[0] == '[')
        source->status = take_heading(source, line);
    return buffer;
}

static int take_key(void *user, const char *section, const char *name, const char *value)
{
    struct ini_source *source = user;

    (void)section; /* The entry has it already, and whole. */
    source->entry.name = name;
    source->entry.value = value;
    source->status =
        value ? source->reader->take(source->reader, &source->entry, source->error)
              : ferry_fail(source->error, -EINVAL, "'%.80s': expected 'key = value'", name);
    return 1;
}

static int parse(const char *name, struct ini_source *source)
{
    /* One buffer on the heap, that any line fits. */
    ini_use_stack = false;
    ini_initial_alloc = ini_max_line = (int)strlen(source->next) + 3;
    ini_allow_inline_comments = false;
    ini_allow_no_value = true;
    if (ini_parse_stream(read_line, source, take_key, source) < 0)
        source->status = ferry_fail(source->error, -ENOMEM, "out of memory");
    if (source->status)
        return ferry_fail_within(source->error, source->status, "%s:%u", name, source->entry.line);
    return 0;
}

int ferry_ini_read(const char *name, const struct ferry_text *text, struct ferry_ini_reader *reader,
                   struct ferry_error *error)
{
    const size_t room = text->length / 2 * 3 + 1; /* Two bytes of UTF-16 make at most three. */
    char *lines = calloc(room + 1, 1);
    struct ini_source source = {reader, error, lines, {.section = ""}, 0};

    if (!lines)
        return ferry_fail(error, -ENOMEM, "%s: out of memory", name);
    const char *end = decode(text, lines, room);
    int status =
        end ? check_text(name, lines, normalise(lines, end), error)
            : ferry_fail(error, -EINVAL, "%s: binary, or broken UTF-16; save it as UTF-8", name);
    if (!status)
        status = parse(name, &source);
    free(lines);
    return status;
}
