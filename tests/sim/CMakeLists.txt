ferry_test(sim_conformance SOURCES test_conformance.c USES ferry_sim_rig)
ferry_test(sim_devices SOURCES test_devices.c USES ferry_sim_rig)
ferry_test(sim_scheduler SOURCES test_scheduler.c USES ferry_sim_device)
ferry_test(overlap SOURCES test_overlap.c USES ferry_harness)
