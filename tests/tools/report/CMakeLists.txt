# Only a broken core has an overlap to draw. This pool.c takes the place of the library's.
set(mutant ${PROJECT_SOURCE_DIR}/tests/mutants/align-crosses-tail.patch)
add_custom_command(OUTPUT broken_pool.c
  COMMAND patch -s -o broken_pool.c ${PROJECT_SOURCE_DIR}/core/proxy/pool.c ${mutant}
  DEPENDS ${PROJECT_SOURCE_DIR}/core/proxy/pool.c ${mutant} VERBATIM)
get_target_property(sources ferry SOURCES)
get_target_property(libraries ferry LINK_LIBRARIES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/cli/)
add_executable(ferry_broken_pool broken_pool.c ${sources})
target_link_libraries(ferry_broken_pool PRIVATE ${libraries})
set_target_properties(ferry_broken_pool PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(part files browser)
  add_test(NAME report_${part}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_${part}.sh $<TARGET_FILE:ferry>
            ${PROJECT_SOURCE_DIR}/scenarios $<TARGET_FILE:ferry_broken_pool>)
  set_tests_properties(report_${part} PROPERTIES TIMEOUT 180 SKIP_RETURN_CODE 77)
endforeach()
set_tests_properties(report_browser PROPERTIES LABELS build_independent)
