ferry_test(payload SOURCES test_payload.c USES ferry_harness LABELS unit)
ferry_test(plan SOURCES test_plan.c USES ferry_scenario_file LABELS unit)

ferry_test(workload SOURCES test_workload.c USES ferry_sim ferry_scenario_file LABELS unit)
# The linker puts the test between the workload and the client, where it tells lies.
ferry_test(oracle SOURCES test_oracle.c USES ferry_sim ferry_scenario_file LABELS unit)
target_link_options(test_oracle PRIVATE LINKER:--wrap=ferry_client_post,--wrap=ferry_client_poll
                                        LINKER:--wrap=ferry_client_connect,--wrap=ferry_client_message_receive
                                        LINKER:--wrap=ferry_client_message_send,--wrap=ferry_region_state)

add_test(NAME promises COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_promises.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(promises PROPERTIES TIMEOUT 60 LABELS build_independent)
