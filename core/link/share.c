#include "core/link/share.h"

#include "util/assert.h"

enum {
    WINDOW_FRACTION = 64, /* A window takes at most this fraction of the room that is left. */
    MODEST_FRACTION = 16, /* A job with less than this fraction of all receives is modest. */
};

bool ferry_share_open(struct ferry_share *share, struct ferry_transport *transport, uint64_t key)
{
    FERRY_ASSERT(!ferry_share_find(transport, key));
    if (transport->fabric->ops->domain_create(transport->fabric, &share->domain))
        return false;
    share->transport = transport;
    ferry_list_init(&share->links);
    ferry_list_init(&share->ready_links);
    ferry_list_init(&share->budget_line);
    ferry_list_init(&share->senders);
    ferry_list_append(&transport->shares, &share->node);
    ferry_hash_add(&transport->shares_by_key, transport->allocator, &share->key_node, key);
    transport->share_count++;
    return true;
}

void ferry_share_close(struct ferry_share *share)
{
    struct ferry_transport *transport = share->transport;

    FERRY_ASSERT(ferry_list_empty(&share->links) && ferry_list_empty(&share->senders));
    FERRY_ASSERT(!share->work_requests && !share->receives && !share->packets);
    transport->fabric->ops->domain_destroy(transport->fabric, share->domain);
    ferry_hash_remove(&transport->shares_by_key, &share->key_node);
    ferry_list_remove(&share->node);
    ferry_list_remove(&share->ready_node);
    ferry_list_remove(&share->sending_node);
    transport->share_count--;
}

struct ferry_share *ferry_share_find(const struct ferry_transport *transport, uint64_t key)
{
    struct ferry_hash_node *node = ferry_hash_find(&transport->shares_by_key, key, NULL);

    return node ? FERRY_CONTAINER(node, struct ferry_share, key_node) : NULL;
}

/* A reservation lasts as long as its link, so early links must leave room for late ones: the second
 * half of the queue is kept for windows of 1, and for the first links of other jobs. So is the rest
 * of a job's own part, beyond which it may be refused. */
uint32_t ferry_share_reserve(struct ferry_share *share, uint32_t wanted)
{
    struct ferry_transport *transport = share->transport;
    const uint32_t depth = transport->config->receive_depth;
    const uint32_t left = depth - transport->receives_reserved;
    const uint32_t room =
        share->receives < depth / MODEST_FRACTION ? left : left - ferry_min32(left, depth / 2);
    const uint32_t most = share->receives < depth / 2 / transport->share_count
                              ? room / FERRY_RECEIVES_PER_CREDIT / WINDOW_FRACTION
                              : 1;
    const uint32_t window = ferry_min32(wanted, ferry_max32(1, most));

    if (left < FERRY_RECEIVES_PER_CREDIT ||
        !ferry_share_may_take(share, share->receives, left, depth))
        return 0;
    if (window < wanted)
        FERRY_MARK(transport, window_reduced);
    share->receives += window * FERRY_RECEIVES_PER_CREDIT;
    transport->receives_reserved += window * FERRY_RECEIVES_PER_CREDIT;
    return window;
}

void ferry_share_unreserve(struct ferry_share *share, uint32_t credits)
{
    FERRY_ASSERT(credits * FERRY_RECEIVES_PER_CREDIT <= share->receives);
    share->receives -= credits * FERRY_RECEIVES_PER_CREDIT;
    share->transport->receives_reserved -= credits * FERRY_RECEIVES_PER_CREDIT;
}
