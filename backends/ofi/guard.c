#include "backends/ofi/guard.h"

#include <errno.h>
#include <string.h>

#include "util/bytes.h"

/* A mark may have arrived in part, so it has a flag at each end, and the key between them. */
enum {
    AT_BEGUN = 0,
    AT_WHOLE = OFI_MARK_SIZE - 1
};

struct ofi_mark ferry_ofi_mark(uint64_t key)
{
    struct ofi_mark mark;

    ferry_store64(mark.bytes, key << 8);
    mark.bytes[AT_BEGUN] = 1;
    mark.bytes[AT_WHOLE] = 1;
    return mark;
}

static bool same(const struct ofi_mark *a, const struct ofi_mark *b)
{
    return memcmp(a->bytes, b->bytes, OFI_MARK_SIZE) == 0;
}

bool ferry_ofi_board_shows_write(const struct ofi_board *board, uint64_t key)
{
    const struct ofi_mark mark = ferry_ofi_mark(key);

    return same(&board->writing, &mark);
}

bool ferry_ofi_board_shows_read(const struct ofi_board *board, uint64_t key)
{
    const struct ofi_mark mark = ferry_ofi_mark(key);

    for (uint32_t place = 0; place < OFI_READ_KEYS; place++)
        if (same(&board->reading[place], &mark))
            return true;
    return false;
}

int ferry_ofi_read_list_add(struct ofi_read_list *list, uint64_t key)
{
    const struct ofi_mark mark = ferry_ofi_mark(key);
    int vacant = -EAGAIN;

    for (int place = 0; place < OFI_READ_KEYS; place++) {
        if (list->reads[place] == 0) {
            vacant = place;
        } else if (same(&list->keys[place], &mark)) {
            list->reads[place]++;
            return place;
        }
    }
    if (vacant >= 0) {
        list->keys[vacant] = mark;
        list->reads[vacant] = 1;
        list->changed = true;
    }
    return vacant;
}

void ferry_ofi_read_list_remove(struct ofi_read_list *list, uint32_t place)
{
    if (--list->reads[place] != 0)
        return;
    memset(&list->keys[place], 0, sizeof(list->keys[place]));
    list->changed = true;
}
