/* What a node has for ferry, and what is wrong with it. Nothing is changed or sent. */
#ifndef FERRY_TOOLS_DOCTOR_DOCTOR_H
#define FERRY_TOOLS_DOCTOR_DOCTOR_H

#include <stdbool.h>
#include <stdint.h>

#include "backends/scif/scif_bus.h"
#include "harness/output/json.h"
#include "os/error.h"
#include "os/text.h"
#include "runtime/topology.h"
#include "settings/settings.h"
#include "tools/doctor/fit.h"
#include "tools/mpirun/launch.h"

enum {
    FERRY_PROVIDERS_MAX = 32,
    FERRY_PROBLEMS_MAX = 64,
};

/* An attempt to open a fabric. */
struct ferry_fabric_trial {
    bool tried;
    bool opened;
    char device[FERRY_FACT_SIZE];
    uint32_t mtu;
    struct ferry_error error;
};

enum ferry_severity {
    FERRY_NOTE,    /* Something is absent that nobody asked for, or could be better. */
    FERRY_FAULT,   /* What is there will not work as it is. */
    FERRY_MISSING, /* The settings ask for a backend that cannot be had. */
};

struct ferry_problem {
    enum ferry_severity severity;
    const char *subject; /* A fixed word, for scripts: "adapter", "port", "card" and so on. */
    const char *remedy;
    struct ferry_error cause;
};

struct ferry_mpi_facts {
    bool probed;
    char directory[PATH_MAX]; /* Of libferry-fi.so; empty if this ferry has none. */
    bool loads;               /* This node's libfabric offers it under ofi_rxm. */
    char
        launcher[FERRY_FACT_SIZE]; /* What the mpirun on PATH says it is; empty if there is none. */
};

/* Large: not for the stack. */
struct ferry_node {
    char host[FERRY_FACT_SIZE];
    struct ferry_topology topology;
    const struct ferry_adapter_facts *adapter; /* The one that the settings choose, or NULL. */
    struct ferry_adapter_plan plan;            /* That ferryd would follow. */
    struct ferry_error plan_error;             /* "" unless card_devices is malformed. */
    struct ferry_fit fit;

    struct ferry_fabric_trial ports[FERRY_ADAPTERS_MAX][FERRY_PORTS_MAX]; /* As in `topology`. */
    struct ferry_fabric_trial verbs; /* These two with the settings in force. */
    struct ferry_fabric_trial ofi;
    uint32_t provider_count;
    struct ferry_fabric_trial providers[FERRY_PROVIDERS_MAX];

    struct ferry_mpi_facts mpi; /* Not filled in by ferry_doctor_probe. */

    bool has_scif;
    struct ferry_scif_machine scif;
    struct ferry_error scif_error;

    uint64_t locked_memory_limit; /* UINT64_MAX if there is none. */
    bool privileged;              /* The limit does not bind this user. */

    uint32_t problem_count; /* Further ones are dropped. */
    struct ferry_problem problems[FERRY_PROBLEMS_MAX];
};

/* The adapter that ferryd would give the card; NULL if it is not there. */
static inline const struct ferry_adapter_facts *
ferry_node_adapter_of(const struct ferry_node *node, const struct ferry_card_facts *card)
{
    const uint32_t index = ferry_adapter_of_card(&node->plan, ferry_card_number(card->name));

    return index ? ferry_topology_adapter(&node->topology, node->plan.adapters[index].name)
                 : node->adapter;
}

/* Fills in all but the problems, and the fit only if `job` is not NULL. With `sysfs` NULL it looks
 * at this machine. Otherwise adapters and cards are read from that directory, and no adapter is
 * opened. It starts libfabric, after which forked children cannot use its verbs provider. */
void ferry_doctor_probe(const struct ferry_settings *settings, const char *sysfs,
                        const struct ferry_job_size *job, struct ferry_node *node);

/* Comes before anything starts libfabric in this process. */
void ferry_doctor_probe_mpi(struct ferry_mpi_facts *facts);

/* Works out the problems from the facts alone. Returns the exit status that they call for. */
enum ferry_exit ferry_doctor_diagnose(const struct ferry_settings *settings,
                                      struct ferry_node *node);

void ferry_doctor_text(const struct ferry_node *node, struct ferry_text *text);
/* The caller releases it. */
json_t *ferry_doctor_json(const struct ferry_node *node);

#endif
