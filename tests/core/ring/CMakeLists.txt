pkg_check_modules(RING_XXHASH REQUIRED IMPORTED_TARGET libxxhash)
ferry_test(ring SOURCES mpxyd_rule.c real_rule.c search.c test_ring.c
           USES ferry_os PkgConfig::RING_XXHASH LABELS build_independent)
target_compile_options(test_ring PRIVATE -O2)
