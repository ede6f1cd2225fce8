/* Holds a real proxy's inputs back, and lets each through when the script says. When the script
 * ends, or a step fails to come, it lets everything through for good.
 *
 * It works by replacing the operation tables of a fabric and a bus, so it goes nearest the devices:
 * a checker above it sees what the core sees. */
#ifndef FERRY_HARNESS_ORDER_GATE_H
#define FERRY_HARNESS_ORDER_GATE_H

#include <stdint.h>

#include "harness/order/script.h"
#include "harness/scenario.h"

struct ferry_gate;

/* The fabric is not yet started; its limits are lowered to those of `device`. The devices need the
 * gate until they are closed, so it lasts as long as its process. Returns 0 or -ENOMEM. */
int ferry_gate_open(struct ferry_script *script, uint32_t host,
                    const struct ferry_device_model *device, struct ferry_fabric *fabric,
                    struct ferry_bus *bus, struct ferry_gate **result);

/* Call before every run of the core. It may lower `*wake_ns`. */
void ferry_gate_turn(struct ferry_gate *gate, const struct ferry_core *core, uint64_t now_ns,
                     uint64_t *wake_ns);

#endif
