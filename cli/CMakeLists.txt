# What ferry and ferryd share.
ferry_layer(cli SOURCES command.c inputs.c manual.c page.c places.c USES ferry_scenario_file)
ferry_layer(stat_client SOURCES stat_client.c stat_tree.c USES ferry_cli ferry_output)
add_subdirectory(validate)

add_executable(ferry_program
  bench.c
  commands.c
  config.c
  doctor.c
  fuzz.c
  fuzz_output.c
  help.c
  hunt.c
  main.c
  reference.c
  report.c
  run.c
  shrink.c
  stat.c
)
set_target_properties(ferry_program PROPERTIES OUTPUT_NAME ferry)
target_link_libraries(ferry_program PRIVATE ferry_cli ferry_validate ferry_doctor ferry_output ferry_fuzz ferry_report ferry_sim_bench)

add_subdirectory(ferryd)
