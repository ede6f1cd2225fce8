/* Intrusive circular lists. A head is a node. A zeroed node is in no list; a head needs init. */
#ifndef FERRY_UTIL_LIST_H
#define FERRY_UTIL_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct ferry_list {
    struct ferry_list *next;
    struct ferry_list *previous;
};

#define FERRY_CONTAINER(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove `node`, but no other. */
#define FERRY_LIST_EACH(node, head)                                                              \
    for (struct ferry_list *node = (head)->next, *node##_after = (node)->next; (node) != (head); \
         (node) = node##_after, node##_after = (node)->next)

static inline void ferry_list_init(struct ferry_list *head)
{
    head->next = head;
    head->previous = head;
}

static inline bool ferry_list_empty(const struct ferry_list *head)
{
    return head->next == head;
}

static inline bool ferry_list_linked(const struct ferry_list *node)
{
    return node->next != NULL;
}

/* Adds `node` at the end, unless it is in a list already. */
static inline void ferry_list_append(struct ferry_list *head, struct ferry_list *node)
{
    if (ferry_list_linked(node))
        return;
    node->next = head;
    node->previous = head->previous;
    head->previous->next = node;
    head->previous = node;
}

/* Takes `node` out of its list, if it is in one. */
static inline void ferry_list_remove(struct ferry_list *node)
{
    if (!ferry_list_linked(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    node->next = NULL;
}

/* Moves `node` to the front, from wherever it is. */
static inline void ferry_list_prepend(struct ferry_list *head, struct ferry_list *node)
{
    ferry_list_remove(node);
    ferry_list_append(head->next, node);
}

/* Removes and returns the first node, or NULL. */
static inline struct ferry_list *ferry_list_pop(struct ferry_list *head)
{
    struct ferry_list *node = head->next;

    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->previous = head;
    node->next = NULL;
    return node;
}

/* Moves every node of `from` to the end of `head`. */
static inline void ferry_list_splice(struct ferry_list *head, struct ferry_list *from)
{
    if (ferry_list_empty(from))
        return;
    from->next->previous = head->previous;
    head->previous->next = from->next;
    from->previous->next = head;
    head->previous = from->previous;
    ferry_list_init(from);
}

#endif
