/* One description of a format serves to write it and to read it: each ferry_code_* call moves one
 * little-endian field in the codec's direction. Running past the end, or a failed requirement,
 * marks the codec as failed and moves nothing more. */
#ifndef FERRY_UTIL_CODEC_H
#define FERRY_UTIL_CODEC_H

#include <stdbool.h>
#include <stdint.h>

#include "util/bytes.h"

/* Inlined, so that each direction compiles to plain loads or stores. */
#ifdef __OPTIMIZE__
#define FERRY_CODER static inline __attribute__((always_inline))
#else
#define FERRY_CODER static inline
#endif

struct ferry_codec {
    uint8_t *out;      /* When writing; large enough for the format. */
    const uint8_t *in; /* When reading. */
    uint32_t at;
    uint32_t size;
    bool writing;
    bool failed;
};

FERRY_CODER struct ferry_codec ferry_codec_writer(uint8_t *out)
{
    return (struct ferry_codec){.out = out, .writing = true};
}

FERRY_CODER struct ferry_codec ferry_codec_reader(const uint8_t *in, uint32_t size)
{
    return (struct ferry_codec){.in = in, .size = size};
}

/* Whether all of the input was read, and was sound. */
FERRY_CODER bool ferry_codec_whole(const struct ferry_codec *codec)
{
    return !codec->failed && codec->at == codec->size;
}

FERRY_CODER bool ferry_code_require(struct ferry_codec *codec, bool condition)
{
    if (!codec->writing && !condition)
        codec->failed = true;
    return !codec->failed;
}

FERRY_CODER bool ferry_code_room(struct ferry_codec *codec, uint32_t length)
{
    return ferry_code_require(codec, length <= codec->size - codec->at);
}

#define FERRY_DEFINE_CODER(bits, load, store)                                           \
    FERRY_CODER void ferry_code##bits(struct ferry_codec *codec, uint##bits##_t *field) \
    {                                                                                   \
        if (!ferry_code_room(codec, (bits) / 8))                                        \
            return;                                                                     \
        if (codec->writing)                                                             \
            store(codec->out + codec->at, *field);                                      \
        else                                                                            \
            *field = load(codec->in + codec->at);                                       \
        codec->at += (bits) / 8;                                                        \
    }

#define FERRY_LOAD8(bytes) (*(bytes))
#define FERRY_STORE8(bytes, value) (*(bytes) = (value))

FERRY_DEFINE_CODER(8, FERRY_LOAD8, FERRY_STORE8)
FERRY_DEFINE_CODER(16, ferry_load16, ferry_store16)
FERRY_DEFINE_CODER(32, ferry_load32, ferry_store32)
FERRY_DEFINE_CODER(64, ferry_load64, ferry_store64)

FERRY_CODER void ferry_code_bytes(struct ferry_codec *codec, uint8_t *field, uint32_t length)
{
    if (!ferry_code_room(codec, length))
        return;
    if (codec->writing)
        memcpy(codec->out + codec->at, field, length);
    else
        memcpy(field, codec->in + codec->at, length);
    codec->at += length;
}

/* Bytes of a length that the format states. After reading, `bytes` points into the input. */
struct ferry_blob {
    const uint8_t *bytes;
    uint16_t length;
};

/* A writer that has put the bytes in place already passes `bytes` as NULL. */
FERRY_CODER void ferry_code_blob(struct ferry_codec *codec, struct ferry_blob *blob, uint32_t most)
{
    ferry_code16(codec, &blob->length);
    if (codec->failed || !ferry_code_require(codec, blob->length <= most) ||
        !ferry_code_room(codec, blob->length))
        return;
    if (!codec->writing)
        blob->bytes = codec->in + codec->at;
    else if (blob->bytes)
        memcpy(codec->out + codec->at, blob->bytes, blob->length);
    codec->at += blob->length;
}

#endif
