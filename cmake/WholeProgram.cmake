# ferry_optimise_together(TARGET LAYER...)
#
# Gives a program or shared library a second copy of the layers, compiled for link-time
# optimisation. The layers' own libraries stay plain, so the tests pay for no slow link, and the
# installed libferry.a needs no particular compiler.
string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" RelWithDebInfo by_default)
option(FERRY_LTO "Optimise ferry, ferryd and libferry.so at link time" ${by_default})

function(ferry_add_optimised_copy layer)
  set(inlining --param=max-inline-insns-auto=200 --param=max-inline-insns-single=400
               --param=inline-unit-growth=120)
  # The core's loops are short and its structs have narrow members, so vectors cost more than they
  # save. The payload's loops name theirs.
  get_target_property(sources ${layer} SOURCES)
  get_target_property(directory ${layer} SOURCE_DIR)
  list(TRANSFORM sources PREPEND ${directory}/)
  add_library(${layer}_lto OBJECT ${sources})
  target_include_directories(${layer}_lto PRIVATE $<TARGET_PROPERTY:${layer},INCLUDE_DIRECTORIES>)
  target_compile_definitions(${layer}_lto PRIVATE FERRY_WHOLE_PROGRAM
                             $<TARGET_PROPERTY:${layer},COMPILE_DEFINITIONS>)
  target_compile_options(${layer}_lto PRIVATE -O3 -fno-tree-vectorize
                         $<$<C_COMPILER_ID:GNU>:${inlining}>)
  set_target_properties(${layer}_lto PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON
                        EXPORT_COMPILE_COMMANDS OFF)
endfunction()

function(ferry_optimise_together target)
  if(NOT FERRY_LTO)
    return()
  endif()
  include(CheckIPOSupported)
  check_ipo_supported(RESULT supported LANGUAGES C)
  if(NOT supported)
    message(STATUS "No link-time optimisation with this compiler: ${target} will be slower")
    return()
  endif()

  get_target_property(sources ${target} SOURCES)
  if(NOT sources)
    set(sources)
  endif()
  foreach(layer ${ARGN})
    if(NOT TARGET ${layer}_lto)
      ferry_add_optimised_copy(${layer})
    endif()
    list(REMOVE_ITEM sources $<TARGET_OBJECTS:${layer}>)
    list(APPEND sources $<TARGET_OBJECTS:${layer}_lto>)
  endforeach()
  set_property(TARGET ${target} PROPERTY SOURCES ${sources})
  target_link_options(${target} PRIVATE $<IF:$<C_COMPILER_ID:GNU>,-flto=auto,-flto=thin>)
endfunction()
