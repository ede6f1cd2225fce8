/* What a core tells its driver as it happens: ranks that come and go, every refusal, and whatever
 * ends badly. None of it is on the path of an operation that succeeds. */
#ifndef FERRY_CORE_API_OBSERVER_H
#define FERRY_CORE_API_OBSERVER_H

#include <stdbool.h>
#include <stdint.h>

#include "ferry.h"

enum ferry_notice_kind {
    FERRY_NOTICE_RANK_CAME,
    FERRY_NOTICE_RANK_LEFT,
    FERRY_NOTICE_RANK_LOST,    /* It went, or was dropped, with `connections` still open. */
    FERRY_NOTICE_RANK_REFUSED, /* At its HELLO. */
    FERRY_NOTICE_BAD_COMMAND,  /* The rank is dropped. */
    FERRY_NOTICE_REGION_REFUSED,
    FERRY_NOTICE_CHANNEL_FAILED, /* One direction of a connection. The other may follow. */
    FERRY_NOTICE_MESSAGES_FAILED,
    FERRY_NOTICE_LINK_FAILED,   /* Before the `connections` that end with it. */
    FERRY_NOTICE_WRONG_KEY,     /* At each try of the peer's, as is the next. */
    FERRY_NOTICE_WRONG_VERSION, /* The peer's is `version`. */
    FERRY_NOTICE_KIND_COUNT,
};

/* Valid only during the call. Names are printable ASCII, and "" if nobody gave one. */
struct ferry_notice {
    enum ferry_notice_kind kind;
    enum ferry_status status;
    enum ferry_resource resource; /* With FERRY_NO_RESOURCES. */
    const char *cause;            /* Static words, or "" if the status says it all. */
    uint32_t connections;
    uint32_t version;
    bool initiator; /* Of a channel: this end. */

    uint32_t job; /* As in the view; UINT32_MAX if there is none. */
    const char *job_name;
    uint32_t rank; /* As in the view; 0 if there is none, and then no label, process or node. */
    uint64_t label;
    uint32_t process;
    uint16_t node;

    const struct ferry_address *peer; /* NULL if there is none. */
    const char *peer_host;
    bool peer_embedded;
    bool has_peer_label;
    uint64_t peer_label;
};

/* Embed this in a struct of your own. Its calls come from inside a run, so they may look at a core
 * but not change it. */
struct ferry_observer {
    void (*notice)(struct ferry_observer *observer, const struct ferry_notice *notice);
    /* Whether a rank with that key may attach. If not, it is told FERRY_REJECTED. */
    bool (*admits)(struct ferry_observer *observer, uint64_t job_key);
};

#endif
