ferry_layer(os SOURCES backing.c child_pages.c clock.c descriptor_limit.c descriptors.c error.c file.c
                       locked_memory.c mappings.c memory.c pinned.c process.c random.c text.c
                       thread.c wait_set.c warning.c USES ferry_core)
# Before glibc 2.17, clock_gettime is in librt.
target_link_libraries(ferry_os PUBLIC rt pthread)

# The build id is a library of its own, so that an edit relinks only the programs that show it.
set(hashed include util core os settings backends runtime harness sim tools)
list(JOIN hashed "," hashed)
add_custom_target(ferry_build_id_source
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DDIRECTORIES=${hashed} -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/build.c
          -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake
  BYPRODUCTS ${CMAKE_CURRENT_BINARY_DIR}/build.c
  COMMENT "Hashing the sources" VERBATIM)
add_library(ferry_build_id STATIC ${CMAKE_CURRENT_BINARY_DIR}/build.c)
add_dependencies(ferry_build_id ferry_build_id_source)
target_link_libraries(ferry_build_id PUBLIC ferry_os)
