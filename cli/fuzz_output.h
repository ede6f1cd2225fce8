/* What `ferry fuzz` prints. */
#ifndef FERRY_CLI_FUZZ_OUTPUT_H
#define FERRY_CLI_FUZZ_OUTPUT_H

#include <stdbool.h>

#include "tools/fuzz/campaign.h"

struct ferry_fuzz_output {
    struct ferry_campaign_listener listener;
    const struct ferry_campaign_options *options;
    bool json;
    bool terminal;
    bool begun;
};

void ferry_fuzz_output_init(struct ferry_fuzz_output *output,
                            const struct ferry_campaign_options *options, bool json);
/* Takes the progress line away. */
void ferry_fuzz_output_clear(const struct ferry_fuzz_output *output);
/* Returns 0 or -ENOMEM. */
int ferry_fuzz_output_summary(const struct ferry_fuzz_output *output,
                              const struct ferry_record *record);

/* One case for the campaign, and one for each group of findings. */
int ferry_fuzz_output_junit(const struct ferry_fuzz_output *output,
                            const struct ferry_record *record, const char *path,
                            struct ferry_error *error);

#endif
