# Each file once broke a promise, and must now pass. ci/mutants shows that it fails without its fix.
file(GLOB findings CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.ini)
foreach(finding ${findings})
  get_filename_component(name ${finding} NAME_WLE)
  add_test(NAME finding_${name} COMMAND ferry run ${finding})
  set_tests_properties(finding_${name} PROPERTIES TIMEOUT 60 LABELS findings)
endforeach()
