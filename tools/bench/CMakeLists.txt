ferry_layer(bench
  SOURCES processes.c simulated.c table.c
  USES ferry_bench_rank ferry_sim ferry_output)
