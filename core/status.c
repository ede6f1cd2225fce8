#include "core/command.h"
#include "ferry.h"

const char *ferry_status_text(enum ferry_status status)
{
    static const char *const texts[FERRY_STATUS_COUNT] = {
        [FERRY_OK] = "success",
        [FERRY_FLUSHED] = "flushed",
        [FERRY_LOCAL_ACCESS] = "local access error",
        [FERRY_REMOTE_ACCESS] = "remote access error",
        [FERRY_TOO_LONG] = "receive buffer too small",
        [FERRY_TIMED_OUT] = "timed out",
        [FERRY_LINK_LOST] = "link lost",
        [FERRY_PROXY_LOST] = "proxy lost",
        [FERRY_REJECTED] = "rejected",
        [FERRY_UNREACHABLE] = "unreachable",
        [FERRY_NO_RESOURCES] = "out of resources",
        [FERRY_PROTOCOL] = "protocol error",
        [FERRY_DISCONNECTED] = "disconnected",
    };

    return (uint32_t)status < FERRY_STATUS_COUNT ? texts[status] : "unknown status";
}
