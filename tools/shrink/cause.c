#include "tools/shrink/cause.h"

#include <ctype.h>
#include <string.h>

#include "harness/scenario_keys.h"
#include "os/memory.h"

/* Past "operation 3 (...): " or "rank 1's connection with rank 0: ". */
static const char *skip_subject(const char *message)
{
    const char *colon = strstr(message, ": ");
    const bool has_subject = strncasecmp(message, "operation ", strlen("operation ")) == 0 ||
                             strncasecmp(message, "rank ", strlen("rank ")) == 0;

    return has_subject && colon && !memchr(message, '.', (size_t)(colon - message)) ? colon + 2
                                                                                    : message;
}

static const char *skip_number(const char *text)
{
    static const char *const units[] = {" ns", " us", " ms", " s"};

    while (isalnum((unsigned char)*text) || (*text == '.' && isdigit((unsigned char)text[1])))
        text++;
    for (size_t i = 0; i < FERRY_COUNT_OF(units); i++) {
        if (ferry_string_starts_with(text, units[i]) &&
            !isalpha((unsigned char)text[strlen(units[i])]))
            return text + strlen(units[i]);
    }
    return text;
}

struct ferry_wording ferry_cause_wording(const struct ferry_finding *finding)
{
    struct ferry_wording wording = {""};
    const char *text = skip_subject(finding->message);
    /* Where an assertion failed is the best cause that there is. */
    const bool keeps_numbers = finding->kind == FERRY_FINDING_CRASH && strstr(text, ".c:");
    size_t length = 0;

    while (*text && *text != '\n' && length < sizeof(wording.text) - 1) {
        if (text[0] == '.' && (text[1] == ' ' || !text[1]))
            break;
        if (!keeps_numbers && ferry_string_starts_with(text, " (") && strchr(text, ')')) {
            text = strchr(text, ')') + 1;
        } else if (!keeps_numbers && isdigit((unsigned char)*text)) {
            wording.text[length++] = 'N';
            text = skip_number(text);
        } else {
            wording.text[length++] = *text++;
        }
    }
    return wording;
}

static void add_if(struct ferry_text *list, bool present, const char *adjective, const char *name)
{
    if (present)
        ferry_text_printf(list, "%s%s%s", list->length ? ", " : "", adjective, name);
}

static void add_operations(const struct ferry_scenario *scenario, struct ferry_text *list)
{
    /* The bits of enum ferry_workload_op, and one more. */
    static const char *const names[] = {"write",  "write_imm", "send", "read",
                                        "atomic", "message",   "flush"};
    static const uint8_t bits[] = {
        [FERRY_OP_WRITE_IMM] = 1,    [FERRY_OP_SEND] = 2,         [FERRY_OP_READ] = 3,
        [FERRY_OP_FETCH_ADD] = 4,    [FERRY_OP_COMPARE_SWAP] = 4, [FERRY_OP_FLUSH] = 6,
        [FERRY_OP_MESSAGE_SEND] = 5,
    };
    uint32_t ops = scenario->workload.ops | (scenario->workload.flushes ? 1U << 6 : 0);

    if (scenario->listed)
        ops = 0;
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        ops |= 1U << bits[scenario->operations[i].op];
    for (size_t bit = 1; bit < FERRY_COUNT_OF(names); bit++)
        add_if(list, ops >> bit & 1, "", names[bit]);
}

static void add_cluster(const struct ferry_scenario *scenario, struct ferry_text *list)
{
    uint32_t roles = 0;

    for (uint32_t rank = 0; rank < ferry_scenario_ranks(scenario); rank++)
        roles |= 1U << ferry_scenario_role_of(scenario, rank);
    add_if(list, roles >> FERRY_ROLE_NEAR & 1, "", "near");
    add_if(list, roles >> FERRY_ROLE_HOST & 1, "", "host");
    add_if(list, scenario->cluster.jobs > 1, "", "jobs");
    add_if(list, scenario->workload.program == FERRY_PROGRAM_CALLS, "", "calls");
}

static bool has_departure(const struct ferry_scenario *scenario, const char *kind)
{
    for (uint32_t i = 0; i < scenario->order_count; i++) {
        if (ferry_string_starts_with(scenario->order[i].name, kind) &&
            scenario->order[i].name[strlen(kind)] == '.')
            return true;
    }
    return false;
}

static bool has_mistake(const struct ferry_scenario *scenario, enum ferry_operation_fault fault)
{
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].fault == fault)
            return true;
    }
    return false;
}

/* By the names that [order] and [operations] give them, whether they are drawn or listed. */
static void add_faults(const struct ferry_scenario *scenario, struct ferry_text *list)
{
    const struct ferry_faults *faults = &scenario->faults;
    const struct {
        const char *name;
        uint32_t drawn;
        enum ferry_operation_fault mistake;
    } kinds[] = {
        {"refused", faults->post_fail, FERRY_OPERATION_SOUND},
        {"failed", faults->allocation_fail | faults->registration_fail, FERRY_OPERATION_SOUND},
        {"lost", faults->datagram_loss, FERRY_OPERATION_SOUND},
        {"doubled", faults->datagram_duplicate, FERRY_OPERATION_SOUND},
        {"replayed", faults->packet_stale, FERRY_OPERATION_SOUND},
        {"garbled", faults->packet_corrupt | faults->garbage_ranks | faults->garbage_peers,
         FERRY_OPERATION_SOUND},
        {"link_break", faults->link_breaks, FERRY_OPERATION_SOUND},
        {"crash", faults->rank_crashes | faults->proxy_crashes, FERRY_OPERATION_SOUND},
        {"lose_card", faults->card_losses, FERRY_OPERATION_SOUND},
        {"lose_device", faults->device_losses, FERRY_OPERATION_SOUND},
        {"stop", faults->rank_stops | faults->rank_hangs | faults->proxy_stops,
         FERRY_OPERATION_SOUND},
        {"bad_key", faults->bad_keys, FERRY_OPERATION_BAD_KEY},
        {"short_receive", faults->short_receives, FERRY_OPERATION_SHORT_RECEIVE},
        {"deregister", faults->deregistrations, FERRY_OPERATION_DEREGISTER},
        {"disconnect", faults->disconnects, FERRY_OPERATION_DISCONNECT},
    };

    for (size_t i = 0; i < FERRY_COUNT_OF(kinds); i++) {
        const bool present =
            kinds[i].mistake
                ? kinds[i].drawn || has_mistake(scenario, kinds[i].mistake)
                : (kinds[i].drawn && scenario->schedule.policy != FERRY_POLICY_LISTED) ||
                      has_departure(scenario, kinds[i].name);

        add_if(list, present, "", kinds[i].name);
    }
}

static void add_settings(const struct ferry_scenario *scenario, enum ferry_section section,
                         const struct ferry_scenario *defaults, struct ferry_text *list)
{
    const struct ferry_field_table keys = ferry_section_keys(section);

    for (const struct ferry_field *key = keys.fields; key < keys.fields + keys.count; key++) {
        const uint64_t plain = ferry_field_get(key, ferry_section_view(defaults, section));
        bool low = false;
        bool high = false;

        for (uint32_t host = 0; host < scenario->cluster.hosts; host++) {
            const uint64_t value =
                section == FERRY_SECTION_PROXY
                    ? ferry_field_get(key, ferry_scenario_config(scenario, host))
                    : ferry_field_get(key, ferry_scenario_device(scenario, host));

            low |= value < plain;
            high |= value > plain;
        }
        add_if(list, low, key->type < FERRY_FIELD_FLAG ? "low " : "no ", key->name);
        add_if(list, high, key->type < FERRY_FIELD_FLAG ? "high " : "", key->name);
    }
}

void ferry_cause_ingredients(const struct ferry_scenario *scenario, struct ferry_text *list)
{
    struct ferry_scenario defaults;

    ferry_scenario_init(&defaults);
    add_operations(scenario, list);
    add_cluster(scenario, list);
    add_faults(scenario, list);
    add_settings(scenario, FERRY_SECTION_PROXY, &defaults, list);
    add_settings(scenario, FERRY_SECTION_DEVICE, &defaults, list);
}

static const char *next_item(const char *list)
{
    list += strcspn(list, ",");
    return list + strspn(list, ", ");
}

bool ferry_cause_has_all(const char *list, const char *needs)
{
    for (; *needs; needs = next_item(needs)) {
        const size_t length = strcspn(needs, ",");
        const char *item = list;

        while (*item && (strcspn(item, ",") != length || strncmp(item, needs, length) != 0))
            item = next_item(item);
        if (!*item)
            return false;
    }
    return true;
}
