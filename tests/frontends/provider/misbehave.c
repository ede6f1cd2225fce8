/* An MPI program whose rank 1 does one awkward thing: misbehave compute SECONDS | abort | kill |
 * loop */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PIECE = 50000, /* Of ints: past the eager limit. */
    RANKS_MAX = 8,
    ABORT_STATUS = 7,
};

static int rank;
static int ranks;
static int out[RANKS_MAX * PIECE];
static int in[RANKS_MAX * PIECE];

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not follow a request between calls. */
static void start_exchange(int round, int count, MPI_Request *request)
{
    for (int i = 0; i < ranks * count; i++)
        out[i] = round + rank + i;
    MPI_Ialltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD, request);
}

static void finish_exchange(int round, int count, MPI_Request *request)
{
    MPI_Wait(request, MPI_STATUS_IGNORE);
    for (int i = 0; i < ranks * count; i++) {
        if (in[i] != round + i / count + rank * count + i % count)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* First before any connection exists, and then with large messages under way. */
static void compute(unsigned seconds)
{
    MPI_Request request;

    if (rank == 1)
        sleep(seconds);
    start_exchange(0, 1, &request);
    finish_exchange(0, 1, &request);
    start_exchange(1, PIECE, &request);
    if (rank == 1)
        sleep(seconds);
    finish_exchange(1, PIECE, &request);
}

static void exchange_until_ended(const char *how)
{
    for (int round = 0;; round = (round + 1) % PIECE) {
        MPI_Request request;

        start_exchange(round, round % 2 ? PIECE : 100, &request);
        if (rank == 1 && round == 3) {
            puts("under way");
            fflush(stdout);
            if (strcmp(how, "abort") == 0)
                MPI_Abort(MPI_COMM_WORLD, ABORT_STATUS);
            if (strcmp(how, "kill") == 0)
                raise(SIGKILL);
        }
        finish_exchange(round, round % 2 ? PIECE : 100, &request);
    }
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 2 || ranks > RANKS_MAX)
        MPI_Abort(MPI_COMM_WORLD, 2);
    if (argc > 2)
        compute((unsigned)strtoul(argv[2], NULL, 10));
    else
        exchange_until_ended(argv[1]);
    return MPI_Finalize();
}
