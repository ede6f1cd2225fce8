ferry_test(fuzz_draw SOURCES test_draw.c USES ferry_fuzz)
ferry_test(fuzz_shrink SOURCES test_shrink.c USES ferry_fuzz)
ferry_test(fuzz_campaign SOURCES test_campaign.c USES ferry_fuzz)
add_test(NAME fuzz_command COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_command.sh
                                   $<TARGET_FILE:ferry> ${PROJECT_SOURCE_DIR}/scenarios)
set_tests_properties(fuzz_command PROPERTIES TIMEOUT 300)

foreach(name bisect coverage mutations)
  add_test(NAME fuzz_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.sh ${PROJECT_SOURCE_DIR})
  set_tests_properties(fuzz_${name} PROPERTIES
    TIMEOUT 120 LABELS build_independent SKIP_RETURN_CODE 77)
endforeach()

# ci/mutants builds its own copy of the tree, so these come out the same in every build.
set(kept ${PROJECT_BINARY_DIR}/mutants/kept)
add_test(NAME mutants_quick COMMAND ${PROJECT_SOURCE_DIR}/ci/mutants --quick --seed 1 --runs 20000
                                    --work ${PROJECT_BINARY_DIR}/mutants --keep ${kept})
set_tests_properties(mutants_quick PROPERTIES
  TIMEOUT 400 LABELS build_independent FIXTURES_SETUP mutants)
add_test(NAME mutants_refusals COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_mutants.sh
                                       ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/mutants)
set_tests_properties(mutants_refusals PROPERTIES
  TIMEOUT 400 LABELS build_independent FIXTURES_REQUIRED mutants)

set(real ${CMAKE_CURRENT_SOURCE_DIR}/test_real.sh ${kept}/align-crosses-tail
         $<TARGET_FILE:ferry> 10)
if(TARGET ferry_ofi)
  add_test(NAME mutant_on_tcp COMMAND ${real} --fabric ofi --provider tcp)
  set_tests_properties(mutant_on_tcp PROPERTIES
    TIMEOUT 240 LABELS build_independent FIXTURES_REQUIRED mutants)
endif()
if(TARGET ferry_verbs)
  ferry_rxe_test(mutant_on_rxe COMMAND ${real} --fabric verbs LABELS build_independent)
  set_tests_properties(mutant_on_rxe PROPERTIES FIXTURES_REQUIRED mutants)
  ferry_rxe_test(fuzz_on_rxe COMMAND $<TARGET_FILE:ferry> fuzz --fabric verbs --seed 1
                                     --runs 5 --shrink-time 0 LABELS slow)
endif()

add_test(NAME short_campaign COMMAND ferry fuzz --seed 1 --runs 2000 --jobs 1 --shrink-time 1s)
set_tests_properties(short_campaign PROPERTIES TIMEOUT 120 LABELS "unit;build_independent")
