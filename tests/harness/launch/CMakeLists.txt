ferry_test(fault_layer SOURCES test_fault_layer.c USES ferry_faults)

set(arguments $<TARGET_FILE:ferry> ${PROJECT_SOURCE_DIR}/scenarios)

if(TARGET ferry_ofi)
  ferry_test(launch SOURCES test_launch.c USES ferry_launch ferry_scenario_file)
  target_compile_definitions(test_launch PRIVATE FERRY_RANK="$<TARGET_FILE:ferry-rank>")
  add_dependencies(test_launch ferry-rank)
  add_test(NAME scenarios_on_tcp COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_scenarios.sh ${arguments}
                                         --fabric ofi --provider tcp)
  add_test(NAME launch_processes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_processes.sh ${arguments})
  add_test(NAME disconnects_on_tcp COMMAND ferry run --fabric ofi --provider tcp --seed 2
                                           ${CMAKE_CURRENT_SOURCE_DIR}/disconnects.ini)
  set_tests_properties(scenarios_on_tcp launch_processes disconnects_on_tcp PROPERTIES TIMEOUT 240)
endif()
if(TARGET ferry_verbs)
  ferry_rxe_test(scenarios_on_rxe COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_scenarios.sh ${arguments}
                                          --fabric verbs TIMEOUT 400 LABELS slow)
endif()
