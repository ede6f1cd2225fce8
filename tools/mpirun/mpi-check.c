/* An MPI program that checks every byte that it receives, and the bytes on either side.
 * `ferry validate --mpi` builds it with the site's mpicc, and it needs nothing of ferry:
 *
 *     mpicc -O2 mpi-check.c -o mpi-check -ldl
 *     ferry mpirun -n 4 ./mpi-check [--through-ferry] [--rounds N] [PART...]
 *
 * The parts are listed at the end; with none it runs all. --through-ferry fails unless every rank
 * has connected through ferry's provider. Wrong bytes abort the job with status 1. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum {
    GUARD = 64,
    GUARD_BYTE = 0xa5,
    KIB = 1024,
    MIB = 1024 * KIB,
    LARGEST = 8 * MIB, /* A default pool. */
};

/* Names the bytes of one message. */
struct message {
    int from;
    int to;
    int number;
};

static int rank;
static int ranks;
static int rounds = 3;
static const char *part = "start";
static long long bytes_checked;

static void fail(int status, const char *what)
{
    fprintf(stderr, "mpi-check: rank %d: %s: %s\n", rank, part, what);
    MPI_Abort(MPI_COMM_WORLD, status);
    exit(status);
}

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 29;
}

static uint64_t seed_of(struct message message)
{
    return mix(mix(mix((uint64_t)message.from + 1) + (uint64_t)message.to) +
               (uint64_t)message.number);
}

static void fill(uint8_t *bytes, int length, struct message message)
{
    const uint64_t seed = seed_of(message);
    int at = 0;

    for (; at + 8 <= length; at += 8) {
        const uint64_t word = mix(seed + (uint64_t)at);

        memcpy(bytes + at, &word, 8);
    }
    const uint64_t last = mix(seed + (uint64_t)at);
    memcpy(bytes + at, &last, (size_t)(length - at));
}

static void *allocate(size_t size)
{
    void *memory = malloc(size + 1);

    if (!memory)
        fail(3, "out of memory");
    return memory;
}

static void check(const uint8_t *bytes, int length, struct message message)
{
    static uint8_t *expected;
    char text[200];
    int first = 0;
    int wrong = 0;

    if (!expected)
        expected = allocate(LARGEST + GUARD);
    fill(expected, length, message);
    bytes_checked += length;
    if (memcmp(bytes, expected, (size_t)length) == 0)
        return;
    for (int at = length - 1; at >= 0; at--) {
        first = bytes[at] != expected[at] ? at : first;
        wrong += bytes[at] != expected[at];
    }
    snprintf(text, sizeof(text), "wrong bytes: %d of the %d from rank %d, the first at offset %d",
             wrong, length, message.from, first);
    fail(1, text);
}

/* A buffer has GUARD bytes of room on either side. */
static void blank(uint8_t *bytes, int length)
{
    memset(bytes - GUARD, GUARD_BYTE, (size_t)length + 2 * (size_t)GUARD);
}

static void check_guards(const uint8_t *bytes, int length)
{
    for (int at = 0; at < GUARD; at++) {
        if (bytes[-1 - at] != GUARD_BYTE || bytes[length + at] != GUARD_BYTE)
            fail(1, "wrong bytes: some beside a buffer were changed");
    }
}

static uint8_t *buffer_new(int length)
{
    return (uint8_t *)allocate((size_t)length + 4 * (size_t)GUARD) + GUARD;
}

static void buffer_free(uint8_t *bytes)
{
    free(bytes - GUARD);
}

static int after(int distance)
{
    return (rank + distance) % ranks;
}

static int before(int distance)
{
    return (rank + ranks - distance % ranks) % ranks;
}

/* Each rank sends to the one `distance` after it. */
static void pass_on(uint8_t *out, uint8_t *in, int length, int distance, int number)
{
    MPI_Status status;
    int count;

    fill(out, length, (struct message){rank, after(distance), number});
    blank(in, length);
    MPI_Sendrecv(out, length, MPI_BYTE, after(distance), 0, in, length + GUARD, MPI_BYTE,
                 before(distance), 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (count != length)
        fail(1, "a message has the wrong length");
    check(in, length, (struct message){before(distance), rank, number});
    check_guards(in, length);
}

/* The limits of inlining, copying, eager sends, segments and pools are all powers of two, with or
 * without a header of 64 bytes. */
static void check_sizes(void)
{
    static const int steps[] = {-65, -64, -63, -1, 0, 1};
    uint8_t *out = buffer_new(LARGEST + 1);
    uint8_t *in = buffer_new(LARGEST + 1);
    int number = 0;

    for (int power = 1; power <= LARGEST; power *= 2) {
        for (int i = power > MIB ? COUNT_OF(steps) - 1 : 0; i < COUNT_OF(steps); i++, number++) {
            if (power + steps[i] >= 0)
                pass_on(out + number * 7 % GUARD, in + number * 13 % GUARD, power + steps[i],
                        1 + number % (ranks - 1), number);
        }
    }
    buffer_free(out);
    buffer_free(in);
}

/* More messages than any queue holds come before their receives, which are posted in reverse. */
static void check_unexpected(void)
{
    enum {
        MESSAGES = 300
    };
    static const int lengths[] = {8, 0, 200, 3000, 16 * KIB, 100, 40000, 65};
    uint8_t *out[MESSAGES];
    uint8_t *in = buffer_new(40000);
    MPI_Request requests[MESSAGES];
    MPI_Status status;

    for (int i = 0; i < MESSAGES; i++) {
        const int length = lengths[i % COUNT_OF(lengths)];

        out[i] = buffer_new(length);
        fill(out[i], length, (struct message){rank, after(1), i});
        MPI_Isend(out[i], length, MPI_BYTE, after(1), i, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Probe(before(1), MESSAGES - 1, MPI_COMM_WORLD, &status);
    for (int i = MESSAGES - 1; i >= 0; i--) {
        const int length = lengths[i % COUNT_OF(lengths)];

        blank(in, length);
        MPI_Recv(in, length, MPI_BYTE, i % 2 ? MPI_ANY_SOURCE : before(1), i, MPI_COMM_WORLD,
                 &status);
        check(in, length, (struct message){before(1), rank, i});
        check_guards(in, length);
    }
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Wait(&requests[i], &status);
        buffer_free(out[i]);
    }
    buffer_free(in);
}

/* New memory at an old address must not be mistaken for what was registered there. */
static void check_remapped(void)
{
    const size_t half = 256 * (size_t)KIB;
    const int protection = PROT_READ | PROT_WRITE;
    uint8_t *memory = mmap(NULL, 2 * half, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (int round = 0; round < 9; round++) {
        /* None of it, all of it, or one page of each buffer. */
        const size_t skipped = round % 3 == 2 ? half / 2 : 0;
        const size_t length = round % 3 == 2 ? 4 * (size_t)KIB : half;

        if (memory == MAP_FAILED)
            fail(3, "out of memory");
        for (size_t at = skipped; round % 3 && at < 2 * half; at += half) {
            if (mmap(memory + at, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                     0) == MAP_FAILED)
                fail(3, "out of memory");
        }
        pass_on(memory, memory + half + GUARD, (int)half - 2 * GUARD, 1, round);
    }
    munmap(memory, 2 * half);
}

static void check_collectives(void)
{
    static const int lengths[] = {1, 1000, 16 * KIB + 1, 300000};
    const int longest = lengths[COUNT_OF(lengths) - 1];
    uint8_t *own = buffer_new(longest);
    uint8_t *all = buffer_new(longest + 20 * KIB * ranks);
    int64_t *sums = allocate((size_t)longest * sizeof(*sums));

    for (int i = 0; i < COUNT_OF(lengths); i++) {
        const int length = lengths[i];
        const int root = i % ranks;
        const int piece = length < 20 * KIB ? length : 20 * KIB;

        blank(own, length);
        if (rank == root)
            fill(own, length, (struct message){root, ranks, i});
        MPI_Bcast(own, length, MPI_BYTE, root, MPI_COMM_WORLD);
        check(own, length, (struct message){root, ranks, i});
        check_guards(own, length);

        fill(own, piece, (struct message){rank, ranks + 1, i});
        blank(all, piece * ranks);
        MPI_Allgather(own, piece, MPI_BYTE, all, piece, MPI_BYTE, MPI_COMM_WORLD);
        for (int from = 0; from < ranks; from++)
            check(all + (size_t)from * (size_t)piece, piece, (struct message){from, ranks + 1, i});
        check_guards(all, piece * ranks);

        for (int at = 0; at < length; at++)
            sums[at] = (int64_t)(rank + 1) * (at + 1);
        MPI_Allreduce(MPI_IN_PLACE, sums, length, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
        for (int at = 0; at < length; at++) {
            if (sums[at] != (int64_t)ranks * (ranks + 1) / 2 * (at + 1))
                fail(1, "wrong bytes: a sum is wrong");
        }
    }
    buffer_free(own);
    buffer_free(all);
    free(sums);
}

/* Lengths that are no multiple of 64 leave padding between a pool's slices. */
static void check_alltoall(void)
{
    static const int lengths[] = {5003, 20011, 1001};
    uint8_t *out = buffer_new(21 * KIB * ranks);
    uint8_t *in = buffer_new(21 * KIB * ranks);

    for (int round = 0; round < rounds; round++) {
        const int length = lengths[round % COUNT_OF(lengths)] + round * 37 % KIB;

        for (int to = 0; to < ranks; to++)
            fill(out + (size_t)to * (size_t)length, length, (struct message){rank, to, round});
        blank(in, length * ranks);
        MPI_Alltoall(out, length, MPI_BYTE, in, length, MPI_BYTE, MPI_COMM_WORLD);
        for (int from = 0; from < ranks; from++)
            check(in + (size_t)from * (size_t)length, length, (struct message){from, rank, round});
        check_guards(in, length * ranks);
    }
    buffer_free(out);
    buffer_free(in);
}

static void put_and_get(MPI_Win window, uint8_t *exposed, uint8_t *own, int length, int number)
{
    const int distance = 1 + number % (ranks - 1);
    const int offset = GUARD + number * 11 % GUARD;
    const struct message sent = {rank, after(distance), number};

    blank(exposed + offset, length);
    fill(own, length, sent);
    MPI_Win_fence(0, window);
    MPI_Put(own, length, MPI_BYTE, sent.to, offset, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check(exposed + offset, length, (struct message){before(distance), rank, number});
    check_guards(exposed + offset, length);
    blank(own, length);
    MPI_Get(own, length, MPI_BYTE, sent.to, offset, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check(own, length, sent);
    check_guards(own, length);
}

/* Only rank 0 has a window that is not empty. Every ticket must be drawn exactly once. */
static void draw_tickets(void)
{
    enum {
        DRAWS = 8
    };
    const int64_t one = 1;
    int64_t counters[2] = {0, 0};
    int64_t total = 0;
    MPI_Win window;

    MPI_Win_create(counters, rank == 0 ? (MPI_Aint)sizeof(counters) : 0, (int)sizeof(*counters),
                   MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int draw = 0; draw < DRAWS; draw++) {
        int64_t ticket = -1;

        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        MPI_Accumulate(&ticket, 1, MPI_INT64_T, 0, 1, 1, MPI_INT64_T, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        total += ticket;
    }
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    MPI_Win_free(&window);
    const int64_t drawn = (int64_t)DRAWS * ranks;
    if (total != drawn * (drawn - 1) / 2 ||
        (rank == 0 && (counters[0] != drawn || counters[1] != total)))
        fail(1, "wrong bytes: an atomic operation was lost or repeated");
}

static void check_one_sided(void)
{
    static const int lengths[] = {1, 8, 64, 65, 129, 257, 4096, 16 * KIB + 1, 256 * KIB + 1, MIB};
    uint8_t *exposed = allocate(MIB + 3 * GUARD);
    uint8_t *own = buffer_new(MIB);
    MPI_Win window;

    MPI_Win_create(exposed, MIB + 3 * GUARD, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int i = 0; i < COUNT_OF(lengths); i++)
        put_and_get(window, exposed, own, lengths[i], i);
    MPI_Win_free(&window);
    free(exposed);
    buffer_free(own);
    draw_tickets();
}

static void insist_on_ferry(void)
{
    void *provider = dlopen("libferry-fi.so", RTLD_NOW | RTLD_NOLOAD);
    const unsigned *connections = provider ? dlsym(provider, "ferry_provider_connections") : NULL;

    part = "end";
    if (!connections || *connections == 0)
        fail(3, "this MPI did not go through ferry; it needs to be built with libfabric (OFI)");
    dlclose(provider);
}

static const struct {
    const char *name;
    void (*run)(void);
} parts[] = {
    {"sizes", check_sizes},       {"unexpected", check_unexpected},
    {"remapped", check_remapped}, {"collectives", check_collectives},
    {"alltoall", check_alltoall}, {"one-sided", check_one_sided},
};

int main(int argc, char **argv)
{
    unsigned chosen = 0;
    int through_ferry = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 1; i < argc; i++) {
        int found = 0;

        while (found < COUNT_OF(parts) && strcmp(argv[i], parts[found].name) != 0)
            found++;
        if (found < COUNT_OF(parts))
            chosen |= 1U << found;
        else if (strcmp(argv[i], "--through-ferry") == 0)
            through_ferry = 1;
        else if (strcmp(argv[i], "--rounds") != 0 || ++i == argc ||
                 (rounds = (int)strtol(argv[i], NULL, 10)) <= 0)
            fail(2, "usage: mpi-check [--through-ferry] [--rounds N] [PART...]");
    }
    if (ranks < 2 || ranks > 65536)
        fail(2, "it takes from 2 to 65536 ranks");
    for (int i = 0; i < COUNT_OF(parts); i++) {
        part = parts[i].name;
        if (!chosen || chosen >> i & 1)
            parts[i].run();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (through_ferry)
        insist_on_ferry();
    MPI_Allreduce(MPI_IN_PLACE, &bytes_checked, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("mpi-check: %d ranks received %lld bytes, all right\n", ranks, bytes_checked);
    return MPI_Finalize();
}
