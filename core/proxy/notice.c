#include "core/proxy/notice.h"

#include "core/link/handshake.h"
#include "core/protocol/names.h"

static struct ferry_notice about(enum ferry_notice_kind kind, const struct ferry_job *job,
                                 const struct ferry_rank *rank)
{
    return (struct ferry_notice){
        .kind = kind,
        .cause = "",
        .job = job ? job->number : UINT32_MAX,
        .job_name = job ? job->name.text : "",
        .rank = rank ? rank->id : 0,
        .label = rank ? rank->label : 0,
        .process = rank ? rank->process : 0,
        .node = rank ? rank->node : 0,
        .peer_host = "",
    };
}

static void add_peer(struct ferry_notice *notice, const struct ferry_link *link)
{
    notice->peer = &link->peer;
    notice->peer_host = link->local ? link->transport->host.text : link->peer_host.text;
    notice->peer_embedded = link->peer_embedded;
}

static void tell(const struct ferry_core *core, const struct ferry_notice *notice)
{
    if (core->observer)
        core->observer->notice(core->observer, notice);
}

/* A rank has one initiator for each of its connections, in every role. */
static bool is_live_connection(const struct ferry_channel *channel)
{
    return channel->initiator && channel->state < FERRY_CHANNEL_CLOSING;
}

void ferry_notice_rank(const struct ferry_rank *rank, enum ferry_notice_kind kind)
{
    const struct ferry_notice notice = about(kind, rank->job, rank);

    tell(rank->core, &notice);
}

void ferry_notice_refusal(const struct ferry_rank *rank, const struct ferry_blob *job_name,
                          enum ferry_status status, enum ferry_resource resource)
{
    const struct ferry_name name = ferry_name_of_blob(job_name);
    struct ferry_notice notice = about(FERRY_NOTICE_RANK_REFUSED, rank->job, rank);

    notice.job_name = name.text;
    notice.status = status;
    notice.resource = resource;
    if (status == FERRY_PROTOCOL)
        notice.cause = "its libferry is of another release";
    else if (status == FERRY_REJECTED)
        notice.cause = "this proxy is draining, and takes no new job";
    else if (status == FERRY_DISCONNECTED)
        notice.cause = "it went while it was attaching";
    tell(rank->core, &notice);
}

void ferry_notice_departure(const struct ferry_rank *rank)
{
    struct ferry_notice notice = about(FERRY_NOTICE_RANK_LEFT, rank->job, rank);

    if (!rank->welcomed)
        return;
    FERRY_LIST_EACH(node, &rank->channels)
        notice.connections +=
            is_live_connection(FERRY_CONTAINER(node, struct ferry_channel, rank_node));
    if (notice.connections || rank->core->shutting_down) {
        notice.kind = FERRY_NOTICE_RANK_LOST;
        notice.status = FERRY_LINK_LOST;
        notice.cause = rank->core->transport.device_lost ? "its adapter was lost"
                       : rank->core->shutting_down       ? "this proxy is stopping"
                                                         : "it went without closing";
    }
    tell(rank->core, &notice);
}

void ferry_notice_failure(const struct ferry_rank *rank, enum ferry_notice_kind kind,
                          const struct ferry_address *peer, enum ferry_status status,
                          enum ferry_resource resource)
{
    const struct ferry_link *link = peer ? ferry_link_find(&rank->job->share, peer) : NULL;
    struct ferry_notice notice = about(kind, rank->job, rank);

    if (link)
        add_peer(&notice, link);
    notice.peer = peer;
    notice.status = status;
    notice.resource = resource;
    notice.initiator = true;
    rank->job->traffic.failures++;
    tell(rank->core, &notice);
}

static const char *link_cause(const struct ferry_link *link)
{
    static const char *const breaks[] = {
        [FERRY_FABRIC_OK] = "its queue pair broke",
        [FERRY_FABRIC_FLUSHED] = "its queue pair broke",
        [FERRY_FABRIC_REMOTE_ACCESS] = "the peer's adapter refused an access",
        [FERRY_FABRIC_UNREACHABLE] = "the fabric gave up on the peer, which is down or cut off",
        [FERRY_FABRIC_NOT_READY] = "the peer had no receive ready within rnr_retries",
        [FERRY_FABRIC_FAILED] = "the adapter failed a work request",
    };

    if (link->transport->device_lost)
        return "the adapter was lost";
    if (link->closed_by_peer)
        return "the peer ended the link";
    if (link->status == FERRY_TIMED_OUT)
        return link->opened ? "the peer did not answer within stall_timeout"
                            : "the peer never answered";
    if (link->status != FERRY_LINK_LOST)
        return "";
    if (link->broke)
        return breaks[link->fabric_status];
    return ferry_job_of(link->share)->ranks ? "the peer began a new link"
                                            : "the job's last rank here was lost";
}

static const char *channel_cause(const struct ferry_channel *channel, const struct ferry_link *link,
                                 enum ferry_status status)
{
    if (!channel->mux)
        return link_cause(link);
    if (channel->rank && !channel->rank->endpoint)
        return "its own rank is gone";
    if (status == FERRY_LINK_LOST && channel->peer_closed)
        return "the peer rank is gone";
    if (status == FERRY_UNREACHABLE)
        return "no such rank listens on that service";
    if (channel->blame && !channel->initiator)
        return "an operation of the peer's was refused here";
    return channel->blame ? "one of its own operations failed" : "";
}

void ferry_notice_channel_end(const struct ferry_channel *channel, const struct ferry_link *link,
                              enum ferry_status status)
{
    /* The rank keeps the deadline of a connect, and at its end closes the channel like any other.
     */
    const bool unanswered =
        status == FERRY_DISCONNECTED && !link->opened && channel->state == FERRY_CHANNEL_CONNECTING;

    if (channel->blame)
        status = (enum ferry_status)channel->blame;
    if (status == FERRY_DISCONNECTED && !unanswered)
        return;

    struct ferry_notice notice = about(FERRY_NOTICE_CHANNEL_FAILED, channel->job, channel->rank);

    add_peer(&notice, link);
    notice.status = unanswered ? FERRY_TIMED_OUT : status;
    notice.resource = (enum ferry_resource)channel->resource;
    notice.cause = unanswered ? "the peer had not answered when the rank gave up; it is down, or "
                                "has another job key or release"
                              : channel_cause(channel, link, status);
    notice.initiator = channel->initiator;
    notice.has_peer_label = channel->peer_id != 0;
    notice.peer_label = channel->peer_label;
    channel->job->traffic.failures++;
    tell(channel->job->core, &notice);
}

void ferry_notice_link_end(const struct ferry_mux *mux)
{
    const struct ferry_link *link = &mux->link;
    struct ferry_notice notice = about(FERRY_NOTICE_LINK_FAILED, mux->job, NULL);

    if (link->status == FERRY_DISCONNECTED)
        return;
    add_peer(&notice, link);
    notice.status = link->status;
    notice.resource = link->resource;
    notice.cause = link_cause(link);
    notice.has_peer_label = link->peer_embedded && link->opened;
    notice.peer_label = link->peer_label;
    FERRY_LIST_EACH(node, &mux->channels)
        notice.connections +=
            is_live_connection(FERRY_CONTAINER(node, struct ferry_channel, mux_node));
    tell(mux->core, &notice);
}

void ferry_notice_wrong_key(const struct ferry_core *core, const struct ferry_datagram *datagram,
                            const struct ferry_rank *addressee)
{
    const bool asks_for_link = datagram->type == FERRY_DATAGRAM_REQUEST;
    struct ferry_notice notice =
        about(FERRY_NOTICE_WRONG_KEY, addressee ? addressee->job : NULL, addressee);

    /* The other types also straggle in after a job's orderly end. */
    if (!asks_for_link && datagram->type != FERRY_DATAGRAM_OFFER)
        return;

    const struct ferry_name host =
        asks_for_link ? ferry_name_of_blob(&datagram->payload) : (struct ferry_name){""};

    notice.peer = &datagram->from;
    notice.peer_host = host.text;
    notice.has_peer_label = asks_for_link;
    notice.peer_label = asks_for_link ? datagram->params.label : 0;
    tell(core, &notice);
}

void ferry_notice_wrong_version(const struct ferry_core *core, const uint8_t *bytes,
                                uint32_t length)
{
    struct ferry_notice notice = about(FERRY_NOTICE_WRONG_VERSION, NULL, NULL);
    struct ferry_address from;

    notice.version = bytes[0];
    if (length >= FERRY_DATAGRAM_HEADER_SIZE) {
        memcpy(from.bytes, bytes + FERRY_DATAGRAM_FROM_AT, sizeof(from.bytes));
        notice.peer = &from;
    }
    tell(core, &notice);
}
