ferry_layer(link SOURCES
  handshake.c keepalive.c lifecycle.c link.c packets.c rings.c send_queue.c share.c params.c
  transport.c
  USES ferry_protocol)
