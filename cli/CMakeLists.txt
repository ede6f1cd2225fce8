# What ferry and ferryd share.
ferry_layer(cli SOURCES command.c inputs.c manual.c page.c USES ferry_scenario_file)

add_executable(ferry_program
  commands.c
  config.c
  doctor.c
  help.c
  main.c
  reference.c
  run.c
)
set_target_properties(ferry_program PROPERTIES OUTPUT_NAME ferry)
target_link_libraries(ferry_program PRIVATE ferry_cli ferry_doctor ferry_output)
if(TARGET ferry_sim)
  target_link_libraries(ferry_program PRIVATE ferry_sim)
  target_compile_definitions(ferry_program PRIVATE FERRY_HAVE_SIM)
endif()
if(TARGET ferry_launch)
  target_link_libraries(ferry_program PRIVATE ferry_launch)
  target_compile_definitions(ferry_program PRIVATE FERRY_HAVE_LAUNCH)
endif()
