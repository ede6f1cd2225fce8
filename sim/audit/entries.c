/* A well-formed entry may still be uncalled for: an answer to no request, or one on the wrong ring.
 * A core that consumes it must have ended its channel. */
#include <string.h>

#include "sim/audit/state.h"

static bool opens(uint32_t kind)
{
    return kind == FERRY_ENTRY_CONNECT || kind == FERRY_ENTRY_ACCEPT;
}

static bool asks(uint32_t kind)
{
    return kind == FERRY_ENTRY_READ || kind == FERRY_ENTRY_FETCH_ADD ||
           kind == FERRY_ENTRY_COMPARE_SWAP;
}

static bool answers(uint32_t kind)
{
    return kind == FERRY_ENTRY_ANSWER || kind == FERRY_ENTRY_RESULT;
}

void audit_entry_sent(struct sim_audit *audit, struct audit_rings *rings,
                      const struct audit_entry *entry)
{
    if (opens(entry->kind) || asks(entry->kind) || entry->kind == FERRY_ENTRY_ERROR)
        *AUDIT_PUSH(audit, rings->said) = *entry;
}

struct open_search {
    struct ferry_visitor visitor;
    uint32_t id;
    bool open;
};

static void search_open(struct ferry_visitor *visitor, const struct ferry_channel_view *view)
{
    struct open_search *search = (struct open_search *)visitor;

    search->open |= view->id == search->id && strcmp(view->state, "open") == 0;
}

static bool suits_its_ring(uint32_t side, const struct audit_entry *entry)
{
    if (entry->kind == FERRY_ENTRY_CLOSE)
        return true;
    if (side == FERRY_INITIATING)
        return entry->kind > FERRY_ENTRY_CONNECT;
    return entry->kind <= FERRY_ENTRY_READ || entry->kind == FERRY_ENTRY_CONNECT ||
           (asks(entry->kind) && entry->total == sizeof(uint64_t));
}

static bool is_answer_to(const struct audit_entry *entry, const struct audit_entry *request)
{
    return asks(request->kind) && entry->operation == request->operation &&
           entry->total == request->total &&
           entry->kind ==
               (request->kind == FERRY_ENTRY_READ ? FERRY_ENTRY_ANSWER : FERRY_ENTRY_RESULT);
}

void audit_entry_consumed(const struct sim_audit *audit, const struct audit_rings *rings,
                          uint32_t side, const struct audit_entry *entry)
{
    struct open_search search = {.visitor = {.channel = search_open}};
    bool known = false;

    if (entry->kind == FERRY_ENTRY_SKIP || suits_its_ring(side, entry))
        return;
    for (uint32_t i = rings->said.count; !known && i-- > 0;) {
        const struct audit_entry *said = &rings->said.items[i];

        if (said->channel != entry->channel)
            continue;
        /* After a refusal, all that follows is passed over unread. */
        if (said->kind == FERRY_ENTRY_ERROR || (answers(entry->kind) && is_answer_to(entry, said)))
            return;
        known = opens(said->kind);
        search.id = said->check;
    }
    if (known)
        ferry_core_visit(ferry_sim_actor_core(audit->actor), &search.visitor);
    if (search.open || (!known && side == FERRY_INITIATING))
        audit_find(audit, FERRY_FINDING_MISUSE, "bad entry taken",
                   "consumed a ring entry of kind %u that nothing called for, and kept its channel",
                   entry->kind);
}
