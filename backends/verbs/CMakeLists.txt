find_path(IBVERBS_INCLUDE_DIR infiniband/verbs.h)
find_library(IBVERBS_LIBRARY ibverbs)
if(NOT IBVERBS_INCLUDE_DIR OR NOT IBVERBS_LIBRARY)
  message(STATUS "No libibverbs: building without the verbs backend")
  return()
endif()

ferry_layer(verbs SOURCES address.c datagram.c events.c port.c queue_pair.c verbs_fabric.c
            USES ferry_os ${IBVERBS_LIBRARY})
target_include_directories(ferry_verbs SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIR})
