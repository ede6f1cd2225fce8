add_executable(ferryd check.c log.c main.c process.c service.c signals.c stat_server.c state.c)
target_link_libraries(ferryd PRIVATE ferry_cli ferry_faults ferry_runtime ferry_build_id)
