/* The rank's side of ferry, as free of I/O as the core: no system call, no clock, no waiting.
 * libferry wraps it with devices and a clock; the simulator runs it as it is.
 *
 * Each call behaves as its namesake in ferry.h, with the same errors, except where a comment says
 * otherwise. Calls queue commands, which ferry_client_push and ferry_client_poll send; only a post
 * may reach the embedded core, and the fabric, at once. A driver loops:
 *
 *     ferry_client_arm(client);
 *     count = ferry_client_poll(client, now, events, capacity);
 *     react: post, check whether the client is ready or a region has settled, ...
 *     ferry_client_push(client, now);
 *     sleep on the bus's and the fabric's descriptors until ferry_client_deadline(client) */
#ifndef FERRY_CORE_CLIENT_CLIENT_H
#define FERRY_CORE_CLIENT_CLIENT_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/core.h"
#include "ferry.h"

struct ferry_client;

/* The config is copied. The client takes `proxy` over, even if it fails to open, and disconnects
 * it in the end. The rest is borrowed until it is closed. */
struct ferry_client_setup {
    enum ferry_role role;
    uint64_t job_key;
    uint64_t label;
    uint64_t secret; /* Random; the secrets of its short keys are drawn from it. */
    /* These three are only for the proxies' logs. The names are copied, and may be NULL. */
    uint32_t process;
    const char *job_name;
    const char *host;
    uint32_t epoch; /* As in ferry_core_setup; also keeps stale keys apart. */
    /* For the embedded core. A rank's own queue_depth and message_depth count in every role; the
     * smaller of its own and its proxy's is in force. */
    const struct ferry_config *config;
    struct ferry_allocator *allocator;
    struct ferry_bus *bus; /* FAR and NEAR. */
    struct ferry_bus_endpoint *proxy;
    struct ferry_fabric *fabric; /* NEAR and HOST: open and not started. */
};

int ferry_client_open(const struct ferry_client_setup *setup, struct ferry_client **opened);
/* -EINPROGRESS until polling has brought the cores' welcome, then 0. For good: -ENOMEM if a core
 * had no room, -EPROTO for another version, -ECONNREFUSED if the proxy takes no new job,
 * -ECONNRESET once it is lost. Registering, connecting and messages return this while it is not 0.
 */
int ferry_client_state(const struct ferry_client *client);
/* Frees everything at once. Peers of connections still open see the link lost, or a disconnect.
 * `leftovers` may be NULL; it counts the caller's regions, connections (as channels) and
 * operations (as work requests), and what the embedded core still held beyond them. */
void ferry_client_close(struct ferry_client *client, struct ferry_leftovers *leftovers);

/* These two need a ready client. */
void ferry_client_query(const struct ferry_client *client, struct ferry_capabilities *capabilities);
void ferry_client_address(const struct ferry_client *client, struct ferry_address *address);
/* The embedded core, for its view; NULL for a far rank. */
const struct ferry_core *ferry_client_core(const struct ferry_client *client);

/* Starts to register. The region is usable, and has a key, once its state is 0. */
int ferry_client_register(struct ferry_client *client, void *address, size_t length,
                          uint32_t access, struct ferry_region **registered);
/* Starts to deregister, whatever the state. */
void ferry_client_deregister(struct ferry_client *client, struct ferry_region *region);
/* -EINPROGRESS while either is under way; 0 if registered; -ENOENT once deregistered, when nobody
 * touches the memory any more; any other error if registering failed. */
int ferry_region_state(const struct ferry_region *region);
/* Frees a region whose state is -ENOENT. A region that failed must be deregistered first. */
void ferry_client_forget(struct ferry_client *client, struct ferry_region *region);

int ferry_client_listen(struct ferry_client *client, uint32_t service);
int ferry_client_unlisten(struct ferry_client *client, uint32_t service);
int ferry_client_connect(struct ferry_client *client, const struct ferry_address *peer,
                         uint32_t service, const void *private_data, size_t private_length,
                         uint64_t id, struct ferry_connection **made);
int ferry_client_accept(struct ferry_client *client, struct ferry_connection *connection,
                        const void *private_data, size_t private_length, uint64_t id);
int ferry_client_reject(struct ferry_client *client, struct ferry_connection *connection,
                        const void *private_data, size_t private_length);
void ferry_client_disconnect(struct ferry_client *client, struct ferry_connection *connection);
/* Disconnects or rejects every connection. */
void ferry_client_disconnect_all(struct ferry_client *client);
/* While set, polling frees no ended connection: for a driver that keeps events for later. */
void ferry_client_keep_ended(struct ferry_client *client, bool keep);
/* Connections that have not yet had their FERRY_EVENT_DISCONNECTED. */
uint32_t ferry_client_connections(const struct ferry_client *client);

int ferry_client_post(struct ferry_client *client, struct ferry_connection *connection,
                      const struct ferry_work *work);
/* True, once, if polling has made room in a queue that turned a post away. Unsignalled operations
 * do that with no event, so a driver that sleeps until one comes has to ask. */
bool ferry_client_take_room(struct ferry_client *client);
/* True if every posted operation, receives and messages aside, has taken effect or failed, and
 * polling has passed its completion. */
bool ferry_client_flushed(const struct ferry_client *client);

int ferry_client_message_send(struct ferry_client *client, const struct ferry_address *peer,
                              uint64_t tag, const struct ferry_buffer *buffers,
                              uint32_t buffer_count, uint64_t id);
int ferry_client_message_receive(struct ferry_client *client, const struct ferry_address *origin,
                                 uint64_t tag, const struct ferry_buffer *buffers,
                                 uint32_t buffer_count, uint64_t id);
void ferry_client_message_cancel(struct ferry_client *client);

/* Sends queued commands, and runs the embedded core if that gave it work. */
void ferry_client_push(struct ferry_client *client, uint64_t now_ns);
/* Pushes, runs the embedded core, and returns how many events it wrote. */
uint32_t ferry_client_poll(struct ferry_client *client, uint64_t now_ns, struct ferry_event *events,
                           uint32_t capacity);
/* Asks the devices to signal their next event. Poll once more before sleeping. */
void ferry_client_arm(struct ferry_client *client);
/* When to poll again if no device signals: 0 for at once, or a time, or FERRY_NEVER. */
uint64_t ferry_client_deadline(const struct ferry_client *client);

#endif
