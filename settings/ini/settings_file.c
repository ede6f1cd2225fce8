#include "settings/ini/settings_file.h"

#include <errno.h>

#include "os/file.h"
#include "settings/ini/mpxyd.h"
#include "settings/ini/reader.h"
#include "settings/table.h"
#include "util/list.h"

struct reading {
    struct ferry_ini_reader reader;
    struct ferry_mpxyd_reading mpxyd;
    uint32_t lines[FERRY_SETTINGS_MAX]; /* Where each of ferry's own names was given, or 0. */
    uint32_t known;
    uint32_t first_unknown_line;
    struct ferry_error first_unknown;
};

/* mpxyd let the last line win, and skipped names that it did not know. Files rely on both, so its
 * "name value" lines get a note where ferry's own get an error. */
static int note_repeat(struct reading *reading, const struct ferry_ini_entry *entry, uint32_t *line,
                       struct ferry_error *error)
{
    if (*line && !entry->spaced)
        return ferry_fail(error, -EINVAL, "%s is given twice, here and on line %u", entry->name,
                          *line);
    if (*line)
        ferry_mpxyd_note(&reading->mpxyd, entry->line,
                         "%s is given twice, here and on line %u; the last wins, as in mpxyd",
                         entry->name, *line);
    *line = entry->line;
    reading->known++;
    return 0;
}

static int note_unknown(struct reading *reading, const struct ferry_ini_entry *entry,
                        struct ferry_nearest *nearest, struct ferry_error *error)
{
    struct ferry_error unknown;

    for (size_t i = 0; i < FERRY_MPXYD_OPTIONS; i++)
        ferry_nearest_offer(nearest, ferry_mpxyd_options[i].name);
    ferry_nearest_fail(nearest, "setting", "`ferry config` lists them all", &unknown);
    if (!entry->spaced)
        return ferry_fail(error, -EINVAL, "%s", unknown.message);
    if (!reading->first_unknown_line) {
        reading->first_unknown_line = entry->line;
        reading->first_unknown = unknown;
    }
    ferry_mpxyd_note(&reading->mpxyd, entry->line, "skipped, as in mpxyd: %s", unknown.message);
    return 0;
}

static int take(struct ferry_ini_reader *reader, const struct ferry_ini_entry *entry,
                struct ferry_error *error)
{
    struct reading *reading = FERRY_CONTAINER(reader, struct reading, reader);
    const struct ferry_field_table table = ferry_settings_table();
    const struct ferry_origin origin = {FERRY_FROM_FILE, entry->line};
    struct ferry_nearest nearest = {.typed = entry->name};

    if (!entry->name) {
        if (ferry_name_equal(entry->section, "proxy"))
            return 0;
        return ferry_fail(error, -ENOTSUP,
                          "unknown section [%s]; a settings file has [proxy] or no heading",
                          entry->section);
    }

    const struct ferry_mpxyd_option *option = ferry_mpxyd_find(entry->name);
    if (option) {
        if (note_repeat(reading, entry, &reading->mpxyd.lines[option - ferry_mpxyd_options], error))
            return -EINVAL;
        return ferry_mpxyd_apply(&reading->mpxyd, option, entry, error);
    }

    const struct ferry_field *field = ferry_field_find(table, entry->name, &nearest);
    if (!field)
        return note_unknown(reading, entry, &nearest, error);
    if (note_repeat(reading, entry, &reading->lines[field - table.fields], error))
        return -EINVAL;
    const struct ferry_origin *earlier = ferry_setting_origin(reading->mpxyd.settings, field);
    if (earlier->source == FERRY_FROM_FILE && !entry->spaced)
        ferry_mpxyd_note(&reading->mpxyd, entry->line, "%s overrides line %u", field->name,
                         earlier->line);
    return ferry_settings_set(reading->mpxyd.settings, field->name, entry->value, origin, error);
}

int ferry_settings_parse(struct ferry_settings *settings, const char *name,
                         const struct ferry_text *text, struct ferry_text *notes,
                         struct ferry_error *error)
{
    struct ferry_settings changed = *settings;
    struct reading reading = {
        .reader = {.take = take, .spaced = true},
        .mpxyd = {.settings = &changed, .file = name, .notes = notes},
    };

    const int status = ferry_ini_read(name, text, &reading.reader, error);
    if (status)
        return status;
    if (reading.first_unknown_line && !reading.known)
        return ferry_fail(error, -EINVAL, "%s:%u: %s", name, reading.first_unknown_line,
                          reading.first_unknown.message);
    ferry_string_copy(changed.file, sizeof(changed.file), name);
    *settings = changed;
    return 0;
}

int ferry_settings_read_file(struct ferry_settings *settings, const char *path,
                             struct ferry_text *notes, struct ferry_error *error)
{
    struct ferry_text text = {0};
    int status = ferry_file_read(path, FERRY_SETTINGS_FILE_MAX, &text, error);

    if (!status)
        status = ferry_settings_parse(settings, path, &text, notes, error);
    ferry_text_free(&text);
    return status;
}
