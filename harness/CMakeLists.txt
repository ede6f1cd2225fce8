# What a rank program needs as well: no INI or JSON library, since it may run on a card.
ferry_layer(harness
  SOURCES
    result.c
    scenario.c
    scenario_check.c
    scenario_keys.c
  USES ferry_settings)

if(NOT FERRY_CARD)
  add_subdirectory(ini)
endif()
