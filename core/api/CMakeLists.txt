ferry_layer(core_api SOURCES config.c counters.c status.c USES ferry_util)
target_include_directories(ferry_core_api PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
