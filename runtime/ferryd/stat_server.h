/* Answers `ferry stat`: a reader sends one byte, an enum ferry_state_extent, and gets the state and
 * then the end of the stream. It never waits. Only the owner and root are answered. */
#ifndef FERRY_RUNTIME_FERRYD_STAT_SERVER_H
#define FERRY_RUNTIME_FERRYD_STAT_SERVER_H

#include "runtime/ferryd/places.h"
#include "runtime/ferryd/state.h"

enum {
    FERRY_STAT_READERS_MAX = 8
}; /* One more takes the place of another. */

struct ferry_stat_reader {
    struct ferry_state_sink sink;
    int socket; /* -1 if the place is free. */
    bool answered;
    struct ferry_text answer;
    size_t sent;
};

struct ferry_stat_server {
    struct ferry_place place;
    int listener; /* -1 if it is not open. */
    int events;
    struct ferry_stat_reader readers[FERRY_STAT_READERS_MAX];
    uint32_t next_reader;
};

/* Its sockets join the epoll set `events`, edge-triggered. Replaces a socket that a crash left. */
int ferry_stat_server_open(struct ferry_stat_server *server, const struct ferry_place *place,
                           int events, struct ferry_error *error);
/* Call after each event. Both may be called on a server that failed to open. */
void ferry_stat_server_serve(struct ferry_stat_server *server,
                             const struct ferry_state_source *source);
void ferry_stat_server_close(struct ferry_stat_server *server);

#endif
