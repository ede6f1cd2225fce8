ferry_layer(core SOURCES assert.c config.c counters.c)
target_include_directories(ferry_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(ferry_core PUBLIC FERRY_ASSERTIONS=$<BOOL:${FERRY_ASSERTIONS}>)
