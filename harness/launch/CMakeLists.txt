ferry_layer(launch
  SOURCES
    briefing.c
    channel.c
    conductor.c
    ends.c
    launch.c
    members.c
    meter.c
    player.c
    proxy_main.c
    rank_main.c
    socket.c
    strikes.c
  USES ferry_faults ferry_runtime)

add_executable(ferry-rank ferry_rank.c)
target_link_libraries(ferry-rank PRIVATE ferry_launch ferry_build_id)
