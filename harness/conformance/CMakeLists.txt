ferry_layer(conformance SOURCES suite.c USES ferry_core)
target_sources(ferry_conformance PRIVATE bus_fixture.c bus_suite.c scif_rig.c)
target_link_libraries(ferry_conformance PUBLIC ferry_scif)
