/* Keeps fork(2) working: a child gets its own copy of private memory that windows made shared. */
#ifndef SHIM_FORK_H
#define SHIM_FORK_H

/* May be called any number of times. */
void shim_fork_install(void);

#endif
