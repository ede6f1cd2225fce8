/* The list of devices, opening them, and their queries. */
#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frontends/verbs/context.h"

enum {
    /* What ibv_query_gid_type gives. */
    GID_TYPE_SYSFS_IB_OR_ROCE_V1 = 0,
    GID_TYPE_SYSFS_ROCE_V2 = 1,
};

/* Exported by libibverbs, and declared in no installed header. */
FERRY_EXPORT const char *ibv_get_sysfs_path(void);
FERRY_EXPORT int ibv_read_sysfs_file(const char *directory, const char *file, char *buffer,
                                     size_t size);
FERRY_EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
                                    int *type);

static pthread_once_t devices_found = PTHREAD_ONCE_INIT;
static char sysfs[IBV_SYSFS_PATH_MAX / 2] = "/sys";
static struct dropin_device devices[FERRY_VERBS_ADAPTERS_MAX];
static uint32_t device_count;

int ibv_read_sysfs_file(const char *directory, const char *file, char *buffer, size_t size)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", directory, file);
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return -1;
    ssize_t length = read(descriptor, buffer, size);
    close(descriptor);
    if (length > 0 && buffer[length - 1] == '\n')
        length--;
    if (length < 0 || (size_t)length == size)
        return -1;
    buffer[length] = '\0';
    return (int)length;
}

static uint64_t read_guid(const struct ibv_device *device)
{
    char text[32] = "";
    uint64_t guid = 0;

    ibv_read_sysfs_file(device->ibdev_path, "node_guid", text, sizeof(text));
    for (char *rest = text; *rest; rest += *rest != '\0')
        guid = guid << 16 | strtoul(rest, &rest, 16);
    return htobe64(guid);
}

/* From files, so that a process holds no descriptor until it opens a device. */
static void find_devices(void)
{
    const char *directory = getenv(FERRY_VERBS_DIRECTORY_VARIABLE);

    if (!directory)
        return;
    snprintf(sysfs, sizeof(sysfs), "%s/" FERRY_VERBS_SYSFS, directory);
    for (; device_count < FERRY_VERBS_ADAPTERS_MAX; device_count++) {
        struct ibv_device *device = &devices[device_count].base;
        char name[IBV_SYSFS_NAME_MAX];

        snprintf(device->dev_name, sizeof(device->dev_name), "uverbs%u", device_count);
        snprintf(device->dev_path, sizeof(device->dev_path), "%s/class/infiniband_verbs/uverbs%u",
                 sysfs, device_count);
        if (ibv_read_sysfs_file(device->dev_path, "ibdev", name, sizeof(name)) <= 0)
            return;
        memcpy(device->name, name, sizeof(name));
        snprintf(device->ibdev_path, sizeof(device->ibdev_path), "%s/class/infiniband/%s", sysfs,
                 name);
        device->node_type = IBV_NODE_CA;
        device->transport_type = IBV_TRANSPORT_IB;
        devices[device_count].index = device_count;
        devices[device_count].guid = read_guid(device);
    }
}

const char *ibv_get_sysfs_path(void)
{
    pthread_once(&devices_found, find_devices);
    return sysfs;
}

FERRY_EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
    pthread_once(&devices_found, find_devices);

    struct ibv_device **list = calloc(device_count + 1, sizeof(struct ibv_device *));
    for (uint32_t i = 0; list && i < device_count; i++)
        list[i] = &devices[i].base;
    if (count)
        *count = list ? (int)device_count : 0;
    return list;
}

FERRY_EXPORT void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

FERRY_EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

FERRY_EXPORT int ibv_get_device_index(struct ibv_device *device)
{
    return (int)((struct dropin_device *)device)->index;
}

FERRY_EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
    return ((struct dropin_device *)device)->guid;
}

FERRY_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    dropin_enter(__func__);
    return ferry_ibv_query_device(context, attr);
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    if ((input && input->comp_mask) || size < sizeof(attr->orig_attr))
        return ferry_verbs_errno(EINVAL);
    memset(attr, 0, size);

    const int status = ibv_query_device(context, &attr->orig_attr);
    if (size >= sizeof(*attr)) {
        attr->device_cap_flags_ex = attr->orig_attr.device_cap_flags;
        attr->phys_port_cnt_ex = attr->orig_attr.phys_port_cnt;
    }
    return status;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                      size_t size)
{
    struct ibv_port_attr whole = {0};

    dropin_enter("ibv_query_port");

    const int status = ferry_ibv_query_port(context, port, &whole);
    if (status)
        return status;
    memset(attr, 0, size);
    memcpy(attr, &whole, size < sizeof(*attr) ? size : sizeof(*attr));
    return 0;
}

/* Programs that were built before the struct grew. */
FERRY_EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port,
                                struct _compat_ibv_port_attr *attr)
{
    return query_port(context, port, (struct ibv_port_attr *)attr,
                      offsetof(struct ibv_port_attr, port_cap_flags2));
}

FERRY_EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index,
                               union ibv_gid *gid)
{
    dropin_enter(__func__);
    return ferry_ibv_query_gid(context, port, index, gid);
}

FERRY_EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                                   struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_GID, .with.entry.index = index};

    if (flags || size < sizeof(*entry) || port != FERRY_HCA_PORT)
        return ferry_verbs_errno(EINVAL);
    dropin_enter("ibv_query_gid_ex");
    if (ferry_ibv_call(context, &call))
        return errno;
    *entry = (struct ibv_gid_entry){
        .gid_index = index, .port_num = port, .gid_type = call.with.entry.gid_type};
    memcpy(entry->gid.raw, call.with.entry.gid, sizeof(entry->gid.raw));
    return entry->gid.global.interface_id ? 0 : ferry_verbs_errno(ENODATA);
}

int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
    struct ibv_gid_entry entry = {0};
    const int status = _ibv_query_gid_ex(context, port, index, &entry, 0, sizeof(entry));

    if (status && status != ENODATA)
        return -1;
    *type = !status && entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? GID_TYPE_SYSFS_ROCE_V2
                                                              : GID_TYPE_SYSFS_IB_OR_ROCE_V1;
    return 0;
}

FERRY_EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context,
                                          struct ibv_gid_entry *entries, size_t most,
                                          uint32_t flags, size_t size)
{
    struct ibv_port_attr attr;
    struct ibv_gid_entry entry = {0};
    size_t count = 0;

    if (flags || size != sizeof(entry))
        return -EINVAL;
    for (uint8_t port = 1; query_port(context, port, &attr, sizeof(attr)) == 0; port++) {
        for (uint32_t index = 0; index < (uint32_t)attr.gid_tbl_len; index++) {
            if (_ibv_query_gid_ex(context, port, index, &entry, 0, size))
                continue;
            if (count == most)
                return -EINVAL;
            entries[count++] = entry;
        }
    }
    return (ssize_t)count;
}

FERRY_EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    dropin_enter(__func__);
    return ferry_ibv_query_pkey(context, port, index, pkey);
}

FERRY_EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 wanted)
{
    __be16 pkey;

    for (int index = 0; ibv_query_pkey(context, port, index, &pkey) == 0; index++) {
        if (pkey == wanted)
            return index;
    }
    return -1;
}

FERRY_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct dropin_context *context = dropin_context_open(device);

    if (!context)
        return NULL;
    struct verbs_context *verbs = &context->verbs;
    verbs->query_port = query_port;
    verbs->query_device_ex = query_device_ex;
    verbs->context.ops._compat_query_device = ibv_query_device;
    verbs->context.ops._compat_query_port = ibv_query_port;
    dropin_completion_operations(verbs);
    dropin_queue_pair_operations(verbs);
    dropin_unsupported_operations(verbs);
    return &verbs->context;
}

FERRY_EXPORT int ibv_close_device(struct ibv_context *context)
{
    dropin_enter(__func__);
    return dropin_context_close(context);
}
