set(programs $<TARGET_FILE:ferry_program> ${PROJECT_SOURCE_DIR}/scenarios)

add_test(NAME libferry_exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_exports.sh
                                       $<TARGET_FILE:ferry> ${PROJECT_SOURCE_DIR}/include/ferry.h)
set_tests_properties(libferry_exports PROPERTIES LABELS build_independent)

if(NOT TARGET ferry_ofi)
  add_test(NAME ferryd COMMAND sh -c "echo 'ferryd is tested on libfabric, which is missing'; exit 77")
  set_tests_properties(ferryd PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_executable(ferryd_sabotaged sabotage.c)
target_link_libraries(ferryd_sabotaged PRIVATE ferryd_objects)
target_link_options(ferryd_sabotaged PRIVATE -Wl,--wrap=ferry_pool_take,--wrap=ferry_open_fabric)
set_target_properties(ferryd_sabotaged PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(area libferry ferryd_bad_input ferryd_troubles)
  set(daemon ferryd)
  if(area STREQUAL ferryd_troubles)
    set(daemon ferryd_sabotaged)
  endif()
  ferry_test(${area} SOURCES test_${area}.c host.c USES ferry_static ferry_scif)
  target_include_directories(test_${area} PRIVATE ${PROJECT_SOURCE_DIR}/backends/scif_shim)
  target_compile_definitions(test_${area} PRIVATE FERRYD="$<TARGET_FILE:${daemon}>"
                             FERRY="$<TARGET_FILE:ferry_program>")
  add_dependencies(test_${area} ${daemon} ferry_program)
endforeach()

add_test(NAME ferryd COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_ferryd.sh ${programs})
add_test(NAME example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_example.sh ${programs}
                              $<TARGET_FILE:example_hello> $<TARGET_FILE:example_hello_static>)
set_tests_properties(ferryd example PROPERTIES TIMEOUT 120)
