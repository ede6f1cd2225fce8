ferry_layer(sim_bench SOURCES simulated.c USES ferry_sim ferry_bench)
