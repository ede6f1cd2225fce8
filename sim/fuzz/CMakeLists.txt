pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
ferry_layer(fuzz
  SOURCES
    campaign.c
    child.c
    corpus.c
    draw.c
    edit_random.c
    edit_ranks.c
    edits.c
    finding.c
    lane.c
    record.c
    rehearsal.c
    replay.c
    shrink.c
    store.c
    trial.c
  USES ferry_sim ferry_launch ferry_order ferry_scenario_file ferry_output PkgConfig::XXHASH)
