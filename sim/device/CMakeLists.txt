# A layer of its own, so that the devices can include nothing of the harness or the cluster.
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
ferry_layer(sim_device
  SOURCES arena.c bus.c bus_dma.c decision.c machine.c scheduler.c
          fabric/checks.c fabric/datagram.c fabric/fabric.c fabric/post.c fabric/queue_pair.c
          hca/calls.c hca/create.c hca/datagram.c hca/device.c hca/events.c hca/flush.c hca/memory.c
          hca/modify.c hca/network.c hca/post.c hca/profile.c hca/queues.c hca/requests.c hca/table.c
          hca/work.c
  USES ferry_os PkgConfig::XXHASH)
