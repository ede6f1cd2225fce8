add_subdirectory(device)
add_subdirectory(ibv)
add_subdirectory(verbs)
add_subdirectory(rig)

ferry_layer(sim
  SOURCES expected_failures.c findings.c garbage.c guard.c heap.c inspect.c locate.c observe.c order.c actor.c
          progress.c run.c injections.c watch.c
          audit/accounts.c audit/audit.c audit/bus.c audit/entries.c audit/fabric.c audit/format.c
          audit/links.c audit/names.c audit/needs.c audit/report.c audit/view.c
  USES ferry_harness ferry_sim_device ferry_sim_verbs)
