ferry_layer(conformance SOURCES suite.c USES ferry_core)
