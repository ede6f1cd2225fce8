ferry_layer(order SOURCES gate.c script.c USES ferry_harness)
