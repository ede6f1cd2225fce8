/* Keeps descriptors from child processes. A child that holds a socket of a process that has died
 * hides the death from the peer.
 *
 * A private descriptor is closed by exec, and in the child of a fork. Any thread may call these. */
#ifndef FERRY_OS_DESCRIPTORS_H
#define FERRY_OS_DESCRIPTORS_H

/* Returns 0 or a negative errno. */
int ferry_descriptor_make_private(int descriptor);
/* The same for a device, whose mappings would hold it open: the child unmaps them too. */
int ferry_device_make_private(int descriptor);
/* The same for a library's descriptor, which the child closes with `closer`. */
int ferry_descriptor_make_private_with(int descriptor, int (*closer)(int descriptor));
/* Comes before closing it. That may be left out for a socket, which is told by its inode from a
 * later holder of the number. A negative number is ignored. */
void ferry_descriptor_forget(int descriptor);

/* Between these, a fork in another thread waits, so it cannot copy a descriptor that is about to
 * be made private. They nest. */
void ferry_forks_hold(void);
void ferry_forks_release(void);

/* After loading a library that has fork handlers: makes a child close descriptors after they have
 * run, and lets the library be called while forks are held. Not while they are held. */
void ferry_forks_wrap_handlers(void);
/* Grows in each child of a process that has made a descriptor private. */
extern unsigned ferry_fork_generation;

#endif
