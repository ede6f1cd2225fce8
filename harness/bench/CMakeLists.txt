ferry_layer(bench SOURCES bench.c processes.c side.c source.c table.c target.c
            USES ferry_output ferry_client ferry_runtime)
# The ranks are users of libferry.
target_sources(ferry_bench PRIVATE $<TARGET_OBJECTS:ferry_api>)
