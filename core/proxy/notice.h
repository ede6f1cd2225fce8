/* Tells the core's observer, if it has one, who came, went, failed or was refused, and why. */
#ifndef FERRY_CORE_PROXY_NOTICE_H
#define FERRY_CORE_PROXY_NOTICE_H

#include "core/proxy/channel.h"

/* RANK_CAME or BAD_COMMAND. */
void ferry_notice_rank(const struct ferry_rank *rank, enum ferry_notice_kind kind);
/* `job_name` is that of its HELLO. */
void ferry_notice_refusal(const struct ferry_rank *rank, const struct ferry_blob *job_name,
                          enum ferry_status status, enum ferry_resource resource);
/* Before its channels are failed. */
void ferry_notice_departure(const struct ferry_rank *rank);
/* A region, connect or message that failed with no link behind it. `peer` may be NULL. */
void ferry_notice_failure(const struct ferry_rank *rank, enum ferry_notice_kind kind,
                          const struct ferry_address *peer, enum ferry_status status,
                          enum ferry_resource resource);

/* These two say nothing of an orderly end. A channel's comes before its state changes. */
void ferry_notice_channel_end(const struct ferry_channel *channel, const struct ferry_link *link,
                              enum ferry_status status);
void ferry_notice_link_end(const struct ferry_mux *mux);

/* These two are for datagrams that are dropped. */
void ferry_notice_wrong_key(const struct ferry_core *core, const struct ferry_datagram *datagram,
                            const struct ferry_rank *addressee);
void ferry_notice_wrong_version(const struct ferry_core *core, const uint8_t *bytes,
                                uint32_t length);

#endif
