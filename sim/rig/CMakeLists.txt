ferry_layer(sim_rig SOURCES rig.c USES ferry_sim_device ferry_sim_verbs ferry_conformance)
