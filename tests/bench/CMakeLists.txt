ferry_test(bench_summary SOURCES test_summary.c USES ferry_bench)

set(command ${CMAKE_CURRENT_SOURCE_DIR}/test_command.sh $<TARGET_FILE:ferry_program>
            ${PROJECT_SOURCE_DIR}/scenarios)
add_test(NAME bench_sim COMMAND ${command})
set_tests_properties(bench_sim PROPERTIES TIMEOUT 120)
if(TARGET ferry_ofi)
  add_test(NAME bench_tcp COMMAND ${command} --provider tcp)
  set_tests_properties(bench_tcp PROPERTIES TIMEOUT 120)
endif()
if(TARGET ferry_verbs)
  ferry_rxe_test(bench_verbs COMMAND ${command} --fabric verbs)
endif()
