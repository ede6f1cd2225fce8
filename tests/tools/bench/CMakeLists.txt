ferry_test(bench_summary SOURCES test_summary.c USES ferry_bench)

set(command ${CMAKE_CURRENT_SOURCE_DIR}/test_command.sh $<TARGET_FILE:ferry>
            ${PROJECT_SOURCE_DIR}/scenarios)
add_test(NAME bench_sim COMMAND ${command})
set_tests_properties(bench_sim PROPERTIES TIMEOUT 120)
if(TARGET ferry_ofi)
  add_test(NAME bench_tcp COMMAND ${command} --provider tcp)
  set_tests_properties(bench_tcp PROPERTIES TIMEOUT 120 LABELS slow)
endif()
if(TARGET ferry_verbs)
  ferry_rxe_test(bench_verbs COMMAND ${command} --fabric verbs LABELS build_independent)
endif()

add_executable(bench_probe probe.c probe_connections.c probe_copy.c probe_pool.c)
target_link_libraries(bench_probe PRIVATE ferry_settings ferry_core libferry scif)
set_target_properties(bench_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
