# ferry_fuzzer(NAME SOURCE file LAYERS target... [USES target...] [LIBRARIES flag...]
#              [SEEDS directory] RUNS count)
#
# Builds the libFuzzer program build/tests/bin/fuzz_NAME with clang and both sanitizers, from SOURCE
# and the sources of LAYERS, and registers a short seeded pass. The layers of USES are linked as
# they are. ci/test turns these programs on for the release build.
option(FERRY_FUZZERS "Build the libFuzzer programs" OFF)
find_program(CLANG NAMES clang clang-14)
if(CLANG)
  execute_process(COMMAND ${CLANG} -print-file-name=libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a
                  OUTPUT_VARIABLE fuzzer_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

function(ferry_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "SOURCE;SEEDS;RUNS" "LAYERS;USES;LIBRARIES")
  if(NOT FERRY_FUZZERS)
    return()
  endif()
  if(NOT IS_ABSOLUTE "${fuzzer_runtime}")
    add_test(NAME fuzz_${name} COMMAND sh -c "echo 'skipped: no clang with libFuzzer'; exit 77")
    set_tests_properties(fuzz_${name} PROPERTIES SKIP_RETURN_CODE 77)
    return()
  endif()

  set(sources ${CMAKE_CURRENT_SOURCE_DIR}/${fuzzer_SOURCE})
  foreach(layer ${fuzzer_LAYERS})
    get_target_property(directory ${layer} SOURCE_DIR)
    get_target_property(files ${layer} SOURCES)
    foreach(file ${files})
      get_filename_component(file ${file} ABSOLUTE BASE_DIR ${directory})
      list(APPEND sources ${file})
    endforeach()
  endforeach()

  foreach(layer ${fuzzer_USES})
    if(TARGET ${layer}) # Some exist only with libibverbs.
      list(APPEND sources $<TARGET_FILE:${layer}>)
      list(APPEND archives ${layer})
    endif()
  endforeach()

  # A layer's archive changes whenever one of its sources or headers does.
  set(program ${PROJECT_BINARY_DIR}/tests/bin/fuzz_${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_custom_command(OUTPUT ${program}
    COMMAND ${CLANG} -std=gnu99 -g1 -O1 -fsanitize=fuzzer,address,undefined
            -fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp
            -D_GNU_SOURCE -DFERRY_ASSERTIONS=1 -I${PROJECT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/include ${sources} ${fuzzer_LIBRARIES} -o ${program}
    DEPENDS ${fuzzer_SOURCE} ${fuzzer_LAYERS} ${archives} VERBATIM)
  add_custom_target(fuzzer_${name} ALL DEPENDS ${program})

  # The corpus starts empty, so that every pass is the same.
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus_${name})
  set(artifacts ${PROJECT_BINARY_DIR}/artifacts)
  add_test(NAME fuzz_${name}
    COMMAND sh -ec [[rm -rf "$1"; mkdir -p "$1" "$2"; shift 2; exec "$@"]] sh ${corpus} ${artifacts}
            ${program} -seed=1 -runs=${fuzzer_RUNS} -verbosity=0 -print_funcs=0
            -artifact_prefix=${artifacts}/fuzz_${name}- ${corpus} ${fuzzer_SEEDS})
  set_tests_properties(fuzz_${name} PROPERTIES TIMEOUT 120)
endfunction()
