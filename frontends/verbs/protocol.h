/* What the drop-in libraries and `ferry exec` say to each other.
 *
 * A process has one SOCK_SEQPACKET connection. Each call is one message, answered at once by one
 * message, so `ferry exec` never waits for a process. Both ends are of one build on one machine.
 *
 * An event queue is a socket that holds a byte while the queue is not empty. The process only
 * peeks at it, and fetches the event with a call. */
#ifndef FERRY_FRONTENDS_VERBS_PROTOCOL_H
#define FERRY_FRONTENDS_VERBS_PROTOCOL_H

#include <netinet/in.h>
#include <stdint.h>

#include "sim/device/hca/calls.h"

/* Names a directory that holds the socket, and a sysfs with the adapters. */
#define FERRY_VERBS_DIRECTORY_VARIABLE "FERRY_EXEC_DIRECTORY"
#define FERRY_VERBS_SOCKET "socket"
#define FERRY_VERBS_SYSFS "sys"
/* Rules that this process breaks on purpose, with commas between. */
#define FERRY_VERBS_ALLOW_VARIABLE "FERRY_EXEC_ALLOW"

enum {
    FERRY_VERBS_VERSION = 1,
    FERRY_VERBS_ADAPTERS_MAX = 16,
    FERRY_VERBS_FRAMES = 12,
    FERRY_VERBS_NAME_SIZE = 32,
    FERRY_VERBS_COMPLETIONS_MAX = 256, /* In one answer. */
    FERRY_VERBS_CQS_MAX = 1 << 16,     /* Of one process. */
    FERRY_VERBS_PRIVATE_DATA_MAX = 196,
    /* To read a longer source again at its completion would halve the bandwidth. It is checked only
     * as it leaves, and leaves late. */
    FERRY_VERBS_RECHECK_MAX = 32 << 10,
};

/* After each: what `handle` names, and the members of the message that are used. */
enum ferry_verbs_call {
    FERRY_VERBS_HELLO,          /* number: the version; text: allowed rules. Gives the page. */
    FERRY_VERBS_UNSUPPORTED,    /* text: what, if not the whole call. */
    FERRY_VERBS_UNMAP,          /* range: it is about to be unmapped. */
    FERRY_VERBS_EXIT,           /* The process is calling exit. */
    FERRY_VERBS_UNACKNOWLEDGED, /* number: the events that a destroy would wait for. */

    FERRY_VERBS_OPEN,  /* number: the adapter. Gives the queue of asynchronous events. */
    FERRY_VERBS_CLOSE, /* A context. */
    /* A context; control. A new channel gives its queue, and a new completion queue its place in
     * the page, as `number`. To destroy a region, `number` says whether its pages are gone. */
    FERRY_VERBS_CONTROL,
    FERRY_VERBS_POST_SEND, /* A context; number: the queue; send. Pieces or inline bytes follow. */
    FERRY_VERBS_POST_RECEIVE, /* Likewise; receive. */
    FERRY_VERBS_POLL,         /* Likewise; count, in and out. Completions follow the answer. */

    FERRY_VERBS_CM_CREATE_CHANNEL, /* Gives its queue. */
    FERRY_VERBS_CM_DESTROY_CHANNEL,
    FERRY_VERBS_CM_GET_EVENT, /* A channel. Gives cm, with the cookie of the id or its listener. */
    FERRY_VERBS_CM_CREATE_ID, /* A channel; number: the port space; cm.cookie. */
    /* The rest name an id. */
    FERRY_VERBS_CM_ADOPT,   /* cm.cookie, for an id that a request made. */
    FERRY_VERBS_CM_MIGRATE, /* number: the channel. */
    FERRY_VERBS_CM_BIND,    /* cm.source, in and out, and cm.adapter; number: whether to share. */
    FERRY_VERBS_CM_LISTEN,
    FERRY_VERBS_CM_ECHO,    /* cm, which becomes an event of the id's own. */
    FERRY_VERBS_CM_CONNECT, /* cm, as for the next two. */
    FERRY_VERBS_CM_ACCEPT,
    FERRY_VERBS_CM_REJECT,
    FERRY_VERBS_CM_ESTABLISH,
    FERRY_VERBS_CM_DISCONNECT,
    FERRY_VERBS_CM_DESTROY_ID,
    FERRY_VERBS_CALL_COUNT
};

union ferry_verbs_address {
    struct sockaddr any;
    struct sockaddr_in v4; /* Its port is where that of the next is. */
    struct sockaddr_in6 v6;
};

#define FERRY_VERBS_ANY_ADAPTER UINT32_MAX

/* A message of the connection manager, as its sender sees things. */
struct ferry_verbs_cm {
    uint64_t cookie;
    uint32_t event; /* An enum rdma_cm_event_type. */
    int32_t status;
    uint32_t new_id; /* Of a request. */
    union ferry_verbs_address source;
    union ferry_verbs_address destination;
    uint32_t adapter;
    uint32_t destination_adapter;
    uint32_t qp_number;
    uint32_t psn;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t flow_control;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    uint8_t srq;
    uint8_t private_data_length;
    uint8_t private_data[FERRY_VERBS_PRIVATE_DATA_MAX];
};

struct ferry_verbs_message {
    uint32_t call;
    uint32_t handle; /* In the answer to a call that makes a context, channel or id, the new one. */
    int32_t status;  /* Of an answer: 0 or a positive errno. */
    uint32_t number;
    struct ferry_verbs_stack {
        char name[FERRY_VERBS_NAME_SIZE];    /* Of the function that the program called, */
        uint64_t frames[FERRY_VERBS_FRAMES]; /* and the return addresses, then zeros. */
    } stack;
    union {
        char text[320];
        uint32_t count;
        struct {
            uint64_t address;
            uint64_t length;
        } range;
        struct ferry_hca_call control;
        struct ferry_hca_send send;
        struct ferry_hca_receive receive;
        struct ferry_verbs_cm cm;
    };
};

/* Memory that a process shares with `ferry exec`, so that an empty poll costs no message. */
struct ferry_verbs_page {
    /* A futex. The process sets it before a nap, and any news clears it. */
    uint32_t napping;
    /* Whether each completion queue holds something. Only `ferry exec` writes these. */
    uint8_t pollable[FERRY_VERBS_CQS_MAX];
};

#endif
