pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
ferry_layer(output SOURCES html.c json.c junit.c verdict.c
            USES ferry_harness ferry_build_id PkgConfig::JANSSON)
