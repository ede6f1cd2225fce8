/* Takes in what peers say in their control messages, and the news that a peer is gone. */
#include <errno.h>
#include <string.h>

#include "harness/workload/control_format.h"

static int take_landed(struct ferry_workload *workload, struct exchange *exchange, uint32_t landed)
{
    struct target *in = &exchange->in;

    if (landed < in->stream.landed || landed > in->stream.ready)
        return -EPROTO;
    in->stream.landed = landed;
    workload_target_progress(workload, exchange);
    if (workload->takes_turns)
        workload_schedule_peer(workload, exchange->peer);
    else if (!in->stream.has_next && in->retired == in->stream.drawn)
        workload_schedule(workload, exchange);
    return 0;
}

static int take_hello(struct ferry_workload *workload, struct exchange *exchange,
                      const uint8_t *control)
{
    struct greeting heard = {.region_size = ferry_load64(control + HELLO_REGION_SIZE)};

    memcpy(&heard.key, control + HELLO_KEY, KEY_SIZE);
    memcpy(&heard.closed_key, control + HELLO_CLOSED_KEY, KEY_SIZE);
    memcpy(&heard.address, control + HELLO_ADDRESS, sizeof(heard.address));
    const struct greeting *kept =
        workload_keep_greeting(workload->directory, exchange->peer, &heard);

    if (!kept)
        return -ENOMEM;
    exchange->greeting = kept;
    exchange->out.target_offset = ferry_load64(control + HELLO_OFFSET);
    exchange->peer_greeted = true;
    return 0;
}

static int take_rare_control(struct ferry_workload *workload, struct exchange *exchange,
                             const uint8_t *control)
{
    const uint32_t value = ferry_load32(control + 4);
    struct source *out = &exchange->out;
    struct stream *in = &exchange->in.stream;

    switch (control[0]) {
    case CONTROL_HELLO:
        if (take_hello(workload, exchange, control))
            return -ENOMEM;
        break;
    case CONTROL_BORROWED:
        memcpy(&out->stream.extras->borrowed_key, control + HEADER_SIZE, KEY_SIZE);
        break;
    case CONTROL_BORROWED_USED:
        if (in->extras->borrowed.state == BORROWED_HELD) {
            in->extras->borrowed.state = BORROWED_USED;
            in->extras->borrowed.due_ns = FERRY_NEVER; /* Until a step tells the time. */
        }
        break;
    case CONTROL_FINISHED:
        exchange->peer_finished = true;
        break;
    case CONTROL_DOWN:
        if (value < in->landed || value > in->ready)
            return -EPROTO;
        exchange->peer_down = true;
        exchange->in.posted = value;
        workload->counter_balance += ferry_load64(control + DOWN_BALANCE);
        workload->counter_unsure |= control[DOWN_UNSURE] != 0;
        workload_exchange_restart_if_down(workload, exchange);
        break;
    default:
        out->failed = true;
        break;
    }
    workload_schedule_peer(workload, exchange->peer);
    return 0;
}

int ferry_workload_deliver(struct ferry_workload *workload, uint32_t from, const uint8_t *control,
                           uint32_t length)
{
    if (from >= workload->plan->ranks || length < HEADER_SIZE || control[0] >= sizeof(sizes) ||
        length != sizes[control[0]] || control[1] >= WAY_COUNT)
        return workload->calls ? ferry_calls_deliver(workload->calls, from, control, length)
                               : -EPROTO;
    struct exchange *exchange = workload_exchange(workload, from, control[1]);

    if (!exchange)
        return -EPROTO;
    if (workload->halted || exchange->gone || exchange->state == EXCHANGE_CLOSED)
        return 0;
    if (control[0] == CONTROL_LANDED)
        return take_landed(workload, exchange, ferry_load32(control + 4));
    if (control[0] != CONTROL_READY)
        return take_rare_control(workload, exchange, control);
    exchange->out.stream.ready = ferry_load32(control + 4);
    workload_schedule(workload, exchange);
    return 0;
}

void ferry_workload_abandon(struct ferry_workload *workload, uint32_t peer, bool dead)
{
    if (workload->calls) {
        ferry_calls_abandon(workload->calls, peer, dead);
        return;
    }
    for (struct exchange *exchange = workload_first_exchange(workload, peer); exchange;
         exchange = workload_next_exchange(workload, exchange)) {
        const uint32_t change = (uint32_t)!dead - exchange->stopped;

        if (exchange->state == EXCHANGE_CLOSED)
            continue;
        if (!exchange->peer_down && exchange->way == WAY_MESSAGES)
            exchange->in.posted = exchange->in.stream.ready;
        exchange->gone = true;
        workload->stopped_exchanges += change;
        workload->stranded += change * exchange->out.sends;
        exchange->stopped = !dead;
        workload_stop_taking_turns(workload, exchange);
        workload_exchange_restart_if_down(workload, exchange);
    }
    workload_schedule_peer(workload, peer);
    workload_schedule_stopped(workload);
    /* Exchanges that wait for room for a receive may now never get it. */
    for (uint32_t i = 0; !dead && workload->message_reserved && i < workload->exchange_count; i++) {
        if (workload->exchanges[i].state != EXCHANGE_CLOSED)
            workload_schedule(workload, &workload->exchanges[i]);
    }
    if (!ferry_list_empty(&workload->watch) || workload->refused_count)
        workload->host->wake(workload->host, workload->rank);
}

void ferry_workload_distrust(struct ferry_workload *workload, uint32_t peer)
{
    if (workload->calls) {
        ferry_calls_distrust(workload->calls, peer);
        return;
    }
    workload->distrusts = true;
    for (struct exchange *exchange = workload_first_exchange(workload, peer); exchange;
         exchange = workload_next_exchange(workload, exchange)) {
        exchange->muted = true;
        workload->counter_unsure = true;
    }
    ferry_workload_abandon(workload, peer, false);
}
