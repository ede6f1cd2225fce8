#include <dlfcn.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "frontends/provider/objects.h"

static __typeof__(fi_dupinfo) *copy_info;
static __typeof__(fi_freeinfo) *free_info;

/* By name, and not by linking: that gives the newest version of each, whichever libfabric it is. */
bool provider_library_find(uint32_t *version)
{
    void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *scope = library ? library : RTLD_DEFAULT;
    __typeof__(fi_version) *const version_of = (__typeof__(fi_version) *)dlsym(scope, "fi_version");

    copy_info = (__typeof__(fi_dupinfo) *)dlsym(scope, "fi_dupinfo");
    free_info = (__typeof__(fi_freeinfo) *)dlsym(scope, "fi_freeinfo");
    if (library)
        dlclose(library);
    if (!version_of || !copy_info || !free_info)
        return false;
    *version = version_of();
    return true;
}

struct fi_info *provider_info_copy(const struct fi_info *info)
{
    return copy_info(info);
}

void provider_info_free(struct fi_info *info)
{
    if (info)
        free_info(info);
}

ssize_t provider_absent(void)
{
    return -FI_ENOSYS;
}

uint64_t provider_clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * PROVIDER_SECOND + (uint64_t)now.tv_nsec;
}

void provider_say(const struct provider_fabric *fabric, const char *format, ...)
{
    char line[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    fprintf(stderr, "ferry: rank %" PRIu64 ": %s\n", fabric->label, line);
}

int provider_error_of(enum ferry_status status)
{
    switch (status) {
    case FERRY_OK:
        return 0;
    case FERRY_FLUSHED:
    case FERRY_DISCONNECTED:
        return FI_ECANCELED;
    case FERRY_LOCAL_ACCESS:
    case FERRY_REMOTE_ACCESS:
        return FI_EACCES;
    case FERRY_TOO_LONG:
        return FI_ETRUNC;
    case FERRY_TIMED_OUT:
        return FI_ETIMEDOUT;
    case FERRY_REJECTED:
        return FI_ECONNREFUSED;
    case FERRY_UNREACHABLE:
        return FI_EHOSTUNREACH;
    case FERRY_NO_RESOURCES:
        return FI_ENOMEM;
    default:
        return FI_ECONNABORTED;
    }
}

const char *provider_status_text(int status, char *buffer, size_t size)
{
    const char *text = ferry_status_text((enum ferry_status)status);

    if (!buffer || size == 0)
        return text;
    snprintf(buffer, size, "%s", text);
    return buffer;
}
