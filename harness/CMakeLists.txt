# What a rank program needs as well: no INI or JSON library, since it may run on a card.
ferry_layer(harness
  SOURCES
    explain.c
    judge.c
    snapshot.c
    overlap.c
    payload.c
    plan.c
    result.c
    scenario.c
    scenario_check.c
    scenario_keys.c
    scenario_memory.c
    team.c
        calls/choices.c calls/connection.c calls/control.c calls/illegal.c calls/memory.c
        calls/messages.c calls/rank.c calls/report.c calls/source.c calls/target.c
    workload/deliver.c
    workload/alarms.c
    workload/directory.c
    workload/exchange.c
    workload/exchange_end.c
    workload/borrowed_region.c
    workload/memory.c
    workload/messages.c
    workload/control.c
    workload/report.c
    workload/schedule.c
    workload/setup.c
    workload/slots.c
    workload/source.c
    workload/step.c
    workload/target.c
  USES ferry_client ferry_settings)

add_subdirectory(bench)
add_subdirectory(faults)
add_subdirectory(launch)

if(NOT FERRY_CARD)
  add_subdirectory(ini)
  add_subdirectory(output)
  add_subdirectory(order)
endif()
