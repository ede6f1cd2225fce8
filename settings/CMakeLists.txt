ferry_layer(settings SOURCES settings.c USES ferry_os)
