pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_custom_target(unit_tests) # Those with the label "unit".

# ferry_test(NAME SOURCES file... [USES target...] [LABELS label...])
#
# Builds the cmocka program build/tests/bin/test_NAME and registers it. Exit status 77 is a skip.
function(ferry_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;USES;LABELS")
  add_executable(test_${name} ${test_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${test_USES} PkgConfig::CMOCKA)
  target_compile_definitions(test_${name} PRIVATE FERRY_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(test_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77 LABELS "${test_LABELS}")
  if(unit IN_LIST test_LABELS)
    add_dependencies(unit_tests test_${name})
  endif()
endfunction()
