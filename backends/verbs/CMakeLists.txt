find_path(IBVERBS_INCLUDE_DIR infiniband/verbs.h)
find_library(IBVERBS_LIBRARY ibverbs)
if(NOT IBVERBS_INCLUDE_DIR OR NOT IBVERBS_LIBRARY)
  message(STATUS "No libibverbs: building without the verbs backend")
  return()
endif()

ferry_layer(verbs SOURCES address.c datagram.c events.c limits.c neighbour.c port.c queue_pair.c
                          system.c time_wait.c verbs_fabric.c workers.c
            USES ferry_os ${IBVERBS_LIBRARY})
target_include_directories(ferry_verbs SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIR})

# The libibverbs of a card or an old host has no port flags.
include(CheckStructHasMember)
set(CMAKE_REQUIRED_INCLUDES ${IBVERBS_INCLUDE_DIR})
check_struct_has_member("struct ibv_port_attr" flags infiniband/verbs.h HAVE_IBV_PORT_FLAGS)
target_compile_definitions(ferry_verbs PRIVATE HAVE_IBV_PORT_FLAGS=$<BOOL:${HAVE_IBV_PORT_FLAGS}>)
