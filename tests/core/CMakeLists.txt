ferry_test(formats SOURCES test_formats.c USES ferry_core LABELS unit)
ferry_test(containers SOURCES test_containers.c USES ferry_os LABELS unit)
ferry_test(client SOURCES test_client.c bench.c USES ferry_sim_rig ferry_client LABELS unit)
ferry_test(link SOURCES test_link.c USES ferry_sim_rig ferry_core LABELS unit)
ferry_test(sharing SOURCES test_sharing.c bench.c USES ferry_sim_rig ferry_client LABELS unit)
ferry_test(slow_ranks SOURCES test_slow_ranks.c bench.c USES ferry_sim_rig ferry_client LABELS unit)
ferry_test(messages SOURCES test_messages.c bench.c USES ferry_sim_rig ferry_client LABELS unit)
ferry_test(bad_ranks SOURCES test_bad_ranks.c bench.c USES ferry_sim_rig ferry_client LABELS unit)

ferry_fuzzer(wire SOURCE fuzz_wire.c RUNS 200000 LAYERS ferry_util ferry_protocol)
ferry_fuzzer(commands SOURCE fuzz_commands.c RUNS 10000 LAYERS ${FERRY_CORE_LAYERS}
  USES ferry_sim_rig ferry_sim_verbs ferry_sim_ibv ferry_sim_device ferry_os LIBRARIES -lxxhash)
