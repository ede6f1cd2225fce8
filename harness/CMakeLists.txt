# What a rank program needs as well: no INI or JSON library, since it may run on a card.
ferry_layer(harness
  SOURCES
    result.c
  USES ferry_settings)
