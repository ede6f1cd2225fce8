pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
ferry_layer(fuzz
  SOURCES campaign.c corpus.c cost.c coverage.c draw.c explored.c fit.c keys.c marks.c record.c store.c
          traits.c worker.c
  USES ferry_shrink PkgConfig::XXHASH m)
