ferry_test(validation_report SOURCES test_report.c USES ferry_validation_report)
ferry_test(validation_seat SOURCES test_seat.c USES ferry_validate)

set(arguments $<TARGET_FILE:ferry> ${PROJECT_SOURCE_DIR}/scenarios)
if(TARGET ferry_ofi)
  foreach(name address alone mpirun nodes pairs stall untested)
    add_test(NAME validate_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.sh ${arguments})
    set_tests_properties(validate_${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
  endforeach()
  set_tests_properties(validate_address validate_mpirun validate_nodes validate_pairs
                       PROPERTIES LABELS build_independent)
endif()
if(TARGET ferry_verbs)
  ferry_rxe_test(validate_on_rxe COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_rxe.sh ${arguments}
                 TIMEOUT 600 LABELS build_independent)
endif()
