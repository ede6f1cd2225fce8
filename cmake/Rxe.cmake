# ferry_rxe_test(NAME COMMAND program argument... [TIMEOUT seconds] [LABELS label...])
#
# Registers a test that runs under ci/rxe, with the label `rxe`. Name a program of this build as
# $<TARGET_FILE:target>. The build tree is writable there, so coverage data comes back. These tests
# run alone in their build: a guest shares no file locks with the host. If ctest itself runs under
# ci/rxe, they all use that guest.
function(ferry_rxe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "TIMEOUT" "COMMAND;LABELS")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 240)
  endif()
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/ci/rxe --timeout ${test_TIMEOUT}
                                --share ${PROJECT_BINARY_DIR} -- ${test_COMMAND})
  math(EXPR with_boot "${test_TIMEOUT} + 120")
  set_tests_properties(${name} PROPERTIES
    TIMEOUT ${with_boot} SKIP_RETURN_CODE 77 RUN_SERIAL TRUE LABELS "rxe;${test_LABELS}")
endfunction()
