ferry_layer(run
  SOURCES aim.c child.c finding.c rehearsal.c replay.c trial.c
  USES ferry_sim ferry_launch ferry_order ferry_scenario_file ferry_output)
