#include "cli/hunt.h"

#include <string.h>

#include "runtime/devices.h"
#include "settings/table.h"
#include "tools/run/replay.h"

static volatile sig_atomic_t interrupted;

static int run_processes(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                         const struct ferry_sim_options *options, struct ferry_result *result,
                         struct ferry_error *error)
{
    const struct ferry_chosen_runner *chosen = (const struct ferry_chosen_runner *)runner;

    (void)options;
    return ferry_replay_launch(&chosen->settings, scenario, NULL, result, error);
}

void ferry_choose_runner(const struct ferry_arguments *arguments,
                         struct ferry_chosen_runner *chosen)
{
    const struct ferry_field_table table = ferry_settings_table();
    const char *fabric = ferry_fabric_name_of(&chosen->settings);
    struct ferry_text *flags = &chosen->flags;

    memset(flags, 0, sizeof(*flags));
    chosen->runner = ferry_sim_runner;
    if (chosen->settings.fabric == FERRY_USE_SIM)
        return;

    ferry_text_printf(flags, " --fabric %s", fabric);
    for (size_t i = ferry_core_settings_table().count; i < table.count; i++) {
        const struct ferry_field *field = &table.fields[i];
        struct ferry_text word = {0};

        if (chosen->settings.origins[i].source == FERRY_FROM_DEFAULT ||
            strcmp(field->name, "fabric") == 0)
            continue;
        if (ferry_argument_given(arguments, field->name)) {
            ferry_text_printf(flags, " --%s ", field->name);
        } else {
            ferry_text_add(flags, " --set ");
            ferry_text_printf(&word, "%s=", field->name);
        }
        ferry_field_format(field, &chosen->settings, &word);
        ferry_text_add_shell_word(flags, ferry_text_string(&word));
        ferry_text_free(&word);
    }
    chosen->runner = (struct ferry_runner){run_processes, true, fabric, ferry_text_string(flags)};
}

static void note_interrupt(int number)
{
    (void)number;
    interrupted = 1;
}

const volatile sig_atomic_t *ferry_catch_interrupts(void)
{
    struct sigaction action;

    memset(&action, 0, sizeof(action));
    action.sa_handler = note_interrupt;
    action.sa_flags = (int)(SA_RESETHAND | SA_RESTART);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* A limit on the size of files is then an error like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    return &interrupted;
}
