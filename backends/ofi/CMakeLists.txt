if(PKG_CONFIG_FOUND)
  pkg_check_modules(LIBFABRIC QUIET libfabric>=1.9)
endif()
if(NOT LIBFABRIC_FOUND)
  message(STATUS "No libfabric 1.9 or later: building without the ofi backend")
  return()
endif()

# Only the headers: library.c loads the library.
ferry_layer(ofi
  SOURCES address.c connection.c datagram.c delay.c descriptors.c events.c guard.c handshake.c
          library.c listener.c liveness.c ofi_fabric.c provider.c qp_state.c queues.c registration.c
          stream.c transfer.c
  USES ferry_os ${CMAKE_DL_LIBS} pthread)
target_include_directories(ferry_ofi SYSTEM PRIVATE ${LIBFABRIC_INCLUDE_DIRS})
