#include <inttypes.h>

#include "sim/device/fabric/objects.h"
#include "util/bytes.h"

int ferry_sim_fabric_check_started(struct sim_fabric *fabric, const char *call)
{
    if (fabric->started)
        return 0;
    return ferry_sim_misuse(fabric->context.process, "fabric not started",
                            "called %s on a fabric that is not started", call);
}

int ferry_sim_fabric_overrun(struct sim_fabric *fabric, uint32_t count)
{
    return ferry_sim_misuse(fabric->context.process, FERRY_HCA_RULE_CQ_OVERRUN,
                            "posted work that could yield %" PRIu64
                            " completions, but its completion queue holds %u",
                            (uint64_t)fabric->promised + count, fabric->queues.completions);
}

int ferry_sim_memory_check(struct sim_fabric *fabric, const struct hca_memory *memory,
                           const struct hca_domain *domain, const uint8_t *buffer, uint32_t length,
                           uint32_t access)
{
    struct ferry_sim_process *process = fabric->context.process;

    if (!memory || memory->context != &fabric->context || memory->domain != domain)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_LOCAL_KEY,
                                "posted a buffer whose memory is not registered in that domain");
    if (!ferry_within((uintptr_t)buffer - memory->address, length, memory->length))
        return ferry_sim_misuse(process, "buffer outside its memory",
                                "posted a buffer of %u bytes that is not within the %" PRIu64
                                " registered",
                                length, memory->length);
    if (access & ~memory->access)
        return ferry_sim_misuse(process, "memory not writable",
                                "posted a buffer to be filled in memory that it may not write");
    return 0;
}
