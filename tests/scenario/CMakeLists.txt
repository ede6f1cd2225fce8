ferry_test(scenario SOURCES test_scenario.c USES ferry_scenario_file)
ferry_test(verdict SOURCES test_verdict.c USES ferry_output)
ferry_fuzzer(files SOURCE fuzz_files.c SEEDS ${PROJECT_SOURCE_DIR}/scenarios RUNS 2000
  LAYERS ferry_scenario_file ferry_harness ferry_settings_file ferry_settings ferry_build_id
         ferry_os ferry_core
  LIBRARIES -linih)
