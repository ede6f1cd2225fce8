if(NOT TARGET ferry-fi OR NOT TARGET ferry_ofi)
  return()
endif()

foreach(area rank_memory provider)
  ferry_test(${area} SOURCES test_${area}.c ../../runtime/ferryd/host.c USES ferry_static ferry_scif)
  target_compile_definitions(test_${area} PRIVATE FERRYD="$<TARGET_FILE:ferryd>"
    FERRY="$<TARGET_FILE:ferry>" PROVIDER_PATH="$<TARGET_FILE_DIR:ferry-fi>")
  add_dependencies(test_${area} ferryd ferry ferry-fi)
endforeach()
target_include_directories(test_provider SYSTEM PRIVATE ${LIBFABRIC_INCLUDE_DIRS})
target_link_libraries(test_provider PRIVATE ${LIBFABRIC_LDFLAGS} pthread)

# An MPI's own processes cannot load a provider that was built with a sanitizer. ci/mpi has the rest.
set(jobs ${CMAKE_CURRENT_SOURCE_DIR}/test_jobs.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_test(NAME mpi_far COMMAND ${jobs} far quick netpipe kill no-ferryd other-key plain)
add_test(NAME mpi_near COMMAND ${jobs} near quick)
add_test(NAME mpi_host COMMAND ${jobs} host quick)
add_test(NAME mpi_commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_commands.sh $<TARGET_FILE:ferry>
                                   ${PROJECT_SOURCE_DIR}/scenarios)
set_tests_properties(mpi_far mpi_near mpi_host mpi_commands PROPERTIES
                     TIMEOUT 400 SKIP_RETURN_CODE 77 LABELS build_independent)

# For ci/lint, which checks what is compiled.
pkg_check_modules(OPEN_MPI QUIET ompi-c)
if(OPEN_MPI_FOUND)
  add_library(mpi_programs OBJECT misbehave.c ${PROJECT_SOURCE_DIR}/tools/mpirun/mpi-check.c)
  target_include_directories(mpi_programs SYSTEM PRIVATE ${OPEN_MPI_INCLUDE_DIRS})
endif()
