if(NOT TARGET drop_in_ibverbs)
  return()
endif()

# Plain verbs programs, linked with the system's libraries. A sanitizer's malloc would hide a free.
function(verbs_program name)
  add_executable(${name} ${ARGN} pair.c)
  target_link_libraries(${name} PRIVATE ${IBVERBS_LIBRARY} rdmacm)
  target_compile_options(${name} PRIVATE -g -O0 -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()
verbs_program(exec_examples examples.c)
verbs_program(verbs_table verbs_table.c)

set(ferry $<TARGET_FILE:ferry>)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME exec_findings COMMAND ${here}/test_findings.sh ${ferry}
                                    ${PROJECT_SOURCE_DIR}/scenarios $<TARGET_FILE:exec_examples>)
add_test(NAME exec_verbs_table COMMAND ferry exec -- $<TARGET_FILE:verbs_table>)
ferry_rxe_test(verbs_table_on_rxe COMMAND $<TARGET_FILE:verbs_table> --soft-roce
               LABELS build_independent)
add_test(NAME exec_fabric_conformance
         COMMAND ferry exec -- $<TARGET_FILE:test_fabric_conformance> verbs)
add_test(NAME exec_ferry COMMAND ${here}/test_ferry.sh ${ferry} ${PROJECT_SOURCE_DIR}/scenarios
                                 strict smallest.ini)

# A quick selection. ci/exec runs every program on every profile.
add_test(NAME exec_programs COMMAND ${here}/programs.sh ${ferry} strict
         "devinfo|rc-pingpong-e|ud-pingpong|srq-pingpong|rping|udaddy")
add_test(NAME exec_more_programs COMMAND ${here}/programs.sh ${ferry} mlx5
         "write_bw|send_lat-e|ucx-tag_bw|fi_pingpong-msg")
set_tests_properties(exec_more_programs exec_ferry PROPERTIES LABELS build_independent)
set_tests_properties(exec_findings exec_verbs_table exec_fabric_conformance exec_ferry exec_programs
                     exec_more_programs PROPERTIES TIMEOUT 240)
