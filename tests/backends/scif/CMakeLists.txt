ferry_test(bus_conformance SOURCES test_conformance.c USES ferry_conformance)
ferry_test(scif_bus SOURCES test_scif_bus.c USES ferry_scif)
target_include_directories(test_scif_bus PRIVATE ${PROJECT_SOURCE_DIR}/backends/scif_shim)
