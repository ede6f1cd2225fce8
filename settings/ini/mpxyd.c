#include "settings/ini/mpxyd.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "os/clock.h"
#include "settings/table.h"

/* mpxyd's own values. */
enum {
    DEFAULT_TRIES = 10,
    AFFINITY_POLLS = 2,
    INLINE_LEAST = 256
};
enum {
    LOG_WARNINGS = 1,
    LOG_CONNECTIONS = 2,
    LOG_INFORMATION = 8
};
#define DEFAULT_REQUEST_TIMEOUT_NS (4 * FERRY_SECOND)

void ferry_mpxyd_note(const struct ferry_mpxyd_reading *reading, uint32_t line, const char *format,
                      ...)
{
    va_list arguments;

    if (!reading->notes)
        return;
    ferry_text_printf(reading->notes, "%s:%u: ", reading->file, line);
    va_start(arguments, format);
    ferry_text_vprintf(reading->notes, format, arguments);
    va_end(arguments);
    ferry_text_add(reading->notes, "\n");
}

static const struct ferry_field *setting_named(const char *name)
{
    return ferry_field_find(ferry_settings_table(), name, NULL);
}

static void put(struct ferry_mpxyd_reading *reading, const struct ferry_field *field, uint32_t line,
                uint64_t value)
{
    ferry_field_put(field, reading->settings, value);
    reading->settings->origins[field - ferry_settings_table().fields] =
        (struct ferry_origin){FERRY_FROM_FILE, line};
}

static uint64_t convert_log_mask(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t mask)
{
    (void)reading;
    (void)line;
    if (mask & ~(uint64_t)(LOG_WARNINGS | LOG_CONNECTIONS | LOG_INFORMATION))
        return FERRY_LOG_DEBUG;
    if (mask & (LOG_CONNECTIONS | LOG_INFORMATION))
        return FERRY_LOG_INFO;
    return mask ? FERRY_LOG_WARNING : FERRY_LOG_ERROR;
}

static uint64_t convert_inline(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t size)
{
    (void)reading;
    (void)line;
    return size && size < INLINE_LEAST ? INLINE_LEAST : size;
}

static uint64_t convert_depth(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t depth)
{
    if (depth <= FERRY_DEPTH_MAX / 2 && 2 * depth > reading->settings->core.packet_limit)
        put(reading, setting_named("packet_limit"), line, 2 * depth);
    return depth;
}

static uint64_t connect_deadline(const struct ferry_mpxyd_reading *reading)
{
    const uint64_t tries = reading->tries ? reading->tries : DEFAULT_TRIES;
    const uint64_t each_ns =
        reading->request_timeout_ns ? reading->request_timeout_ns : DEFAULT_REQUEST_TIMEOUT_NS;

    return each_ns > UINT64_MAX / tries ? UINT64_MAX : each_ns * tries;
}

static uint64_t convert_timeout(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t ns)
{
    (void)line;
    reading->request_timeout_ns = ns;
    return ns ? connect_deadline(reading) : 0;
}

static uint64_t convert_tries(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t tries)
{
    (void)line;
    reading->tries = tries ? tries : 1;
    return connect_deadline(reading);
}

static uint64_t convert_affinity(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t mode)
{
    if (mode == AFFINITY_POLLS)
        put(reading, setting_named("busy_poll"), line, true);
    return mode;
}

static uint64_t convert_cpu(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t cpu)
{
    (void)reading;
    (void)line;
    return cpu ? cpu : FERRY_AUTO;
}

#define ROLE_IS_CHOSEN \
    "each rank chooses its role when it opens libferry; `ferry doctor` says which"

const struct ferry_mpxyd_option ferry_mpxyd_options[FERRY_MPXYD_OPTIONS] = {
    {.name = "log_file", .setting = "log_file"},
    {.name = "log_level",
     .setting = "log_level",
     .convert = convert_log_mask,
     .remark = "0 is error, 1 warning, bits 2 and 8 info, any other bit debug"},
    {.name = "lock_file", .setting = "lock_file"},
    {.name = "scif_port_id", .setting = "scif_port"},
    {.name = "scif_listen_qlen", .setting = "scif_backlog"},
    {.name = "buffer_pool_mb",
     .setting = "pool_size",
     .unit = 1 << 20,
     .remark = "for each job, where mpxyd had pools for each client"},
    {.name = "buffer_segment_size",
     .setting = "segment_size",
     .remark = "not rounded to a power of two"},
    {.name = "buffer_alignment", .remark = "slices are always aligned to 64 bytes, as in mpxyd"},
    {.name = "buffer_inline_threshold", .setting = "inline_size"},
    {.name = "max_message_mb",
     .remark = "operations of up to 2 GiB are cut into segments, and no queue is sized by them"},
    {.name = "proxy_tx_depth", .setting = "send_depth"},
    {.name = "proxy_rx_depth", .setting = "ring_entries"},
    {.name = "mcm_rw_signal_rate", .setting = "signal_every"},
    {.name = "mcm_rr_signal_rate",
     .remark = "reads have no rate of their own; signal_every covers all work requests"},
    {.name = "mcm_rr_max_pending", .setting = "max_reads"},
    {.name = "mcm_wr_max", .remark = "connections take turns by a fixed rule"},
    {.name = "mcm_wc_max", .remark = "completions are polled in batches of a fixed size"},
    {.name = "mcm_eager_completion",
     .remark = "it weakens what success means, so only a rank can ask for it, with its own "
               "eager_completion"},
    {.name = "mcm_ib_inline",
     .setting = "fabric_inline_size",
     .convert = convert_inline,
     .remark = "1 to 255 count as 256, as in mpxyd"},
    {.name = "mcm_proxy_in", .remark = ROLE_IS_CHOSEN},
    {.name = "mcm_mic0_mss", .remark = ROLE_IS_CHOSEN},
    {.name = "mcm_mic1_mss", .remark = ROLE_IS_CHOSEN},
    {.name = "mcm_depth",
     .setting = "datagram_depth",
     .convert = convert_depth,
     .remark = "packet_limit rises to twice this if it is lower"},
    {.name = "mcm_req_timeout_ms",
     .setting = "connect_timeout",
     .unit = FERRY_MILLISECOND,
     .convert = convert_timeout,
     .remark = "times mcm_retry_count"},
    {.name = "mcm_rep_timeout_ms",
     .remark = "one deadline, connect_timeout, covers the whole handshake"},
    {.name = "mcm_retry_count",
     .setting = "connect_timeout",
     .convert = convert_tries,
     .remark = "times mcm_req_timeout_ms"},
    {.name = "mcm_affinity",
     .setting = "pin",
     .convert = convert_affinity,
     .remark = "2 also sets busy_poll, which a later mcm_op_poll overrides"},
    {.name = "mcm_affinity_base_mic",
     .setting = "cpu",
     .convert = convert_cpu,
     .remark = "0 is auto"},
    {.name = "mcm_affinity_base_hca", .remark = "ferryd has one thread, and mpxyd ignored it too"},
    {.name = "mcm_op_poll", .setting = "busy_poll"},
    {.name = "mcm_counters", .setting = "log_counters"},
    {.name = "mcm_perf_profile",
     .remark = "there is no profiling build; `ferry stat` shows counters and ages at any time"},
};

const struct ferry_mpxyd_option *ferry_mpxyd_find(const char *name)
{
    for (size_t i = 0; i < FERRY_MPXYD_OPTIONS; i++) {
        if (ferry_name_equal(ferry_mpxyd_options[i].name, name))
            return &ferry_mpxyd_options[i];
    }
    return NULL;
}

static int parse_number(const struct ferry_mpxyd_option *option, const struct ferry_field *field,
                        const char *text, uint64_t *number, struct ferry_error *error)
{
    struct ferry_settings scratch;
    enum ferry_quantity quantity = FERRY_QUANTITY_COUNT;

    if (field->type == FERRY_FIELD_FLAG && !ferry_field_parse(field, text, &scratch, NULL)) {
        *number = ferry_field_get(field, &scratch);
        return 0;
    }
    if (option->convert == convert_log_mask && text[0] == '0' && !text[strspn(text, "01234567")]) {
        *number = strtoull(text, NULL, 8);
        return 0;
    }
    if (field->type == FERRY_FIELD_SIZE || option->unit)
        quantity = (enum ferry_quantity)field->type;
    return ferry_quantity_parse_in(quantity, option->unit ? option->unit : 1, text, number, error);
}

/* mpxyd ignored words after the value. So do we, unless they may be more of the number. */
static bool cut_words(struct ferry_mpxyd_reading *reading, uint32_t line, char *text)
{
    char *gap = text + strcspn(text, " \t");
    const char *words = gap + strspn(gap, " \t");

    if (!*gap || isdigit((unsigned char)words[0]))
        return false;
    ferry_mpxyd_note(reading, line, "'%.80s' after the value is ignored, as in mpxyd", words);
    *gap = '\0';
    return true;
}

static int apply_number(struct ferry_mpxyd_reading *reading,
                        const struct ferry_mpxyd_option *option, uint32_t line, char *text,
                        struct ferry_error *error)
{
    const struct ferry_field *field = setting_named(option->setting);
    const bool ranged = field->type < FERRY_FIELD_FLAG;
    uint64_t number = 0;

    if (parse_number(option, field, text, &number, error) &&
        (!cut_words(reading, line, text) || parse_number(option, field, text, &number, error)))
        return -EINVAL;
    if (option->convert)
        number = option->convert(reading, line, number);

    if (ranged && !(field->automatic && number == FERRY_AUTO) &&
        (number < field->least || number > field->most)) {
        const bool low = number < field->least;
        const struct ferry_quantity_text limit = ferry_quantity_format(
            (enum ferry_quantity)field->type, low ? field->least : field->most);
        /* A smaller size or depth still works; another port or CPU is not what was asked for. */
        if (low || (field->type == FERRY_FIELD_COUNT && !field->unit))
            return ferry_fail(error, -EINVAL, "%s must be at %s %s", field->name,
                              low ? "least" : "most", limit.text);
        ferry_mpxyd_note(reading, line, "%s is lowered to the limit of %s, %s", option->name,
                         field->name, limit.text);
        number = field->most;
    }
    put(reading, field, line, number);
    return 0;
}

int ferry_mpxyd_apply(struct ferry_mpxyd_reading *reading, const struct ferry_mpxyd_option *option,
                      const struct ferry_ini_entry *entry, struct ferry_error *error)
{
    const struct ferry_origin origin = {FERRY_FROM_FILE, entry->line};
    char copy[FERRY_VALUE_SIZE];

    if (!option->setting) {
        ferry_mpxyd_note(reading, entry->line, "%s has no effect: %s", option->name,
                         option->remark);
        return 0;
    }
    if (!ferry_string_copy(copy, sizeof(copy), entry->value))
        return ferry_fail(error, -EINVAL, "%s: the value is too long", option->name);
    if (setting_named(option->setting)->type == FERRY_FIELD_TEXT) {
        if (entry->spaced && copy[0] != '"' && copy[0] != '\'')
            cut_words(reading, entry->line, copy);
        return ferry_settings_set(reading->settings, option->setting, copy, origin, error);
    }

    char *text = ferry_trim(ferry_unquote(copy));
    if (option->convert == convert_log_mask && !isdigit((unsigned char)text[0]))
        return ferry_settings_set(reading->settings, option->setting, text, origin, error);
    if (apply_number(reading, option, entry->line, text, error))
        return ferry_fail_within(error, -EINVAL, "%s %.80s", option->name, entry->value);
    return 0;
}
