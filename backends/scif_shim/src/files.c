#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system.h"

#define ARENA_SIZE (UINT64_C(1) << 62)
enum {
    FEW_MAPPINGS = 128,
    MAPPINGS_PER_REGISTRATION = 4, /* What one pays of the next collection, */
    BYTES_PER_MAPPING = 16384,     /* and what a large one pays more. */
};

pthread_mutex_t shim_memory_lock = PTHREAD_MUTEX_INITIALIZER;
static struct shim_file *files;
static uint64_t mappings_unpaid; /* Of those that the last collection read. */

struct shim_file *shim_file_find(const struct shim_extent *extent)
{
    struct shim_file *file = files;

    while (file && (file->inode != extent->inode || file->device != extent->device))
        file = file->next;
    return file;
}

struct shim_file *shim_file_adopt(int descriptor)
{
    struct stat status;

    if (descriptor < 0)
        return NULL;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(descriptor);
        return NULL;
    }
    const struct shim_extent identity = {.device = status.st_dev, .inode = status.st_ino};
    struct shim_file *file = shim_file_find(&identity);
    if (file == NULL && (file = calloc(1, sizeof(*file))) != NULL) {
        file->next = files;
        file->device = identity.device;
        file->inode = identity.inode;
        file->descriptor = descriptor;
        file->writable = (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDWR;
        files = file;
        return file;
    }
    close(descriptor);
    return file;
}

static struct shim_file *open_if_same(int directory, const char *path,
                                      const struct shim_region *region)
{
    struct stat status;

    if (fstatat(directory, path, &status, 0) != 0 || !S_ISREG(status.st_mode) ||
        status.st_ino != region->extent.inode || status.st_dev != region->extent.device)
        return NULL;
    const int descriptor = openat(directory, path, O_RDWR | O_CLOEXEC);
    return shim_file_adopt(descriptor >= 0 ? descriptor
                                           : openat(directory, path, O_RDONLY | O_CLOEXEC));
}

static struct shim_file *search_descriptors(const struct shim_region *region)
{
    DIR *directory = opendir("/proc/self/fd");
    struct shim_file *file = NULL;

    if (directory == NULL)
        return NULL;
    for (struct dirent *entry; file == NULL && (entry = readdir(directory)) != NULL;)
        file = open_if_same(dirfd(directory), entry->d_name, region);
    closedir(directory);
    return file;
}

struct shim_file *shim_file_of_region(const struct shim_region *region)
{
    struct shim_file *file = shim_file_find(&region->extent);
    const unsigned long start = (uintptr_t)region->start;
    char privileged_path[64];

    snprintf(privileged_path, sizeof(privileged_path), "/proc/self/map_files/%lx-%lx", start,
             start + region->extent.length);
    if (file == NULL)
        file = open_if_same(AT_FDCWD, region->path, region);
    if (file == NULL)
        file = open_if_same(AT_FDCWD, privileged_path, region);
    return file ? file : search_descriptors(region);
}

bool shim_file_locked(const struct shim_file *file, uint64_t start, uint64_t length)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)start, .l_len = (off_t)length};

    return fcntl(file->descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

struct shim_file *shim_arena_create(void)
{
    return shim_file_adopt(shim_memory_file("scif-pages", ARENA_SIZE));
}

int shim_arena_take_lot(struct shim_file *arena, bool was_shared, uint64_t *offset)
{
    size_t index = arena->first_free_lot;

    while (index < arena->lot_count && arena->lots[index].taken)
        index++;
    if (index == arena->lot_count) {
        struct shim_lot *lots = reallocarray(arena->lots, index + 1, sizeof(*lots));

        if (lots == NULL)
            return -ENOMEM;
        arena->lots = lots;
        arena->lot_count++;
    }
    arena->lots[index] = (struct shim_lot){.taken = true, .was_shared = was_shared};
    arena->first_free_lot = index + 1;
    *offset = index * SHIM_LOT_SIZE;
    return 0;
}

struct shim_lot *shim_lot_of_region(const struct shim_region *region)
{
    struct shim_file *file = region->shared ? shim_file_find(&region->extent) : NULL;
    const uint64_t index = region->extent.offset / SHIM_LOT_SIZE;

    return file && index < file->lot_count ? &file->lots[index] : NULL;
}

bool shim_file_set_has(const struct shim_file_set *set, const struct shim_file *file)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->files[i] == file)
            return true;
    }
    return false;
}

int shim_file_set_add(struct shim_file_set *set, struct shim_file *file)
{
    if (shim_file_set_has(set, file))
        return 0;
    struct shim_file **grown = reallocarray(set->files, set->count + 1, sizeof(struct shim_file *));
    if (grown == NULL)
        return -ENOMEM;
    set->files = grown;
    set->files[set->count++] = file;
    file->references++;
    return 0;
}

void shim_file_set_clear(struct shim_file_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        set->files[i]->references--;
    free(set->files);
    *set = (struct shim_file_set){0};
}

/* Returns whether this process still maps any of the file's lots. */
static bool empty_dead_lots(struct shim_file *file)
{
    bool any_mapped = false;

    for (size_t index = 0; index < file->lot_count; index++) {
        struct shim_lot *lot = &file->lots[index];
        const uint64_t offset = index * SHIM_LOT_SIZE;

        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): `lots` holds `lot_count`. */
        any_mapped |= lot->mapped;
        if (lot->taken && !lot->mapped && !shim_file_locked(file, offset, SHIM_LOT_SIZE) &&
            fallocate(file->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                      (off_t)SHIM_LOT_SIZE) == 0) {
            lot->taken = false;
            file->first_free_lot = shim_min(file->first_free_lot, index);
        }
        lot->mapped = false;
    }
    return any_mapped;
}

static bool mark_lot(const struct shim_region *region, void *count)
{
    struct shim_lot *lot = shim_lot_of_region(region);

    if (lot)
        lot->mapped = true;
    ++*(uint64_t *)count;
    return true;
}

void shim_files_collect(void)
{
    uint64_t count = 0;

    /* Marks that a failure leaves behind only spare their lots once. */
    if (shim_maps_visit(mark_lot, &count) < 0)
        return;
    mappings_unpaid = count - shim_min(count, FEW_MAPPINGS);
    for (struct shim_file **link = &files; *link;) {
        struct shim_file *file = *link;

        if (empty_dead_lots(file) || file->references > 0) {
            link = &file->next;
            continue;
        }
        *link = file->next;
        close(file->descriptor);
        free(file->lots);
        free(file);
    }
}

void shim_files_collect_if_due(uint64_t length)
{
    mappings_unpaid -=
        shim_min(mappings_unpaid, MAPPINGS_PER_REGISTRATION + length / BYTES_PER_MAPPING);
    if (mappings_unpaid == 0)
        shim_files_collect();
}

void shim_files_disown(void)
{
    for (struct shim_file *file = files; file; file = file->next)
        file->lot_count = file->first_free_lot = 0;
}
