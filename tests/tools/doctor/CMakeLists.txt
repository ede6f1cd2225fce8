ferry_test(doctor SOURCES test_doctor.c USES ferry_doctor)

set(script ${CMAKE_CURRENT_SOURCE_DIR}/test_command.sh $<TARGET_FILE:ferry>
           ${PROJECT_SOURCE_DIR}/scenarios)
add_test(NAME cli_doctor COMMAND ${script})
set_tests_properties(cli_doctor PROPERTIES TIMEOUT 120)
if(TARGET ferry_verbs)
  ferry_rxe_test(cli_doctor_on_rxe COMMAND ${script} rxe LABELS build_independent)
endif()
