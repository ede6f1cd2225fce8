ferry_layer(client
  SOURCES client.c connection.c command_queue.c messages.c listening.c local_bus.c posted_ops.c region.c
  USES ferry_core)
