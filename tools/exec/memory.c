/* The memory of other processes. Nothing is pinned: the adapter reaches whatever is mapped at an
 * address now, where hardware would reach the pages that were there at registration. The two differ
 * only after an unmap, which is therefore watched. */
#include <errno.h>
#include <inttypes.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/memory.h"
#include "tools/exec/session.h"
#include "util/bytes.h"

static struct exec_process *owner_of(struct ferry_hca_user *user)
{
    return exec_process_of(user->process);
}

static bool copied(struct exec_process *process, ssize_t done, uint32_t length)
{
    struct exec_session *session = process->session;

    if (done >= 0 || errno == EFAULT)
        return done == (ssize_t)length;
    process->vanished = true;
    if (errno != ESRCH)
        session->trouble = ferry_fail_errno(
            session->error,
            "the adapter cannot reach the memory of process %d (%s), which must be dumpable and of "
            "this user: process_vm_readv",
            (int)process->pid, process->program);
    return false;
}

bool exec_memory_read(struct ferry_hca_user *user, uint64_t address, uint8_t *to, uint32_t length)
{
    struct exec_process *process = owner_of(user);
    const struct iovec ours = {to, length};
    const struct iovec theirs = {(void *)(uintptr_t)address, length};

    return copied(process, process_vm_readv(process->pid, &ours, 1, &theirs, 1, 0), length);
}

bool exec_memory_write(struct ferry_hca_user *user, uint64_t address, const uint8_t *from,
                       uint32_t length)
{
    struct exec_process *process = owner_of(user);
    const struct iovec ours = {(void *)from, length};
    /* The kernel may copy one piece in any order, and programs poll the last byte. */
    const struct iovec theirs[] = {{(void *)(uintptr_t)address, length - 1},
                                   {(void *)(uintptr_t)(address + length - 1), 1}};
    /* But a word that another thread may be reading is stored whole. */
    const struct iovec word = {(void *)(uintptr_t)address, length};
    const bool split = length > sizeof(uint64_t);

    process->wanted = true;
    return copied(process,
                  process_vm_writev(process->pid, &ours, 1, split ? theirs : &word, 1 + split, 0),
                  length);
}

/* These libraries watch for unmapped memory themselves, and deregister it later. */
static bool is_cached(const struct exec_object *region)
{
    static const char *const caches[] = {"libuct", "libfabric", "libopen-pal",
                                         "libmpi", "mca_",      "libferry.so"};
    const struct exec_origins *origins = &region->context->process->session->origins;

    for (size_t i = 0; i < FERRY_COUNT_OF(caches); i++) {
        if (exec_origin_passes_through(origins, region->origin, caches[i]))
            return true;
    }
    return false;
}

static void report_unmapped(const struct exec_object *region, struct exec_process *process,
                            const char *what)
{
    const struct ferry_hca_registration *registration = &region->mr.registration;

    exec_report(process, process->origin, FERRY_HCA_RULE_UNMAPPED,
                "the region of %" PRIu64 " bytes at %#" PRIx64 " (lkey %#x) %s",
                registration->length, registration->address, registration->local_key, what);
}

static void unmap_region(struct exec_object *region, uint64_t start, uint64_t end)
{
    const struct ferry_hca_registration *registration = &region->mr.registration;
    struct exec_process *process = region->context->process;

    start = ferry_max64(start, registration->address);
    end = ferry_min64(end, registration->address + registration->length);
    if (start >= end)
        return;
    region->mr.unmapped_start = start - registration->address + registration->iova;
    region->mr.unmapped_end = end - registration->address + registration->iova;
    ferry_list_append(&process->session->unmapped, &region->mr.link);
    if (!is_cached(region))
        report_unmapped(region, process, "is unmapped before ibv_dereg_mr");
}

void exec_memory_unmap(struct exec_process *process, uint64_t address, uint64_t length)
{
    const uint64_t page = (uint64_t)getpagesize();

    FERRY_LIST_EACH(node, &process->contexts) {
        FERRY_LIST_EACH(link, &FERRY_CONTAINER(node, struct exec_context, link)->oldest_first) {
            struct exec_object *object = FERRY_CONTAINER(link, struct exec_object, link);

            if (object->made_by == FERRY_HCA_CREATE_MR)
                unmap_region(object, address, address + (length + page - 1) / page * page);
        }
    }
}

void exec_memory_release(struct exec_object *region, bool missing)
{
    if (missing && !is_cached(region))
        report_unmapped(region, region->context->process, "was freed before it was deregistered");
    ferry_list_remove(&region->mr.link);
}

static bool touches_hole(const struct exec_object *region, uint64_t address, uint64_t length)
{
    return length && address < region->mr.unmapped_end &&
           address + length > region->mr.unmapped_start;
}

void exec_memory_check_use(struct exec_context *context, const struct ferry_hca_send *send,
                           const struct ferry_hca_piece *pieces, uint32_t count)
{
    const bool remote =
        send && send->opcode != FERRY_HCA_SEND && send->opcode != FERRY_HCA_SEND_IMMEDIATE;
    const bool local = !(send && (send->flags & FERRY_HCA_INLINE)) && count <= FERRY_HCA_PIECES_MAX;

    FERRY_LIST_EACH(node, &context->process->session->unmapped) {
        const struct exec_object *region = FERRY_CONTAINER(node, struct exec_object, mr.link);
        uint64_t length = send && !local ? send->inline_length : 0;
        bool used = false;

        for (uint32_t i = 0; local && i < count; i++) {
            length += pieces[i].length;
            used |= region->context == context &&
                    pieces[i].key == region->mr.registration.local_key &&
                    touches_hole(region, pieces[i].address, pieces[i].length);
        }
        used |= remote && send->remote_key == region->mr.registration.remote_key &&
                touches_hole(region, send->remote_address, length);
        if (used)
            report_unmapped(region, context->process, "is used, though it has been unmapped");
    }
}
