/* In place of the header that glibc has had since 2.25. */
#ifndef SHIM_SYS_RANDOM_H
#define SHIM_SYS_RANDOM_H

#define GRND_NONBLOCK 1
#define getrandom(buffer, length, flags) syscall(SHIM_SYS_GETRANDOM, buffer, length, flags)

#endif
