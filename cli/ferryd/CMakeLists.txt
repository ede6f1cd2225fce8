# The tests link the same objects a second time.
add_library(ferryd_objects OBJECT check.c log.c main.c process.c service.c signals.c stat_server.c
                                  state.c)
target_link_libraries(ferryd_objects PUBLIC ferry_cli ferry_faults ferry_runtime ferry_build_id)

add_executable(ferryd)
target_link_libraries(ferryd PRIVATE ferryd_objects)
