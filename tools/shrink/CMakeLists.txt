ferry_layer(shrink SOURCES cause.c edit_random.c edit_ranks.c edits.c shrink.c USES ferry_run)
