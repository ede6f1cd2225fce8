ferry_layer(daemon
  SOURCES adapters.c boot.c bus_split.c log.c notices.c places.c process.c service.c signals.c
          stat_server.c state.c
  USES ferry_runtime ferry_build_id)
