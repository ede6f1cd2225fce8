ferry_layer(core SOURCES
  assert.c channel.c command.c config.c core.c counters.c handshake.c hash.c inbound.c
  inbound_examine.c job.c link.c mailbox.c mailbox_receive.c mailbox_send.c operations.c
  outbound.c outbound_stage.c packets.c pool.c rank.c region.c status.c table.c terms.c
  view.c watch.c wire.c)
target_include_directories(ferry_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(ferry_core PUBLIC FERRY_ASSERTIONS=$<BOOL:${FERRY_ASSERTIONS}>)
