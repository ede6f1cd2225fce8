/* The ends of an exchange that its source or its messages may bring about. */
#include "harness/workload/state.h"

void workload_exchange_disconnect(struct ferry_workload *workload, struct exchange *exchange)
{
    exchange->may_post = false;
    if (!exchange->disconnected)
        ferry_client_disconnect(workload->client, exchange->connection);
    exchange->disconnected = true;
}

void workload_exchange_close(struct ferry_workload *workload, struct exchange *exchange)
{
    exchange->state = EXCHANGE_CLOSED;
    workload->open_exchanges--;
    workload->stopped_exchanges -= exchange->stopped;
    workload->status.progress++;
    if (exchange->out.stream.has_next || exchange->in.stream.has_next)
        workload_stop_taking_turns(workload, exchange);
    /* Others may have waited for their turn, or for this one to be the last. */
    workload_schedule_peer(workload, exchange->peer);
    workload_schedule_stopped(workload);
}
