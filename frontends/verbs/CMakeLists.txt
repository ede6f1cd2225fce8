# The drop-in libibverbs and librdmacm of `ferry exec`. They need a recent rdma-core and libc.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_INCLUDES ${IBVERBS_INCLUDE_DIR})
set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
if(TARGET ferry_sim_ibv)
  check_symbol_exists(ibv_query_qp_data_in_order rdma/rdma_cma.h HAVE_RECENT_RDMA_CORE)
  check_symbol_exists(MADV_POPULATE_READ sys/mman.h HAVE_RECENT_LIBC)
endif()
if(NOT HAVE_RECENT_RDMA_CORE OR NOT HAVE_RECENT_LIBC)
  message(STATUS "No recent librdmacm headers, or an old libc: building without ferry exec")
  return()
endif()

ferry_layer(verbs_protocol) # Only its headers.

# They are loaded into other people's programs, which have no sanitizer's runtime. So they link no
# layer, and compile what they need of one themselves.
function(ferry_drop_in name)
  add_library(drop_in_${name} SHARED ${ARGN})
  target_link_libraries(drop_in_${name} PRIVATE ferry_verbs_protocol)
  target_include_directories(drop_in_${name} PRIVATE
    $<TARGET_PROPERTY:ferry_sim_ibv,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(drop_in_${name} PRIVATE -fno-sanitize=all)
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/lib${name}.map)
  target_link_options(drop_in_${name} PRIVATE -fno-sanitize=all LINKER:--version-script=${map}
                      LINKER:-z,nodelete LINKER:-z,defs)
  # A directory of their own, so that they never shadow the real ones.
  set_target_properties(drop_in_${name} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ferry/exec LINK_DEPENDS ${map}
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  install(TARGETS drop_in_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry/exec)
endfunction()

get_target_property(translation ferry_sim_ibv SOURCES)
list(TRANSFORM translation PREPEND ${PROJECT_SOURCE_DIR}/sim/ibv/)
ferry_drop_in(ibverbs address.c batch.c call.c completion.c context.c device.c events.c memory.c
              names.c pages.c providers.c queue_pair.c system.c unsupported.c ${translation})
target_compile_definitions(drop_in_ibverbs PRIVATE HAVE_IBV_PORT_FLAGS=1)
target_include_directories(drop_in_ibverbs SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
ferry_drop_in(rdmacm cm/address.c cm/connect.c cm/device.c cm/endpoint.c cm/events.c cm/id.c
              cm/queue_pair.c cm/unsupported.c)
target_link_libraries(drop_in_rdmacm PRIVATE drop_in_ibverbs)
