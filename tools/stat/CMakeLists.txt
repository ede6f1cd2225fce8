ferry_layer(stat SOURCES client.c health.c prometheus.c tree.c USES ferry_daemon ferry_output)
