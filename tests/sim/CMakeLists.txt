ferry_test(sim_conformance SOURCES test_conformance.c USES ferry_sim_rig)
ferry_test(sim_devices SOURCES test_devices.c USES ferry_sim_rig)
ferry_test(sim_scheduler SOURCES test_scheduler.c USES ferry_sim_device)
ferry_test(overlap SOURCES test_overlap.c USES ferry_harness)

foreach(name checkers heap_checkers replay scenarios)
  ferry_test(sim_${name} SOURCES test_${name}.c runs.c USES ferry_sim ferry_scenario_file)
endforeach()
target_link_options(test_sim_heap_checkers PRIVATE LINKER:--wrap=ferry_core_close)

# The presets put the release build in the directory above.
if(FERRY_SANITIZE OR FERRY_COVERAGE)
  add_test(NAME sim_same_digest COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_same_digest.sh
    $<TARGET_FILE:ferry_program> ${PROJECT_BINARY_DIR}/../bin/ferry ${PROJECT_SOURCE_DIR}/scenarios)
  set_tests_properties(sim_same_digest PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endif()
