# What a rank program needs as well: no INI or JSON library, since it may run on a card.
ferry_layer(harness
  SOURCES
    explain.c
    snapshot.c
    overlap.c
    payload.c
    plan.c
    result.c
    scenario.c
    scenario_check.c
    scenario_keys.c
    team.c
    workload/link.c
    workload/loan.c
    workload/messages.c
    workload/notes.c
    workload/report.c
    workload/setup.c
    workload/slots.c
    workload/source.c
    workload/step.c
    workload/target.c
  USES ferry_client ferry_settings)

add_subdirectory(faults)
add_subdirectory(launch)

if(NOT FERRY_CARD)
  add_subdirectory(ini)
  add_subdirectory(output)
  add_subdirectory(order)
  add_subdirectory(doctor)
  add_subdirectory(bench)
endif()
