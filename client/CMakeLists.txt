ferry_layer(client SOURCES client.c connection.c letters.c listening.c local_bus.c postings.c region.c
  USES ferry_core)
