if(NOT TARGET ferry_verbs)
  return()
endif()

# It takes only types from the adapter and from libibverbs, so that a library can stand in for that.
ferry_layer(sim_ibv SOURCES data_path.c objects.c queries.c USES ferry_util)
target_include_directories(ferry_sim_ibv
  PUBLIC $<TARGET_PROPERTY:ferry_sim_device,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(ferry_sim_ibv SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIR})
target_compile_definitions(ferry_sim_ibv PRIVATE HAVE_IBV_PORT_FLAGS=$<BOOL:${HAVE_IBV_PORT_FLAGS}>)
