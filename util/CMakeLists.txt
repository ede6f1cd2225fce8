ferry_layer(util SOURCES assert.c hash.c table.c)
target_compile_definitions(ferry_util PUBLIC FERRY_ASSERTIONS=$<BOOL:${FERRY_ASSERTIONS}>)
