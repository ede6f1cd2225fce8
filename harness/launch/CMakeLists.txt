ferry_layer(launch
  SOURCES
    run_config.c
    channel.c
    checked_proxy.c
    coordinator.c
    ends.c
    launch.c
    processes.c
    meter.c
    worker.c
    proxy_main.c
    rank_main.c
    socket.c
    injections.c
  USES ferry_bench_rank ferry_faults ferry_runtime)

add_executable(ferry-rank ferry_rank.c)
target_link_libraries(ferry-rank PRIVATE ferry_launch ferry_build_id)
