/* What the marks of core/api/counters.h mean, for those who read a campaign's results. */
#ifndef FERRY_TOOLS_FUZZ_MARKS_H
#define FERRY_TOOLS_FUZZ_MARKS_H

/* "" for a name that is no mark of this build. */
const char *ferry_mark_sentence(const char *name);

#endif
