/* What a proxy's process and a rank's have in common. Private to this directory. */
#ifndef FERRY_HARNESS_LAUNCH_PLAYER_H
#define FERRY_HARNESS_LAUNCH_PLAYER_H

#include "harness/launch/briefing.h"
#include "harness/launch/party.h"

struct player {
    const struct ferry_party_setup *setup;
    struct ferry_party party;
    char name[FERRY_NAME_SIZE];
    struct ferry_channel channel;
    struct ferry_settings settings;
    struct ferry_scenario scenario;
    struct ferry_cue cue;
    struct ferry_clash_listener listener;
    struct ferry_fault_layer *layer;
    const struct ferry_core *core; /* While it has one. */
    struct meter *meter;           /* While it measures. */
    bool finishing;                /* It was told to, */
    bool orphaned;                 /* or the conductor is gone. */

    /* May be NULL. The first takes NOTE and GONE, and the second begins the answer to DESCRIBE. */
    int (*take_frame)(struct player *player, struct ferry_frame *frame);
    void (*describe)(struct player *player, struct ferry_text *text);
};

/* `player` is zeroed, but for its callbacks. Waits for the briefing. Close it even on failure. */
int player_open(struct player *player, const struct ferry_party_setup *setup, bool proxy,
                struct ferry_error *error);
/* Says goodbye, or that it failed with `status`. Returns the exit status. */
int player_close(struct player *player, int status, const struct ferry_error *error);

/* Puts the fault layer, and the hooks' layers, over the devices. */
int player_wrap(struct player *player, struct ferry_layer_devices *devices,
                struct ferry_error *error);
void player_unwrap(struct player *player);

/* Takes the frames that have come. Returns whether there were any. */
bool player_listen(struct player *player);
/* Calls the hooks, and sends what has been said. */
void player_turn(struct player *player, uint64_t now_ns, uint64_t *wake_ns);
void player_flush(struct player *player);

void player_say_ready(struct player *player, const struct ferry_layer_devices *devices,
                      uint32_t port);
void player_say_finding(struct player *player, const struct ferry_finding *finding, bool excusable,
                        uint32_t peer, const char *explanation);
/* Sends the core's counters and marks, and forgets the core, which is about to be closed. */
void player_part_with_core(struct player *player);
void player_judge_leftovers(struct player *player, const struct ferry_leftovers *leftovers);

/* meter.c: all that a rank does when its cue says to measure. */
int player_measure(struct player *player, struct ferry_error *error);

#endif
