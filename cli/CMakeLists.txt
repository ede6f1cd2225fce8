# What ferry and ferryd share.
ferry_layer(cli SOURCES command.c inputs.c manual.c page.c USES ferry_scenario_file)

add_executable(ferry
  bench.c
  commands.c
  config.c
  doctor.c
  exec.c
  fuzz.c
  fuzz_aim.c
  fuzz_output.c
  hunt.c
  main.c
  mpirun.c
  progress_line.c
  reference.c
  report.c
  run.c
  shrink.c
  stat.c
  validate.c
  validate_mpi.c
)
target_link_libraries(ferry PRIVATE ferry_cli ferry_mpirun ferry_validate ferry_doctor ferry_exec ferry_output ferry_fuzz ferry_report ferry_bench)

# The tests link the same object a second time.
add_library(ferryd_objects OBJECT ferryd.c)
target_link_libraries(ferryd_objects PUBLIC ferry_cli ferry_daemon ferry_launch)
add_executable(ferryd)
target_link_libraries(ferryd PRIVATE ferryd_objects)
