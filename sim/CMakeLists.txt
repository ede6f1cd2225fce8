add_subdirectory(device)
add_subdirectory(rig)

ferry_layer(sim
  SOURCES excuses.c findings.c garbage.c guard.c heap.c inspect.c order.c party.c progress.c run.c
          strikes.c watch.c
  USES ferry_harness ferry_sim_device)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/CMakeLists.txt)
  add_subdirectory(fuzz)
endif()
add_subdirectory(bench)
add_subdirectory(report)
