ferry_layer(conformance SOURCES suite.c fabric_connection_cases.c fabric_datagram_cases.c fabric_failure_cases.c fabric_fixture.c
  fabric_objects.c fabric_protection_cases.c fabric_sides.c fabric_suite.c fabric_transfer_cases.c
  USES ferry_os)
target_sources(ferry_conformance PRIVATE bus_fixture.c bus_suite.c scif_rig.c)
target_link_libraries(ferry_conformance PUBLIC ferry_scif)
