ferry_layer(doctor SOURCES diagnose.c fit.c mpi.c probe.c report.c USES ferry_runtime ferry_output ferry_mpirun)
