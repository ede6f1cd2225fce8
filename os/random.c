#include "os/random.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "os/clock.h"

bool ferry_random_secret(uint64_t *number)
{
    ssize_t length = 0;
    const int descriptor = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

    if (descriptor >= 0) {
        length = TEMP_FAILURE_RETRY(read(descriptor, number, sizeof(*number)));
        close(descriptor);
    }
    return length == (ssize_t)sizeof(*number);
}

uint64_t ferry_random_fresh(void)
{
    uint64_t number = 0;

    if (ferry_random_secret(&number))
        return number;
    return ferry_random_stream(ferry_clock_ns(), (uint64_t)getpid(), 0).state;
}
