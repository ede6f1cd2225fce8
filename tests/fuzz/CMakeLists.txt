ferry_test(fuzz_draw SOURCES test_draw.c USES ferry_fuzz)
ferry_test(fuzz_shrink SOURCES test_shrink.c USES ferry_fuzz)
ferry_test(fuzz_campaign SOURCES test_campaign.c USES ferry_fuzz)
add_test(NAME fuzz_command COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_command.sh
                                   $<TARGET_FILE:ferry_program> ${PROJECT_SOURCE_DIR}/scenarios)
set_tests_properties(fuzz_command PROPERTIES TIMEOUT 300)
