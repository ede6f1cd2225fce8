add_test(NAME package_checks COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_checks.sh ${PROJECT_SOURCE_DIR}/ci)
set_tests_properties(package_checks PROPERTIES TIMEOUT 60 LABELS build_independent)
