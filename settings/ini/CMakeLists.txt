pkg_check_modules(INIH REQUIRED IMPORTED_TARGET GLOBAL inih)
ferry_layer(settings_file SOURCES mpxyd.c reader.c settings_file.c
            USES ferry_settings PkgConfig::INIH)
