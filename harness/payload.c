#include "harness/payload.h"

#include <string.h>

#include "util/bytes.h"

#define STRIDE UINT64_C(0x9e3779b97f4a7c15)
#define LOW_BITS UINT64_C(0x7f7f7f7f7f7f7f7f)
#define GUARD_WORD (UINT64_C(0x0101010101010101) * FERRY_GUARD_BYTE)

enum {
    WORD = 8,
    VECTOR = 32,
    CACHE_LINE = 64,
    STRETCH = 16 * VECTOR,
    LOOK_AHEAD = 4 * STRETCH,
    BLOCK = 16384, /* Fits the first-level cache. */
};

/* Cards and old compilers have only the plain loops, which also finish what vectors leave. */
#if defined(__x86_64__) && !defined(__k1om__) && !defined(__MIC__) && \
    (__GNUC__ >= 6 || defined(__clang__))
#define HAS_VECTORS 1
#else
#define HAS_VECTORS 0
#endif

/* The eight bytes from any offset on. */
static inline uint64_t word_at(uint64_t key, size_t offset)
{
    const unsigned shift = (unsigned)(offset % WORD) * 8;
    const uint64_t first = key + offset / WORD * STRIDE;

    return (first >> shift | (first + STRIDE) << 1 << (63 - shift)) & LOW_BITS;
}

uint8_t ferry_payload_byte(uint64_t key, size_t offset)
{
    return (uint8_t)word_at(key, offset);
}

static void fill_plainly(uint8_t *bytes, size_t length, uint64_t key, size_t offset)
{
    size_t done = 0;

    for (; done + WORD <= length; done += WORD)
        ferry_store64(bytes + done, word_at(key, offset + done));
    for (uint64_t word = word_at(key, offset + done); done < length; word >>= 8)
        bytes[done++] = (uint8_t)word;
}

static size_t match_plainly(const uint8_t *bytes, size_t length, uint64_t key, size_t offset)
{
    size_t done = 0;

    while (done + WORD <= length && ferry_load64(bytes + done) == word_at(key, offset + done))
        done += WORD;
    for (uint64_t word = word_at(key, offset + done); done < length; word >>= 8, done++) {
        if (bytes[done] != (uint8_t)word)
            break;
    }
    return done;
}

#if HAS_VECTORS
#define VECTORISED __attribute__((target("avx2"), flatten))

typedef uint64_t vector __attribute__((vector_size(VECTOR), aligned(1), may_alias));

/* The whole words of a range, which is at least a vector and two words long. The first and last
 * eight bytes, and the last vector, may overlap their neighbours. */
struct words {
    size_t start;
    size_t last_vector;
    uint64_t first; /* The values at those two places. */
    uint64_t last;
};

static inline bool worth_vectors(size_t length)
{
    return length >= VECTOR + 2 * WORD && __builtin_cpu_supports("avx2");
}

static inline struct words find_words(size_t length, uint64_t key, size_t offset)
{
    struct words words;

    words.start = -offset % WORD;
    words.last_vector = length - (offset + length) % WORD - VECTOR;
    words.first = key + (offset + words.start) / WORD * STRIDE;
    words.last = key + (offset + words.last_vector) / WORD * STRIDE;
    return words;
}

VECTORISED static inline vector spread(uint64_t first)
{
    return (vector){0, STRIDE, 2 * STRIDE, 3 * STRIDE} + first;
}

VECTORISED static inline bool all_zero(vector value)
{
    return !(value[0] | value[1] | value[2] | value[3]);
}

VECTORISED static inline void fill_quickly(uint8_t *bytes, size_t length, uint64_t key,
                                           size_t offset)
{
    const struct words words = find_words(length, key, offset);
    vector *const last = (vector *)(bytes + words.last_vector);
    vector next = spread(words.first);

    for (vector *place = (vector *)(bytes + words.start); place < last; place++) {
        *place = next & LOW_BITS;
        next += 4 * STRIDE;
    }
    *last = spread(words.last) & LOW_BITS;
    if (words.start)
        ferry_store64(bytes, word_at(key, offset));
    ferry_store64(bytes + length - WORD, word_at(key, offset + length - WORD));
}

VECTORISED static inline bool all_match(const uint8_t *bytes, size_t length, uint64_t key,
                                        size_t offset)
{
    const struct words words = find_words(length, key, offset);
    const vector *const last = (const vector *)(bytes + words.last_vector);
    vector wrong = *last ^ (spread(words.last) & LOW_BITS);
    vector next = spread(words.first);

    for (const vector *place = (const vector *)(bytes + words.start); place < last; place++) {
        wrong |= *place ^ (next & LOW_BITS);
        next += 4 * STRIDE;
    }
    return all_zero(wrong) && (!words.start || ferry_load64(bytes) == word_at(key, offset)) &&
           ferry_load64(bytes + length - WORD) == word_at(key, offset + length - WORD);
}

VECTORISED static bool all_guards(const uint8_t *bytes, size_t length)
{
    const vector *const last = (const vector *)(bytes + length - VECTOR);
    vector wrong = *last ^ GUARD_WORD;

    for (const vector *place = (const vector *)bytes; place < last; place++)
        wrong |= *place ^ GUARD_WORD;
    return all_zero(wrong);
}

VECTORISED static inline bool both_guards(const uint8_t *bytes, size_t length)
{
    const vector *const before = (const vector *)(bytes - FERRY_GUARD_SIZE);
    const vector *const after = (const vector *)(bytes + length);

    return all_zero((before[0] ^ GUARD_WORD) | (before[1] ^ GUARD_WORD) | (after[0] ^ GUARD_WORD) |
                    (after[1] ^ GUARD_WORD));
}

/* Checks and wipes in one pass, a stretch at a time, from a whole word of the payload on. Stops
 * before a stretch that is wrong or incomplete, and returns how far it came. */
VECTORISED static size_t take_stretches(uint8_t *bytes, size_t length, uint64_t key, size_t offset)
{
    const vector guards = {GUARD_WORD, GUARD_WORD, GUARD_WORD, GUARD_WORD};
    vector next = spread(key + offset / WORD * STRIDE);
    size_t done = 0;

    for (; done + STRETCH <= length; done += STRETCH) {
        vector *const places = (vector *)(bytes + done);
        const uint8_t *const ahead = bytes + ferry_min64(done + LOOK_AHEAD, length - STRETCH);
        vector wrong = {0, 0, 0, 0};

        for (size_t i = 0; i < STRETCH; i += CACHE_LINE)
            __builtin_prefetch(ahead + i, 1);
        for (size_t i = 0; i < STRETCH / VECTOR; i++) {
            wrong |= places[i] ^ (next & LOW_BITS);
            next += 4 * STRIDE;
        }
        if (!all_zero(wrong))
            break;
        for (size_t i = 0; i < STRETCH / VECTOR; i++)
            places[i] = guards;
    }
    return done;
}

/* With the offset known to be 0, most of the arithmetic goes. */
VECTORISED static void fill_from_start(uint8_t *bytes, size_t length, uint64_t key)
{
    fill_quickly(bytes, length, key, 0);
}

VECTORISED static bool take_from_start(uint8_t *bytes, size_t length, uint64_t key)
{
    if (!all_match(bytes, length, key, 0) || !both_guards(bytes, length))
        return false;
    memset(bytes, FERRY_GUARD_BYTE, length);
    return true;
}
#endif

void ferry_payload_fill(uint8_t *bytes, size_t length, uint64_t key, size_t offset)
{
#if HAS_VECTORS
    if (worth_vectors(length)) {
        if (offset)
            fill_quickly(bytes, length, key, offset);
        else
            fill_from_start(bytes, length, key);
        return;
    }
#endif
    fill_plainly(bytes, length, key, offset);
}

static inline size_t match_block(const uint8_t *bytes, size_t length, uint64_t key, size_t offset)
{
#if HAS_VECTORS
    if (worth_vectors(length) && all_match(bytes, length, key, offset))
        return length;
#endif
    return match_plainly(bytes, length, key, offset);
}

size_t ferry_payload_match(const uint8_t *bytes, size_t length, uint64_t key, size_t offset)
{
    size_t done = 0;

    while (length - done > BLOCK) {
        const size_t right = match_block(bytes + done, BLOCK, key, offset + done);

        done += right;
        if (right < BLOCK)
            return done;
    }
    return done + match_block(bytes + done, length - done, key, offset + done);
}

size_t ferry_payload_take(uint8_t *bytes, size_t length, uint64_t key, size_t offset)
{
    size_t done = 0;
    size_t right;

#if HAS_VECTORS
    if (offset % WORD == 0 && worth_vectors(length))
        done = take_stretches(bytes, length, key, offset);
#endif
    do {
        right = match_block(bytes + done, ferry_min64(length - done, BLOCK), key, offset + done);
        memset(bytes + done, FERRY_GUARD_BYTE, right);
        done += right;
    } while (right == BLOCK);
    return done;
}

bool ferry_payload_take_quickly(uint8_t *bytes, size_t length, uint64_t key)
{
#if HAS_VECTORS
    return length <= BLOCK && worth_vectors(length) && take_from_start(bytes, length, key);
#else
    (void)bytes;
    (void)length;
    (void)key;
    return false;
#endif
}

size_t ferry_guard_match(const uint8_t *bytes, size_t length)
{
    size_t done = 0;

#if HAS_VECTORS
    while (worth_vectors(length - done) &&
           all_guards(bytes + done, ferry_min64(length - done, BLOCK)))
        done += ferry_min64(length - done, BLOCK);
#endif
    while (done + WORD <= length && ferry_load64(bytes + done) == GUARD_WORD)
        done += WORD;
    while (done < length && bytes[done] == FERRY_GUARD_BYTE)
        done++;
    return done;
}

bool ferry_guards_intact(const uint8_t *bytes, size_t length)
{
#if HAS_VECTORS
    if (worth_vectors(FERRY_GUARD_SIZE))
        return both_guards(bytes, length);
#endif
    return ferry_guard_match(bytes - FERRY_GUARD_SIZE, FERRY_GUARD_SIZE) == FERRY_GUARD_SIZE &&
           ferry_guard_match(bytes + length, FERRY_GUARD_SIZE) == FERRY_GUARD_SIZE;
}
