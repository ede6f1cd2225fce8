ferry_layer(protocol SOURCES command.c wire.c USES ferry_core_api)
