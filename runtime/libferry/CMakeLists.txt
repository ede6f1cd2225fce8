# libferry.so and libferry.a, as the targets ferry and ferry_static. Each holds every layer under
# it, so that a program links that one file.
include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_library(ferry_api OBJECT calls.c context.c progress.c)
target_link_libraries(ferry_api PRIVATE ferry_client ferry_runtime)
target_compile_definitions(ferry_api PRIVATE FERRY_VERSION="${PROJECT_VERSION}")

set(objects)
foreach(layer api core client os settings scif verbs ofi runtime)
  if(TARGET ferry_${layer})
    list(APPEND objects $<TARGET_OBJECTS:ferry_${layer}>)
  endif()
endforeach()
# libscif and libfabric are loaded when they are needed.
set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} rt)
if(TARGET ferry_verbs)
  list(APPEND system_libraries ibverbs)
endif()

add_library(ferry SHARED ${objects})
add_library(ferry_static STATIC ${objects})
set_target_properties(ferry PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libferry.map)
set_target_properties(ferry_static PROPERTIES OUTPUT_NAME ferry)
target_link_options(ferry PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libferry.map)
foreach(library ferry ferry_static)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
