#include "runtime/ferryd/boot.h"

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/process.h"
#include "runtime/adapter_plan.h"
#include "runtime/devices.h"
#include "runtime/ferryd/log.h"
#include "settings/value.h"

enum {
    RETRY_MS = 250
};

struct device_probe {
    const struct ferry_settings *settings;
    int result;
    struct ferry_error error;
};

void ferry_boot_notify(const char *name, const char *value)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ferry_text message = {0};

    if (!path || !path[0] || !ferry_string_copy(address.sun_path, sizeof(address.sun_path), path))
        return;
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    const int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (manager < 0)
        return;
    ferry_text_printf(&message, "%s=%s", name, value);
    if (sendto(manager, message.bytes, message.length, MSG_NOSIGNAL, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path))) < 0)
        ferry_log(FERRY_LOG_WARNING, "cannot tell systemd at %s: %s", path, strerror(errno));
    ferry_text_free(&message);
    close(manager);
}

static int try_adapter(const struct ferry_settings *settings,
                       const struct ferry_planned_adapter *adapter, struct ferry_error *error)
{
    const struct ferry_fabric_queues queues = {16, 4, 4};
    struct ferry_fabric_address self;
    struct ferry_fabric *fabric;
    int result = ferry_planned_adapter_open(settings, adapter, &fabric, error);

    if (result < 0)
        return result;
    /* A provider that uses IP binds its address only now. */
    result = fabric->ops->start(fabric, &queues, &self);
    if (result < 0)
        ferry_fail_to_start(error, result, &settings->core, fabric);
    else
        fabric->ops->stop(fabric);
    fabric->ops->close(fabric);
    return result;
}

static int try_devices(const struct ferry_settings *settings, struct ferry_error *error)
{
    struct ferry_scif_machine machine;
    struct ferry_adapter_plan plan;
    int result = ferry_adapter_plan_here(settings, &plan, error);

    for (uint32_t i = 0; result == 0 && i < plan.count; i++) {
        if (plan.adapters[i].required)
            result = try_adapter(settings, &plan.adapters[i], error);
    }
    return result < 0 ? result : ferry_scif_probe(ferry_scif_choice_of(settings), &machine, error);
}

static void run_probe(void *data)
{
    struct device_probe *probe = data;

    probe->result = try_devices(probe->settings, &probe->error);
}

/* In a child, since libfabric and the older libibverbs list devices once in a process. */
static int probe_devices(struct device_probe *probe)
{
    const int result = ferry_process_call(run_probe, probe, sizeof(*probe));

    if (result < 0)
        probe->result = ferry_fail(&probe->error, result, "cannot look for the devices: %s",
                                   result == -EIO ? "that ended in a crash" : strerror(-result));
    return probe->result;
}

int ferry_boot_await_devices(const struct ferry_settings *settings, struct ferry_error *error)
{
    const uint64_t deadline_ns = ferry_clock_ns() + settings->device_timeout_ns;
    const struct ferry_quantity_text timeout =
        ferry_quantity_format(FERRY_QUANTITY_DURATION, settings->device_timeout_ns);
    struct ferry_error logged = {""};
    struct device_probe probe = {.settings = settings};

    if (!settings->device_timeout_ns)
        return 0;
    while (probe_devices(&probe) < 0) {
        *error = probe.error;
        /* A backend that was not built, and a bad setting, stay so. */
        if (probe.result == -ENOSYS || probe.result == -EINVAL)
            return probe.result;
        if (ferry_clock_ns() >= deadline_ns)
            return ferry_fail_within(error, probe.result, "after waiting for %s (device_timeout)",
                                     timeout.text);
        if (strcmp(logged.message, error->message) != 0) {
            logged = *error;
            ferry_log(FERRY_LOG_WARNING, "waiting up to %s for the devices: %s", timeout.text,
                      logged.message);
            ferry_boot_notify("STATUS", logged.message);
        }
        poll(NULL, 0, RETRY_MS);
    }
    return 0;
}
