# A layer of its own, so that the devices can include nothing of the harness or the cluster.
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
ferry_layer(sim_device
  SOURCES adapter.c arena.c bus.c bus_dma.c datagram.c fate.c machine.c post.c queue_pair.c
          scheduler.c work.c
  USES ferry_os PkgConfig::XXHASH)
