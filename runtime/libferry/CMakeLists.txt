# libferry.so and libferry.a, as the targets libferry and ferry_static. Each holds every layer under
# it, so that a program links that one file.
include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_library(ferry_api OBJECT calls.c context.c job_key.c last_error.c memory.c progress.c
                             region_cache.c short_address.c)
target_link_libraries(ferry_api PRIVATE ferry_client ferry_runtime)
target_compile_definitions(ferry_api PRIVATE FERRY_VERSION="${PROJECT_VERSION}")

set(objects)
foreach(layer api util core_api protocol link core client os settings scif verbs ofi runtime)
  if(TARGET ferry_${layer})
    list(APPEND objects $<TARGET_OBJECTS:ferry_${layer}>)
  endif()
endforeach()
# libscif and libfabric are loaded when they are needed.
set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} rt)
if(TARGET ferry_verbs)
  list(APPEND system_libraries ibverbs)
endif()

add_library(libferry SHARED ${objects})
add_library(ferry_static STATIC ${objects})
set_target_properties(libferry PROPERTIES OUTPUT_NAME ferry
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libferry.map)
set_target_properties(ferry_static PROPERTIES OUTPUT_NAME ferry)
# A detached thread may still be in it after the last context has been closed.
target_link_options(libferry PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libferry.map
                    LINKER:-z,nodelete)
foreach(library libferry ferry_static)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
