#include "ferry.h"

const char *ferry_status_text(enum ferry_status status)
{
    static const char *const texts[] = {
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

    return (size_t)status < sizeof(texts) / sizeof(texts[0]) ? texts[status] : "unknown status";
}

const char *ferry_resource_text(enum ferry_resource resource)
{
    static const char *const texts[] = {
        [FERRY_RESOURCE_MEMORY] = "memory, of which pool_size takes the most",
        [FERRY_RESOURCE_DEVICE] = "the adapter's queue pairs, keys or locked memory (ulimit -l)",
        [FERRY_RESOURCE_RECEIVES] = "shared receives (receive_depth)",
        [FERRY_RESOURCE_CONNECTIONS] = "a rank's connections or message peers (connection_limit)",
    };

    return (size_t)resource < sizeof(texts) / sizeof(texts[0]) ? texts[resource]
                                                               : "an unknown resource";
}
