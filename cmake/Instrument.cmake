option(FERRY_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FERRY_COVERAGE "Count lines and branches, for lcov" OFF)

if(FERRY_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(FERRY_COVERAGE)
  add_compile_options(--coverage)
  add_link_options(--coverage)
endif()
