ferry_test(scenario SOURCES test_scenario.c USES ferry_scenario_file)
ferry_test(verdict SOURCES test_verdict.c USES ferry_output)
ferry_fuzzer(files SOURCE fuzz_files.c SEEDS ${PROJECT_SOURCE_DIR}/scenarios RUNS 5000
  LAYERS ferry_scenario_file ferry_settings_file ferry_settings ferry_os
  USES ferry_harness ferry_build_id ferry_client ferry_core ferry_link ferry_protocol ferry_core_api ferry_util
  LIBRARIES -linih)
