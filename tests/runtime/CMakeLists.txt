ferry_test(idle SOURCES test_idle.c USES ferry_runtime)
