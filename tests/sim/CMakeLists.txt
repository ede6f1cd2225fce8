ferry_test(sim_conformance SOURCES test_conformance.c USES ferry_sim_rig LABELS unit)
target_compile_definitions(test_sim_conformance PRIVATE HAVE_VERBS=$<TARGET_EXISTS:ferry_verbs>)
foreach(name hca hca_random)
  ferry_test(sim_${name} SOURCES test_${name}.c hca_bench.c USES ferry_sim_rig LABELS unit)
endforeach()
if(TARGET ferry_verbs)
  add_test(NAME sim_verbs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_verbs.sh $<TARGET_FILE:ferry>
    ${PROJECT_BINARY_DIR}/sim/verbs/backend.o ${PROJECT_SOURCE_DIR}/scenarios)
  set_tests_properties(sim_verbs PROPERTIES TIMEOUT 120 LABELS build_independent)
endif()
ferry_test(sim_devices SOURCES test_devices.c USES ferry_sim_rig LABELS unit)
ferry_test(sim_scheduler SOURCES test_scheduler.c USES ferry_sim_device LABELS unit)
ferry_test(overlap SOURCES test_overlap.c USES ferry_harness LABELS unit)

foreach(name checkers heap_checkers replay scenarios)
  ferry_test(sim_${name} SOURCES test_${name}.c runs.c USES ferry_sim ferry_scenario_file LABELS unit)
endforeach()
target_link_options(test_sim_heap_checkers PRIVATE LINKER:--wrap=ferry_core_close)

# The presets put the release build in the directory above.
if(FERRY_SANITIZE OR FERRY_COVERAGE)
  add_test(NAME sim_same_digest COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_same_digest.sh
    $<TARGET_FILE:ferry> ${PROJECT_BINARY_DIR}/../bin/ferry ${PROJECT_SOURCE_DIR}/scenarios)
  set_tests_properties(sim_same_digest PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endif()

# Only an assertion shows its fault, and mutants are built without those, so it is no kept finding.
add_test(NAME sim_flush_before_restart
  COMMAND ferry run ${CMAKE_CURRENT_SOURCE_DIR}/flush-passed-before-a-restart.ini)
