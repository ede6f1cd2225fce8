# These programs take the backend as arguments, so each is registered once for every backend.
function(fabric_program name)
  add_executable(test_fabric_${name} test_${name}.c)
  target_link_libraries(test_fabric_${name} PRIVATE fabric_test_backend)
  set_target_properties(test_fabric_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

add_library(fabric_test_backend STATIC backend.c)
target_link_libraries(fabric_test_backend PUBLIC ferry_conformance PkgConfig::CMOCKA
  $<TARGET_NAME_IF_EXISTS:ferry_verbs> $<TARGET_NAME_IF_EXISTS:ferry_ofi>)
target_compile_definitions(fabric_test_backend PRIVATE
  HAVE_VERBS=$<TARGET_EXISTS:ferry_verbs> HAVE_OFI=$<TARGET_EXISTS:ferry_ofi>)

fabric_program(conformance)
