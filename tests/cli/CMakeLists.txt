set(reference ${CMAKE_COMMAND} -DFERRY=$<TARGET_FILE:ferry> -DDOCS=${PROJECT_SOURCE_DIR}/docs)
set(script -P ${PROJECT_SOURCE_DIR}/cmake/Reference.cmake)
add_custom_target(reference COMMAND ${reference} -DUPDATE=ON ${script} VERBATIM)
add_test(NAME reference_pages_are_current COMMAND ${reference} ${script})

foreach(part arguments config run untested)
  add_test(NAME cli_${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_${part}.sh
                                    $<TARGET_FILE:ferry> ${PROJECT_SOURCE_DIR}/scenarios)
  set_tests_properties(cli_${part} PROPERTIES TIMEOUT 120)
endforeach()
