set(arguments $<TARGET_FILE:ferry> ${PROJECT_SOURCE_DIR}/scenarios)
set(runs ${CMAKE_CURRENT_SOURCE_DIR}/test_runs.sh ${arguments})

add_test(NAME scale_in_simulator COMMAND ${runs} sim)
set_tests_properties(scale_in_simulator PROPERTIES TIMEOUT 240)
add_test(NAME scale_memory COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_memory.sh ${arguments})
set_tests_properties(scale_memory PROPERTIES TIMEOUT 240 SKIP_RETURN_CODE 77)
# Instrumented builds would take too long. ci/cluster runs soft-RoCE.
if(TARGET ferry_ofi AND NOT FERRY_SANITIZE AND NOT FERRY_COVERAGE)
  add_test(NAME scale_on_tcp COMMAND ${runs} tcp)
  # Its 122 processes would starve tests that have deadlines.
  set_tests_properties(scale_on_tcp PROPERTIES TIMEOUT 240 RUN_SERIAL TRUE)
endif()
