ferry_layer(faults SOURCES bus.c events.c fabric.c layer.c pools.c USES ferry_harness)
