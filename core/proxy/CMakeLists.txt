ferry_layer(core SOURCES
  channel.c commands.c connect.c core.c inbound.c inbound_examine.c job.c message_queue.c message_peer.c
  message_receive.c message_send.c mux.c needs.c notice.c outbound.c outbound_stage.c pool.c post.c rank.c
  region.c reports.c store.c view.c
  USES ferry_link)
