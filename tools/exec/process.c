/* A process that has connected: its messages, and its death. */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tools/exec/allocate.h"
#include "tools/exec/session.h"

struct exec_process *exec_process_open(struct exec_session *session, int socket)
{
    struct exec_process *process = EXEC_NEW(struct exec_process);
    struct ucred peer = {0};
    socklen_t size = sizeof(peer);
    char file[PATH_MAX] = "";
    char path[64];

    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    snprintf(path, sizeof(path), "/proc/%d/exe", (int)peer.pid);
    ferry_string_copy(process->program, sizeof(process->program),
                      readlink(path, file, sizeof(file) - 1) > 0 ? basename(file) : "unknown");

    ferry_sim_process_init(&process->sim, &session->machine, session->outcome->processes++,
                           process->program);
    process->session = session;
    process->socket = socket;
    process->pid = peer.pid;
    ferry_list_init(&process->contexts);
    ferry_list_init(&process->cm_channels);
    ferry_list_init(&process->cm_ids);
    ferry_list_append(&session->living, &process->link);
    return process;
}

void exec_process_close(struct exec_process *process)
{
    process->vanished = true;
    exec_cm_forget(process);
    exec_verbs_forget(process);
    exec_stacks_free(&process->stacks);
    ferry_text_free(&process->allowed);
    if (process->page)
        munmap(process->page, sizeof(*process->page));
    process->page = NULL;
    close(process->socket);
    ferry_list_remove(&process->link);
    ferry_list_append(&process->session->dead, &process->link);
}

static int greet(struct exec_call *call)
{
    struct exec_process *process = call->process;

    if (call->message.number != FERRY_VERBS_VERSION || process->page)
        return -EPROTO;
    ferry_text_add(&process->allowed, call->message.text);
    call->descriptor = memfd_create("ferry exec", MFD_CLOEXEC);
    if (call->descriptor < 0 || ftruncate(call->descriptor, sizeof(*process->page)))
        return -errno;

    void *page =
        mmap(NULL, sizeof(*process->page), PROT_READ | PROT_WRITE, MAP_SHARED, call->descriptor, 0);
    if (page == MAP_FAILED)
        return -errno;
    process->page = page;
    return 0;
}

static void name_unsupported(const struct exec_call *call)
{
    const struct ferry_verbs_message *message = &call->message;
    char what[sizeof(message->stack.name) + sizeof(message->text) + sizeof(" with ")];

    snprintf(what, sizeof(what), "%s%s%s", message->stack.name, message->text[0] ? " with " : "",
             message->text);
    exec_note(call->process->session, what, "%s is not supported, and fails in %s", what,
              call->process->program);
}

static int dispatch(struct exec_call *call)
{
    struct exec_process *process = call->process;
    struct ferry_verbs_message *message = &call->message;

    message->stack.name[sizeof(message->stack.name) - 1] = '\0';
    if (message->call <= FERRY_VERBS_UNSUPPORTED)
        message->text[sizeof(message->text) - 1] = '\0';
    if (message->call == FERRY_VERBS_HELLO)
        return greet(call);
    if (!process->page)
        return -EPROTO;
    process->origin =
        exec_origin_of(&process->session->origins, &process->stacks, process->pid, &message->stack);
    process->sim.tag = process->origin;
    switch (message->call) {
    case FERRY_VERBS_UNSUPPORTED:
        name_unsupported(call);
        return 0;
    case FERRY_VERBS_UNMAP:
        exec_memory_unmap(process, message->range.address, message->range.length);
        return 0;
    case FERRY_VERBS_UNACKNOWLEDGED:
        exec_report(process, process->origin, EXEC_RULE_UNACKNOWLEDGED,
                    "%u of the object's events are not acknowledged, and this call would wait for "
                    "them for ever",
                    message->number);
        return 0;
    default:
        return message->call < FERRY_VERBS_CM_CREATE_CHANNEL ? exec_verbs_serve(call)
                                                             : exec_cm_serve(call);
    }
}

/* A process has one call at a time, so there is always room for the answer. */
static bool answer(struct exec_call *call)
{
    const struct ferry_verbs_message *message = &call->message;
    const bool polled = message->call == FERRY_VERBS_POLL && !message->status;
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    struct iovec parts[] = {
        {&call->message, sizeof(*message)},
        {call->completions, polled ? message->count * sizeof(call->completions[0]) : 0}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2};

    if (call->descriptor >= 0 && !message->status) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &call->descriptor, sizeof(int));
        header.msg_control = &control;
        header.msg_controllen = sizeof(control);
    }
    return sendmsg(call->process->socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

bool exec_process_serve(struct exec_process *process)
{
    struct exec_call call;
    struct iovec parts[] = {{&call.message, sizeof(call.message)},
                            {call.bytes, sizeof(call.bytes)}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
    const ssize_t length = recvmsg(process->socket, &header, MSG_DONTWAIT);

    if (length < (ssize_t)sizeof(call.message))
        return length < 0 && (errno == EAGAIN || errno == EINTR);
    call.process = process;
    call.size = (size_t)length - sizeof(call.message);
    call.descriptor = -1;
    call.message.status = -dispatch(&call);

    const bool answered = answer(&call);
    if (call.message.call == FERRY_VERBS_HELLO && call.descriptor >= 0)
        close(call.descriptor);
    return answered;
}

void exec_processes_wake(struct exec_session *session)
{
    FERRY_LIST_EACH(node, &session->living) {
        struct exec_process *process = FERRY_CONTAINER(node, struct exec_process, link);

        if (process->wanted && __atomic_exchange_n(&process->page->napping, 0, __ATOMIC_SEQ_CST))
            syscall(SYS_futex, &process->page->napping, FUTEX_WAKE, INT32_MAX);
        process->wanted = false;
    }
}

void exec_processes_free(struct exec_session *session)
{
    FERRY_LIST_EACH(node, &session->living)
        exec_process_close(FERRY_CONTAINER(node, struct exec_process, link));
    FERRY_LIST_EACH(node, &session->dead)
        free(FERRY_CONTAINER(node, struct exec_process, link));
}
