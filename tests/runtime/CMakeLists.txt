ferry_test(idle SOURCES test_idle.c USES ferry_runtime)
ferry_test(adapter_plan SOURCES test_adapter_plan.c USES ferry_runtime)
