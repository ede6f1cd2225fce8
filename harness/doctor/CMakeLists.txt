ferry_layer(doctor SOURCES diagnose.c probe.c report.c USES ferry_runtime ferry_output)
