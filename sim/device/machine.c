#include "sim/device/machine.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#define XXH_INLINE_ALL /* A distribution's library may be built without vectors. */
#include <xxhash.h>

#include "os/text.h"
#include "util/bytes.h"

void ferry_sim_machine_init(struct ferry_sim_machine *machine, struct ferry_arena *arena,
                            const struct ferry_sim_watcher *watcher, uint64_t seed,
                            uint32_t address_count)
{
    memset(machine, 0, offsetof(struct ferry_sim_machine, history));
    machine->arena = arena;
    machine->watcher = *watcher;
    machine->seed = seed;
    ferry_sim_scheduler_init(&machine->scheduler);
    machine->address_count = address_count;
    machine->adapters = ferry_sim_allocate(machine, address_count * sizeof(struct ferry_hca *));
}

void ferry_sim_process_init(struct ferry_sim_process *process, struct ferry_sim_machine *machine,
                            uint32_t number, const char *name)
{
    memset(process, 0, sizeof(*process));
    process->machine = machine;
    process->number = number;
    process->mark = (uint64_t)number << 8;
    ferry_string_copy(process->name, sizeof(process->name), name);
    ferry_sim_entity_init(&process->calls, process, FERRY_SIM_PART_PROCESSOR);
}

void ferry_sim_entity_init(struct ferry_sim_entity *entity, struct ferry_sim_process *process,
                           enum ferry_sim_part part)
{
    const uint64_t kind = UINT64_C(0x73696d) << 32 | process->number;

    entity->random = ferry_random_stream(process->machine->seed, kind, process->entities++);
    entity->phase_ns = (uint32_t)ferry_random_next(&entity->random);
    entity->starved = process->starved & part;
    entity->hostile = process->hostile & part;
    entity->plain = ferry_sim_odds_plain(&process->machine->odds) && !entity->starved &&
                    !entity->hostile && !process->machine->watcher.decide;
}

void *ferry_sim_allocate(struct ferry_sim_machine *machine, size_t size)
{
    void *memory = ferry_arena_take(machine->arena, size, FERRY_ALLOCATE_STATE);

    if (!memory)
        machine->watcher.exhausted(machine);
    return memory;
}

void ferry_sim_free(struct ferry_sim_machine *machine, void *memory, size_t size)
{
    if (memory)
        ferry_arena_give(machine->arena, memory, size, FERRY_ALLOCATE_STATE);
}

void *ferry_sim_grow(struct ferry_sim_machine *machine, void *items, size_t item_size,
                     uint32_t count, uint32_t *capacity)
{
    const uint32_t before = *capacity;
    void *grown;

    if (count < before)
        return items;
    *capacity = count < 4 ? 8 : 2 * count;
    grown = ferry_sim_allocate(machine, *capacity * item_size);
    if (items) {
        memcpy(grown, items, before * item_size);
        ferry_arena_give(machine->arena, items, before * item_size, FERRY_ALLOCATE_STATE);
    }
    return grown;
}

uint64_t ferry_sim_digest(struct ferry_sim_machine *machine)
{
    if (machine->history_count) {
        machine->digest = XXH3_64bits_withSeed(
            machine->history, machine->history_count * sizeof(uint64_t), machine->digest);
        machine->history_count = 0;
    }
    return machine->digest;
}

void ferry_sim_decide(struct ferry_sim_entity *entity, const struct ferry_sim_subject *subject,
                      uint64_t due_ns, struct ferry_sim_decision *decision)
{
    struct ferry_sim_machine *machine = subject->process->machine;

    ferry_sim_decision_draw(&machine->odds, entity, subject->action, due_ns,
                            subject->copy ? subject->copy->length : 0, decision);
    if (machine->watcher.decide)
        machine->watcher.decide(machine, subject, decision);
}

const struct ferry_sim_decision *ferry_sim_gate_pass(struct ferry_sim_gate *gate,
                                                     struct ferry_sim_entity *entity,
                                                     const struct ferry_sim_subject *subject,
                                                     struct ferry_sim_process *caller)
{
    if (!gate->held)
        ferry_sim_decide(entity, subject, ferry_sim_now(caller->machine), &gate->decision);
    gate->held = gate->decision.refused != 0;
    if (!gate->held)
        return &gate->decision;
    gate->decision.refused--;
    caller->refusals++;
    return NULL;
}

bool ferry_sim_call_fails(struct ferry_sim_process *process, enum ferry_sim_action action)
{
    const struct ferry_sim_subject subject = {action, process, NULL, 0};
    struct ferry_sim_decision decision;

    ferry_sim_decide(&process->calls, &subject, 0, &decision);
    if (action == FERRY_SIM_DO_QP) {
        const uint64_t now_ns = ferry_sim_now(process->machine);

        if (decision.failed > 1)
            process->short_of_qps_until_ns = now_ns + decision.failed;
        decision.failed |= now_ns < process->short_of_qps_until_ns;
    }
    if (decision.failed) {
        const struct ferry_sim_incident_report report = {FERRY_SIM_CALL_FAILED, process, NULL, 0,
                                                         ferry_sim_action_word(action)};

        ferry_sim_incident(&report);
    }
    return decision.failed;
}

void ferry_sim_wire_init(struct ferry_sim_wire *wire, uint64_t bandwidth)
{
    wire->free_ns = 0;
    wire->cost = bandwidth ? ferry_min64((UINT64_C(1000000000) << 16) / bandwidth, UINT32_MAX) : 0;
}

int ferry_sim_misuse(struct ferry_sim_process *process, const char *rule, const char *format, ...)
{
    char message[512];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    process->machine->watcher.misuse(process->machine, process, rule, message);
    return -EINVAL;
}

bool ferry_sim_incident(const struct ferry_sim_incident_report *report)
{
    struct ferry_sim_machine *machine = report->process->machine;

    ferry_sim_note(machine, report->process, FERRY_SIM_NOTED_INCIDENT, report->incident);
    return !machine->watcher.incident || machine->watcher.incident(machine, report);
}

const char *ferry_sim_action_word(enum ferry_sim_action action)
{
    static const char *const words[] = {
#define X(name, word) word,
        FERRY_SIM_ACTIONS(X)
#undef X
    };

    return words[action];
}
