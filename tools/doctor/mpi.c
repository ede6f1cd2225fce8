/* Whether an MPI job could go through ferry here. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/process.h"
#include "tools/doctor/doctor.h"
#if FERRY_HAS_OFI
#include "backends/ofi/library.h"
#endif

/* For a child: libfabric reads its environment only once. */
static bool rxm_takes_provider(void)
{
#if FERRY_HAS_OFI
    struct fi_info *list = NULL;

    if (ferry_mpi_prepare(FERRY_MPI_ANY, NULL, NULL) < 0 || ferry_ofi_library_start(NULL) < 0 ||
        ferry_ofi_library.getinfo(OFI_API_VERSION, NULL, NULL, 0, NULL, &list) != 0)
        return false;
    for (; list; list = list->next) {
        if (strcmp(list->fabric_attr->prov_name, "ferry;ofi_rxm") == 0)
            return true;
    }
#endif
    return false;
}

void ferry_doctor_probe_mpi(struct ferry_mpi_facts *facts)
{
    struct ferry_mpi mpi;

    *facts = (struct ferry_mpi_facts){.probed = true};
    if (ferry_mpi_identify("mpirun", &mpi, NULL) == 0)
        ferry_string_copy(facts->launcher, sizeof(facts->launcher), mpi.version);
    if (ferry_mpi_find_provider_directory(facts->directory, NULL) < 0) {
        facts->directory[0] = '\0';
        return;
    }
    const pid_t child = ferry_process_start(0, NULL);
    if (child == 0)
        _exit(!rxm_takes_provider());
    facts->loads = child > 0 && ferry_process_wait(child) == 0;
}
