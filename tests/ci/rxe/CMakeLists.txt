# Not labelled `rxe`: it starts guests, so ci/test must not run it inside one.
add_test(NAME rxe_script COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_rxe.sh ${PROJECT_SOURCE_DIR}/ci/rxe)
set_tests_properties(rxe_script PROPERTIES
  TIMEOUT 300 SKIP_RETURN_CODE 77 RUN_SERIAL TRUE LABELS "rxe_guest;build_independent")
