/* A write takes the direct route only with a whole key, and libfabric passes on 8 bytes. So a rank
 * that writes a second time with a near or host rank's short key sends that rank a tagged message,
 * and is sent the whole key. Until then, or if either message fails, its writes are staged. */
#include <string.h>

#include "frontends/provider/objects.h"
#include "util/bytes.h"

enum {
    TAG_QUESTION = 1,
    TAG_ANSWER,
    RECEIVES = 4,
    SLOTS = 32, /* The first are for receives. */
};

struct key_message {
    uint8_t short_key[8];
    uint8_t start[8];
    struct ferry_key key;
};

struct provider_key_exchange {
    struct key_message messages[SLOTS];
    struct ferry_region *region;
    uint32_t busy; /* A bit for each slot. */
};

static struct ferry_buffer buffer_of(struct provider_key_exchange *exchange, uint32_t slot)
{
    return (struct ferry_buffer){&exchange->messages[slot], sizeof(struct key_message),
                                 exchange->region};
}

static void receive(const struct provider_fabric *fabric, uint32_t slot)
{
    const struct ferry_buffer buffer = buffer_of(fabric->key_exchange, slot);

    (void)ferry_message_receive(fabric->context, NULL, FERRY_ANY_TAG, &buffer, 1, slot);
}

bool provider_keys_open(struct provider_fabric *fabric)
{
    if (fabric->key_exchange)
        return true;
    struct provider_key_exchange *exchange = ferry_alloc(sizeof(*exchange));

    if (!exchange || ferry_register(fabric->context, exchange, sizeof(*exchange),
                                    FERRY_ACCESS_LOCAL_WRITE, &exchange->region) < 0) {
        ferry_free(exchange, sizeof(*exchange));
        return false;
    }
    fabric->key_exchange = exchange;
    exchange->busy = (1U << RECEIVES) - 1;
    for (uint32_t slot = 0; slot < RECEIVES; slot++)
        receive(fabric, slot);
    return true;
}

static bool send_message(const struct provider_fabric *fabric, const struct ferry_address *peer,
                         uint64_t tag, const struct key_message *message)
{
    struct provider_key_exchange *exchange = fabric->key_exchange;

    if (exchange->busy == UINT32_MAX)
        return false;
    const uint32_t slot = (uint32_t)__builtin_ctz(~exchange->busy);
    const struct ferry_buffer buffer = buffer_of(exchange, slot);

    exchange->messages[slot] = *message;
    if (ferry_message_send(fabric->context, peer, tag, &buffer, 1, slot) < 0)
        return false;
    exchange->busy |= 1U << slot;
    return true;
}

static struct provider_known_key *find_known(struct provider_endpoint *endpoint, uint64_t short_key)
{
    for (size_t i = 0; i < PROVIDER_KNOWN_KEYS; i++) {
        if (endpoint->known_keys[i].short_key == short_key)
            return &endpoint->known_keys[i];
    }
    return NULL;
}

void provider_keys_aim(struct provider_endpoint *endpoint, uint64_t short_key, uint64_t address,
                       struct provider_operation *operation)
{
    if (endpoint->peer_role == FERRY_ROLE_FAR)
        return;
    struct provider_known_key *known = find_known(endpoint, short_key);
    struct key_message question = {.start = {0}};

    if (!known) {
        endpoint->known_keys[endpoint->next_known_key++ % PROVIDER_KNOWN_KEYS] =
            (struct provider_known_key){.short_key = short_key, .state = PROVIDER_KEY_SEEN};
    } else if (known->state == PROVIDER_KEY_KNOWN) {
        operation->key = known->key;
        operation->work.offset = address - known->start;
    } else if (known->state == PROVIDER_KEY_SEEN && provider_keys_open(endpoint->fabric)) {
        ferry_store64(question.short_key, short_key);
        if (send_message(endpoint->fabric, &endpoint->peer, TAG_QUESTION, &question))
            known->state = PROVIDER_KEY_ASKED;
    }
}

static void answer(const struct provider_fabric *fabric, const struct ferry_address *peer,
                   struct key_message *message)
{
    FERRY_LIST_EACH(node, &fabric->exposed_memory) {
        const struct provider_memory *memory = FERRY_CONTAINER(node, struct provider_memory, node);

        if (memory->fid.key != ferry_load64(message->short_key) ||
            !(memory->access & FERRY_ACCESS_REMOTE_WRITE))
            continue;
        ferry_store64(message->start, memory->start);
        ferry_region_key(memory->region, &message->key);
        (void)send_message(fabric, peer, TAG_ANSWER, message);
    }
}

static void learn(const struct provider_fabric *fabric, const struct ferry_address *peer,
                  const struct key_message *message)
{
    FERRY_LIST_EACH(node, &fabric->endpoints) {
        struct provider_endpoint *endpoint = FERRY_CONTAINER(node, struct provider_endpoint, node);
        struct provider_known_key *known = find_known(endpoint, ferry_load64(message->short_key));

        if (!known || memcmp(&endpoint->peer, peer, sizeof(*peer)) != 0)
            continue;
        known->start = ferry_load64(message->start);
        known->key = message->key;
        known->state = PROVIDER_KEY_KNOWN;
    }
}

void provider_keys_take_event(struct provider_fabric *fabric, const struct ferry_event *event)
{
    const uint32_t slot = (uint32_t)event->id;
    struct key_message *message = &fabric->key_exchange->messages[slot];
    const bool whole = event->status == FERRY_OK && event->length == sizeof(*message);

    if (event->op == FERRY_OP_MESSAGE_SEND) {
        fabric->key_exchange->busy &= ~(1U << slot);
        return;
    }
    if (whole && event->value == TAG_QUESTION)
        answer(fabric, &event->origin, message);
    else if (whole && event->value == TAG_ANSWER)
        learn(fabric, &event->origin, message);
    receive(fabric, slot);
}

void provider_keys_free(struct provider_fabric *fabric)
{
    ferry_free(fabric->key_exchange, sizeof(*fabric->key_exchange));
}
