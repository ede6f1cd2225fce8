ferry_layer(scenario_file
  SOURCES loader_keys.c loader_lists.c scenario_read.c scenario_write.c
  USES ferry_harness ferry_settings_file ferry_build_id)
