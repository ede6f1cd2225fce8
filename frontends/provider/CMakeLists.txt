# libferry-fi.so. It links libferry.so, so it can use only the public API, and it needs only
# libfabric's headers: the library is the one that loads it.
if(PKG_CONFIG_FOUND)
  pkg_check_modules(LIBFABRIC QUIET libfabric>=1.9)
endif()
if(NOT LIBFABRIC_FOUND)
  message(STATUS "No libfabric 1.9 or later: building without the MPI provider")
  return()
endif()

ferry_layer(provider
  SOURCES completions.c direct_keys.c endpoint.c events.c fabric.c failures.c info.c library.c
          listener.c memory.c names.c operations.c progress.c pulls.c transfers.c waiting.c
  USES ferry_util libferry ${CMAKE_DL_LIBS} pthread rt)
target_include_directories(ferry_provider SYSTEM PUBLIC ${LIBFABRIC_INCLUDE_DIRS})
target_compile_definitions(ferry_provider PRIVATE PROVIDER_MAJOR=${PROJECT_VERSION_MAJOR}
                           PROVIDER_MINOR=${PROJECT_VERSION_MINOR})

add_library(ferry-fi SHARED $<TARGET_OBJECTS:ferry_provider>)
target_link_libraries(ferry-fi PRIVATE libferry ${CMAKE_DL_LIBS} pthread rt)
set_target_properties(ferry-fi PROPERTIES INSTALL_RPATH $ORIGIN/..
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libfabric)
install(TARGETS ferry-fi DESTINATION ${CMAKE_INSTALL_LIBDIR}/libfabric)
