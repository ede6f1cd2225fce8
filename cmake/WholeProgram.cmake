# ferry_optimise_together(PROGRAM LAYER...)
#
# Compiles the layers' sources once more, into PROGRAM itself, with link-time optimisation. The
# layers' own libraries stay plain, so nothing else pays for a slow link, and the installed
# libferry.a needs no particular compiler.
string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" RelWithDebInfo by_default)
option(FERRY_LTO "Optimise the simulator and the core as one, in the ferry program" ${by_default})

function(ferry_optimise_together program)
  if(NOT FERRY_LTO)
    return()
  endif()
  include(CheckIPOSupported)
  check_ipo_supported(RESULT supported LANGUAGES C)
  if(NOT supported)
    message(STATUS "No link-time optimisation with this compiler: the simulator will be slower")
    return()
  endif()

  set(inlining --param=max-inline-insns-auto=120 --param=max-inline-insns-single=300
               --param=inline-unit-growth=80)
  foreach(layer ${ARGN})
    get_target_property(sources ${layer} SOURCES)
    get_target_property(directory ${layer} SOURCE_DIR)
    list(TRANSFORM sources PREPEND ${directory}/)
    add_library(${layer}_lto OBJECT ${sources})
    target_include_directories(${layer}_lto PRIVATE $<TARGET_PROPERTY:${layer},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${layer}_lto PRIVATE $<TARGET_PROPERTY:${layer},COMPILE_DEFINITIONS>)
    target_compile_options(${layer}_lto PRIVATE -O3 $<$<C_COMPILER_ID:GNU>:${inlining}>)
    set_target_properties(${layer}_lto PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON
                          EXPORT_COMPILE_COMMANDS OFF)
    target_sources(${program} PRIVATE $<TARGET_OBJECTS:${layer}_lto>)
  endforeach()
  target_link_options(${program} PRIVATE $<IF:$<C_COMPILER_ID:GNU>,-flto=auto,-flto=thin>)
endfunction()
