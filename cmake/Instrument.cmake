option(FERRY_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FERRY_COVERAGE "Count lines and branches, for lcov" OFF)
option(FERRY_STEERING "Let campaigns steer by the edges and comparisons of the core" OFF)

if(FERRY_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(FERRY_COVERAGE)
  add_compile_options(--coverage)
  add_link_options(--coverage)
endif()

# Counts the edges and comparisons of these layers, which `ferry fuzz` then steers by. Only `ferry`
# has the functions that they call for that, so no other program links in such a build.
function(ferry_steer_by)
  if(NOT CMAKE_C_COMPILER_ID STREQUAL Clang OR FERRY_LTO)
    message(FATAL_ERROR "FERRY_STEERING needs clang, and FERRY_LTO off: use the preset fuzz")
  endif()
  foreach(layer ${ARGN})
    target_compile_options(${layer} PRIVATE -fsanitize-coverage=inline-8bit-counters,trace-cmp)
  endforeach()
  target_compile_definitions(ferry_fuzz PRIVATE FERRY_STEERING)
endfunction()
