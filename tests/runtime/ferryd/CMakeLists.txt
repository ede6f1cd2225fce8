set(programs $<TARGET_FILE:ferry> ${PROJECT_SOURCE_DIR}/scenarios)

add_test(NAME libferry_exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_exports.sh
                                       $<TARGET_FILE:libferry> ${PROJECT_SOURCE_DIR}/include/ferry.h)
set_tests_properties(libferry_exports PROPERTIES LABELS build_independent)

ferry_test(ferryd_notices SOURCES test_notices.c USES ferry_daemon)

if(NOT TARGET ferry_ofi)
  add_test(NAME ferryd COMMAND sh -c "echo 'ferryd is tested on libfabric, which is missing'; exit 77")
  set_tests_properties(ferryd PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_executable(ferryd_sabotaged sabotage.c)
target_link_libraries(ferryd_sabotaged PRIVATE ferryd_objects)
target_link_options(ferryd_sabotaged PRIVATE -Wl,--wrap=ferry_pool_take,--wrap=ferry_open_fabric)
set_target_properties(ferryd_sabotaged PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(area libferry libferry_process ferryd_bad_input ferryd_fit ferryd_operating ferryd_troubles kills)
  set(daemon ferryd)
  if(area STREQUAL ferryd_troubles)
    set(daemon ferryd_sabotaged)
  endif()
  ferry_test(${area} SOURCES test_${area}.c host.c USES ferry_static ferry_scif)
  target_include_directories(test_${area} PRIVATE ${PROJECT_SOURCE_DIR}/backends/scif_shim)
  target_compile_definitions(test_${area} PRIVATE FERRYD="$<TARGET_FILE:${daemon}>"
                             FERRY="$<TARGET_FILE:ferry>")
  add_dependencies(test_${area} ${daemon} ferry)
endforeach()
target_link_libraries(test_ferryd_fit PRIVATE ferry_output)
target_link_libraries(test_ferryd_operating PRIVATE ferry_runtime)
set_tests_properties(ferryd_fit PROPERTIES LABELS build_independent)
target_sources(test_kills PRIVATE traffic.c)
target_link_libraries(test_kills PRIVATE ferry_ofi)

target_link_options(test_libferry_process PRIVATE LINKER:--wrap=uname)
if(TARGET ferry_verbs)
  ferry_rxe_test(libferry_read_only_on_verbs LABELS build_independent
                 COMMAND $<TARGET_FILE:test_libferry_process> verbs)
  ferry_rxe_test(ferryd_fit_on_verbs LABELS build_independent
                 COMMAND $<TARGET_FILE:test_ferryd_fit> verbs)
endif()

add_test(NAME ferryd COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_ferryd.sh ${programs})
add_test(NAME example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_example.sh ${programs}
                              $<TARGET_FILE:example_hello> $<TARGET_FILE:example_hello_static>)
add_test(NAME ferryd_start COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_start.sh ${programs}
                                   $<TARGET_FILE:example_hello>)
set_tests_properties(ferryd example ferryd_start PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
target_link_libraries(test_ferryd_bad_input PRIVATE ferry_ofi)
