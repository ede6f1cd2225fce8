/* Which ferry this is. */
#ifndef FERRY_OS_BUILD_H
#define FERRY_OS_BUILD_H

/* "0.1.0" */
extern const char ferry_build_version[];
/* The version and a hash of the sources, "0.1.0-3f9a1c07be52". Compiler and flags play no part, so
 * builds with the same id give the same digests. */
extern const char ferry_build_id[];

#endif
