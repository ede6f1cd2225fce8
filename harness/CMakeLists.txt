# What a rank program needs as well: no INI or JSON library, since it may run on a card.
ferry_layer(harness
  SOURCES
    overlap.c
    payload.c
    plan.c
    result.c
    scenario.c
    scenario_check.c
    scenario_keys.c
  USES ferry_settings)

if(TARGET ferry_client)
  target_sources(ferry_harness PRIVATE
    explain.c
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
    workload/target.c)
  target_link_libraries(ferry_harness PUBLIC ferry_client)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/explain.c)
    add_subdirectory(launch)
  endif()
endif()
add_subdirectory(faults)

if(NOT FERRY_CARD)
  add_subdirectory(ini)
  add_subdirectory(output)
  add_subdirectory(order)
  add_subdirectory(doctor)
endif()
