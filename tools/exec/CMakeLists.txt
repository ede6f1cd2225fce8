if(NOT TARGET drop_in_ibverbs)
  ferry_layer(exec SOURCES unavailable.c USES ferry_harness ferry_sim_device)
  return()
endif()

ferry_layer(exec SOURCES children.c cm.c directory.c faults.c findings.c memory.c origin.c process.c
                         queue.c run.c verbs.c
            USES ferry_harness ferry_sim_device ferry_verbs_protocol)
add_dependencies(ferry_exec drop_in_ibverbs drop_in_rdmacm)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(ferry_exec PRIVATE FERRY_BIN_TO_LIB="${bin_to_lib}")
