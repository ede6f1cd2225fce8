ferry_test(scenario SOURCES test_scenario.c USES ferry_scenario_file)
