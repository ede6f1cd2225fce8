/* A link's work requests, and the budget that they share with those of all links. */
#ifndef FERRY_CORE_LINK_SEND_QUEUE_H
#define FERRY_CORE_LINK_SEND_QUEUE_H

#include "core/link/link.h"

/* Takes one of the budget. Otherwise the link is in line, and is woken at its turn. What is
 * `urgent` goes ahead of the line. */
bool ferry_budget_take(struct ferry_link *link, bool urgent);
void ferry_budget_give(struct ferry_link *link, uint32_t count);
void ferry_budget_begin_turn(struct ferry_link *link);
void ferry_budget_end_turn(struct ferry_link *link);
/* Keepalives alternate with the line, since those of many links could take all of a small budget.
 */
bool ferry_budget_keepalive_turn(struct ferry_transport *transport);

/* Returns NULL if the send queue or the budget is full. The batch must have room. */
struct ferry_wr *ferry_send_queue_add(struct ferry_link *link, enum ferry_wr_opcode opcode,
                                      uint8_t *buffer, uint32_t length,
                                      const struct ferry_memory *memory, bool urgent);
/* Returns 0; -EAGAIN if the device left some, and the link will be woken; or the device's error. */
int ferry_send_queue_post(struct ferry_link *link);
/* The work request with this id has succeeded, and so have all before it. */
void ferry_send_queue_done(struct ferry_link *link, uint64_t id);
/* Gives up the work not yet posted, and its place in line. */
void ferry_send_queue_abandon(struct ferry_link *link);
/* Once the queue pair is gone: forgets the work that never succeeded. */
void ferry_send_queue_reset(struct ferry_link *link);

#endif
