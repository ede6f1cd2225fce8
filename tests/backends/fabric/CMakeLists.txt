# Builds a program that is registered by hand: with a backend as its arguments, or in the guest.
function(fabric_program name)
  add_executable(test_fabric_${name} test_${name}.c)
  target_link_libraries(test_fabric_${name} PRIVATE fabric_test_backend)
  set_target_properties(test_fabric_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

add_library(fabric_test_backend STATIC backend.c)
target_include_directories(fabric_test_backend SYSTEM PRIVATE ${LIBFABRIC_INCLUDE_DIRS})
target_link_libraries(fabric_test_backend PUBLIC ferry_conformance PkgConfig::CMOCKA
  $<TARGET_NAME_IF_EXISTS:ferry_verbs> $<TARGET_NAME_IF_EXISTS:ferry_ofi>)
target_compile_definitions(fabric_test_backend PRIVATE
  HAVE_VERBS=$<TARGET_EXISTS:ferry_verbs> HAVE_OFI=$<TARGET_EXISTS:ferry_ofi>)

fabric_program(conformance)
fabric_program(peer)
set(conformance $<TARGET_FILE:test_fabric_conformance>)
set(peer $<TARGET_FILE:test_fabric_peer>)

if(TARGET ferry_ofi)
  fabric_program(suite_can_fail)
  ferry_test(ofi_open SOURCES test_ofi_open.c USES ferry_ofi)
  ferry_test(ofi_delay SOURCES test_ofi_delay.c USES ferry_ofi)
  foreach(name sockets hosts)
    ferry_test(ofi_${name} SOURCES test_ofi_${name}.c cases.c USES ferry_conformance ferry_ofi)
  endforeach()
  foreach(name conformance peer suite_can_fail)
    add_test(NAME fabric_${name}_ofi_tcp COMMAND test_fabric_${name} ofi tcp)
    set_tests_properties(fabric_${name}_ofi_tcp PROPERTIES TIMEOUT 120)
  endforeach()
  # Programs share a test, since by hand each test boots a guest.
  ferry_rxe_test(fabric_conformance_ofi_verbs LABELS slow
    COMMAND sh -c "\"$0\" ofi verbs && \"$1\" ofi verbs && \"$0\" ofi-started verbs '*deregistered*'"
            ${conformance} ${peer})
  # Its processes are forked, which this provider is particular about.
  ferry_rxe_test(run_on_ofi_verbs LABELS build_independent
    COMMAND $<TARGET_FILE:ferry> run ${PROJECT_SOURCE_DIR}/scenarios/smallest.ini
            --fabric ofi --provider verbs --set cluster.hosts=2 --set workload.rounds=4)
endif()

if(TARGET ferry_verbs)
  ferry_test(verbs_adapters SOURCES test_verbs_adapters.c USES ferry_sim_rig ferry_verbs LABELS unit)
  fabric_program(verbs_device)
  ferry_rxe_test(fabric_conformance_verbs
    COMMAND sh -c "\"$0\" verbs && \"$1\" verbs && \"$2\"" ${conformance} ${peer}
            $<TARGET_FILE:test_fabric_verbs_device>)
endif()
