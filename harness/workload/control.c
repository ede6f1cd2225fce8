/* Sends control messages. */
#include <string.h>

#include "harness/workload/control_format.h"

static void write_key(uint8_t *bytes, const struct ferry_region *region)
{
    struct ferry_key key;

    ferry_region_key(region, &key);
    memcpy(bytes, &key, sizeof(key));
}

static void write_body(const struct ferry_workload *workload, const struct exchange *exchange,
                       enum control_kind kind, uint8_t *control)
{
    struct ferry_address address;

    if (kind == CONTROL_HELLO) {
        ferry_store64(control + HELLO_OFFSET,
                      (uint64_t)(exchange->in.stream.area - workload->exposed.start));
        ferry_store64(control + HELLO_REGION_SIZE, workload->exposed.size);
        write_key(control + HELLO_KEY, workload->exposed.region);
        write_key(control + HELLO_CLOSED_KEY, workload->own.region);
        ferry_client_address(workload->client, &address);
        memcpy(control + HELLO_ADDRESS, &address, sizeof(address));
    } else if (kind == CONTROL_BORROWED) {
        write_key(control + HEADER_SIZE, exchange->in.stream.extras->borrowed.region);
    } else if (kind == CONTROL_DOWN) {
        ferry_store64(control + DOWN_BALANCE, exchange->out.stream.extras->counter_balance);
        control[DOWN_UNSURE] = exchange->out.counter_unsure;
    }
}

void workload_control(struct ferry_workload *workload, const struct exchange *exchange,
                      enum control_kind kind, uint32_t value)
{
    uint8_t control[FERRY_CONTROL_MAX];

    if (exchange->gone)
        return;
    ferry_store64(control, (uint64_t)value << 32 | (uint64_t)exchange->way << 8 | kind);
    if (kind > CONTROL_LANDED)
        write_body(workload, exchange, kind, control);
    workload->host->send(workload->host, workload->rank, exchange->peer, control, sizes[kind]);
}
