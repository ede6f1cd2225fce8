ferry_test(payload SOURCES test_payload.c USES ferry_harness)
ferry_test(plan SOURCES test_plan.c USES ferry_scenario_file)

ferry_test(workload SOURCES test_workload.c USES ferry_sim ferry_scenario_file)
# The linker puts the test between the workload and the client, where it tells lies.
ferry_test(oracle SOURCES test_oracle.c USES ferry_sim ferry_scenario_file)
target_link_options(test_oracle PRIVATE LINKER:--wrap=ferry_client_post,--wrap=ferry_client_poll
                                        LINKER:--wrap=ferry_client_connect,--wrap=ferry_client_message_receive
                                        LINKER:--wrap=ferry_client_message_send,--wrap=ferry_region_state)
