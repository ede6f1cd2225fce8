#include "sim/device/hca/objects.h"

uint32_t ferry_hca_table_add(struct ferry_sim_machine *machine, struct hca_table *table,
                             void *object)
{
    uint32_t slot;

    if (table->first_free) {
        slot = table->first_free - 1;
        table->first_free = table->slots[slot].next_free;
    } else {
        table->slots = ferry_sim_grow(machine, table->slots, sizeof(*table->slots), table->count,
                                      &table->capacity);
        slot = table->count++;
    }
    table->slots[slot].object = object;
    table->live++;
    return slot;
}

void ferry_hca_table_remove(struct hca_table *table, uint32_t slot)
{
    table->slots[slot].object = NULL;
    table->slots[slot].next_free = table->first_free;
    table->first_free = slot + 1;
    table->live--;
}

void ferry_hca_table_free(struct ferry_sim_machine *machine, struct hca_table *table)
{
    ferry_sim_free(machine, table->slots, table->capacity * sizeof(*table->slots));
}
