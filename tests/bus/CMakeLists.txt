ferry_test(bus_conformance SOURCES test_conformance.c USES ferry_conformance)
