ferry_layer(settings SOURCES field.c field_format.c settings.c table.c value.c USES ferry_os)
if(NOT FERRY_CARD)
  add_subdirectory(ini)
endif()
