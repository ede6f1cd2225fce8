/* Small services of Linux. Here and throughout the shim, failure is a negative errno. */
#ifndef SHIM_SYSTEM_H
#define SHIM_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHIM_PAGE UINT64_C(4096)
#define SHIM_MILLISECOND UINT64_C(1000000)
#define SHIM_NEVER UINT64_MAX

/* For words that another process or thread writes. */
#define SHIM_LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define SHIM_STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define SHIM_ADD(word, value) __atomic_add_fetch(&(word), value, __ATOMIC_SEQ_CST)

static inline uint64_t shim_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

uint64_t shim_now_ns(void);
void shim_sleep_ns(uint64_t duration_ns);
uint64_t shim_entropy(void);

/* Whether the caller may read, or write, all of the range. */
bool shim_accessible(const void *address, size_t length, bool write);

/* A sparse file in memory whose size nobody can change. Returns its descriptor. */
int shim_memory_file(const char *name, uint64_t size);
/* Opens the file behind `descriptor` anew, so that it has locks of its own. */
int shim_reopen(int descriptor, bool writable);

/* Returns the events that `descriptor` shows, 0 at `deadline_ns`, or -EINTR after a signal. With
 * `restartable`, it goes on waiting if the program's handlers ask for SA_RESTART. */
int shim_wait(int descriptor, short events, uint64_t deadline_ns, bool restartable);
bool shim_hung_up(int socket);

/* One byte with one or two descriptors. Neither call waits; the end of the stream is -ECONNRESET.
 */
int shim_send_descriptors(int socket, const int *descriptors, size_t count);
int shim_receive_descriptors(int socket, int *descriptors, size_t count);

/* A mutex in memory that is shared with forked processes, any of which may die holding it. */
void shim_shared_mutex_init(pthread_mutex_t *mutex);
void shim_shared_mutex_lock(pthread_mutex_t *mutex);
bool shim_shared_mutex_try(pthread_mutex_t *mutex);

#endif
