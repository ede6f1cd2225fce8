#include "tools/validate/subjects.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/memory.h"

static int add_file(struct ferry_validation *validation, const char *path, bool given,
                    const struct ferry_scenario_changes *changes, struct ferry_error *error)
{
    struct ferry_subject *subjects =
        ferry_array_grow(validation->subjects, sizeof(*subjects), validation->subject_count,
                         &validation->subject_capacity);

    if (!subjects)
        return ferry_fail(error, -ENOMEM, "out of memory");
    struct ferry_subject *subject = &subjects[validation->subject_count];

    validation->subjects = subjects;
    subject->path = strdup(path);
    if (!subject->path)
        return ferry_fail(error, -ENOMEM, "out of memory");
    const int status = ferry_scenario_load(path, changes, &subject->scenario, error);

    if (status) {
        free(subject->path);
        return status;
    }
    subject->given = given;
    subject->name = given ? subject->path : strrchr(subject->path, '/') + 1;
    subject->part = subject->scenario.finding.kind == FERRY_FINDING_NONE ? FERRY_PART_SCENARIOS
                                                                         : FERRY_PART_FINDINGS;
    validation->subject_count++;
    return 0;
}

static int is_scenario(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');

    return entry->d_name[0] != '.' && dot && strcasecmp(dot, ".ini") == 0;
}

/* These have a process for every core of every card, and so run only when they are named. */
static int is_small_scenario(const struct dirent *entry)
{
    return is_scenario(entry) && strcmp(entry->d_name, "cluster.ini") != 0 &&
           strcmp(entry->d_name, "two-cards.ini") != 0;
}

static int add_directory(struct ferry_validation *validation, const char *directory, bool given,
                         const struct ferry_scenario_changes *changes, struct ferry_error *error)
{
    struct ferry_text path = {0};
    struct dirent **entries;
    const int count =
        scandir(directory, &entries, given ? is_scenario : is_small_scenario, alphasort);

    if (count < 0)
        return ferry_fail_errno(error, "%s", directory);
    int status = count ? 0 : ferry_fail(error, -ENOENT, "%s has no .ini file", directory);

    for (int i = 0; i < count; i++) {
        ferry_text_clear(&path);
        ferry_text_printf(&path, "%s/%s", directory, entries[i]->d_name);
        if (!status)
            status = add_file(validation, ferry_text_string(&path), given, changes, error);
        free(entries[i]);
    }
    free((void *)entries);
    ferry_text_free(&path);
    return status;
}

int ferry_subjects_add(struct ferry_validation *validation, const char *path,
                       const struct ferry_scenario_changes *changes, struct ferry_error *error)
{
    struct stat facts;

    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        return add_directory(validation, path, true, changes, error);
    return add_file(validation, path, true, changes, error);
}

int ferry_subjects_add_shipped(struct ferry_validation *validation, enum ferry_part part,
                               const struct ferry_scenario_changes *changes,
                               struct ferry_error *error)
{
    /* Once installed, and in the build tree. Mostly they are the same. */
    static const char *const places[] = {FERRY_BIN_TO_DATA, "../share/ferry"};
    char program[PATH_MAX] = "";
    struct ferry_text path = {0};

    if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
        return ferry_fail_errno(error, "cannot find this program's own directory");
    for (size_t i = 0; i < FERRY_COUNT_OF(places) && access(ferry_text_string(&path), F_OK); i++) {
        ferry_text_clear(&path);
        ferry_text_printf(&path, "%.*s/%s/%s", (int)(strrchr(program, '/') - program), program,
                          places[i], ferry_part_names[part]);
    }
    const int status = realpath(ferry_text_string(&path), program)
                           ? add_directory(validation, program, false, changes, error)
                           : ferry_fail(error, -ENOENT,
                                        "%s is missing; install ferry whole, name some files, or "
                                        "leave %s out with --only",
                                        ferry_text_string(&path), ferry_part_names[part]);

    ferry_text_free(&path);
    return status;
}

void ferry_subjects_free(struct ferry_validation *validation)
{
    for (uint32_t i = 0; i < validation->subject_count; i++) {
        ferry_scenario_free(&validation->subjects[i].scenario);
        free(validation->subjects[i].path);
    }
    free(validation->subjects);
}
