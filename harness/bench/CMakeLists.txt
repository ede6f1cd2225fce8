# One rank's part, which may run on a card. The ranks are users of libferry.
ferry_layer(bench_rank SOURCES bench.c side.c source.c target.c USES ferry_client ferry_runtime)
target_sources(ferry_bench_rank PRIVATE $<TARGET_OBJECTS:ferry_api>)
