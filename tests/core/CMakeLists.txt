ferry_test(formats SOURCES test_formats.c USES ferry_core)
ferry_test(containers SOURCES test_containers.c USES ferry_os)
ferry_test(client SOURCES test_client.c bench.c USES ferry_sim_rig ferry_client)
ferry_test(bad_ranks SOURCES test_bad_ranks.c bench.c USES ferry_sim_rig ferry_client)

ferry_fuzzer(wire SOURCE fuzz_wire.c RUNS 200000 LAYERS ferry_core)
ferry_fuzzer(commands SOURCE fuzz_commands.c RUNS 10000 LAYERS ferry_core
  USES ferry_sim_rig ferry_sim_device ferry_os LIBRARIES -lxxhash)
