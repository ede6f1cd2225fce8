/* What the two halves of tagged messages share. */
#include "core/proxy/message_queue.h"

#include "core/protocol/names.h"

void ferry_message_finish(struct ferry_message_queue *message_queue, struct ferry_message *message,
                          enum ferry_status status)
{
    message->done = true;
    message->status = status;
    ferry_list_remove(&message->node);
    ferry_list_append(&message_queue->finished, &message->node);
    ferry_rank_wake(message_queue->rank);
}

void ferry_peer_wake(struct ferry_peer *peer)
{
    struct ferry_share *share = &peer->message_queue->rank->job->share;

    ferry_sender_wake(share, &peer->sender);
    if (peer->idle || !ferry_timer_running(&peer->timer))
        ferry_timer_start(&peer->timer, &share->transport->retry_timers, share->transport->now_ns,
                          peer->timer.expire);
    peer->idle = false;
}

void ferry_peer_address(const struct ferry_peer *peer, struct ferry_datagram *datagram)
{
    const struct ferry_rank *rank = peer->message_queue->rank;

    datagram->job_key = rank->job->share.key_node.key;
    datagram->from = rank->address;
    datagram->to_core = ferry_address_core_id(&peer->address);
    datagram->to_rank = ferry_address_rank(&peer->address);
}

bool ferry_peer_send(struct ferry_peer *peer, struct ferry_datagram *datagram)
{
    ferry_peer_address(peer, datagram);
    return ferry_datagram_send(&ferry_peer_core(peer)->transport, peer->path, datagram);
}
