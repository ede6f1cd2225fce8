/* The names of hosts and jobs, which travel only so that people can tell who failed. */
#ifndef FERRY_CORE_PROTOCOL_TEXT_H
#define FERRY_CORE_PROTOCOL_TEXT_H

#include "util/codec.h"

enum {
    FERRY_NAME_MAX = 63 /* As for a label of the DNS. */
};

/* Printable ASCII, whatever was sent: a name cannot forge a line of a log. */
struct ferry_name {
    char text[FERRY_NAME_MAX + 1];
};

static inline struct ferry_name ferry_name_of_blob(const struct ferry_blob *blob)
{
    struct ferry_name name = {""};

    for (uint32_t i = 0; i < blob->length && i < FERRY_NAME_MAX; i++)
        name.text[i] =
            (char)(blob->bytes[i] >= ' ' && blob->bytes[i] <= '~' ? blob->bytes[i] : '?');
    return name;
}

/* Cuts a longer text short. NULL is "". */
static inline struct ferry_blob ferry_blob_of_text(const char *text)
{
    struct ferry_blob blob = {(const uint8_t *)text, 0};

    while (text && blob.length < FERRY_NAME_MAX && text[blob.length])
        blob.length++;
    return blob;
}

static inline struct ferry_name ferry_name_of_text(const char *text)
{
    const struct ferry_blob blob = ferry_blob_of_text(text);

    return ferry_name_of_blob(&blob);
}

#endif
