/* Serves the calls of the drop-in libibverbs, by passing them to the adapter. */
#include <errno.h>
#include <search.h>

#include "os/memory.h"
#include "tools/exec/allocate.h"
#include "tools/exec/session.h"
#include "util/bytes.h"

static int compare_handles(const void *left, const void *right)
{
    const uint32_t *handles[] = {left, right};

    return (*handles[0] > *handles[1]) - (*handles[0] < *handles[1]);
}

static struct exec_object *find(const struct exec_context *context, uint32_t handle)
{
    struct exec_object **found = tfind(&handle, &context->objects, compare_handles);

    return found ? *found : NULL;
}

static struct exec_object *find_kind(const struct exec_context *context, uint32_t handle,
                                     enum ferry_hca_verb made_by)
{
    struct exec_object *object = find(context, handle);

    return object && object->made_by == made_by ? object : NULL;
}

static struct exec_context *context_of(struct ferry_hca_user *user)
{
    return FERRY_CONTAINER(user, struct exec_context, user);
}

static void set_readable(struct ferry_hca_user *user, uint32_t handle, uint64_t cookie,
                         bool readable)
{
    struct exec_context *context = context_of(user);
    struct exec_object *channel = find_kind(context, handle, FERRY_HCA_CREATE_CHANNEL);

    (void)cookie;
    if (channel || !handle)
        exec_queue_set(channel ? &channel->channel : &context->async, readable);
}

static uint8_t *pollable_flag(const struct exec_object *cq)
{
    return &cq->context->process->page->pollable[ferry_handle_index(cq->cq.place)];
}

static void set_pollable(struct ferry_hca_user *user, uint32_t handle, uint64_t cookie,
                         bool pollable)
{
    const struct exec_object *cq = find_kind(context_of(user), handle, FERRY_HCA_CREATE_CQ);

    (void)cookie;
    if (!cq)
        return;
    __atomic_store_n(pollable_flag(cq), pollable, __ATOMIC_SEQ_CST);
    cq->context->process->wanted |= pollable;
}

static int open_context(struct exec_call *call)
{
    struct exec_process *process = call->process;
    struct exec_session *session = process->session;
    const uint32_t index = call->message.number;

    if (index >= session->options->adapters)
        return -ENODEV;

    struct exec_context *context = EXEC_NEW(struct exec_context);
    context->handle = ferry_table_add(&session->contexts, &ferry_system_allocator, context);
    const int status = context->handle ? exec_queue_open(&context->async) : -ENOMEM;
    if (status) {
        if (context->handle)
            ferry_table_remove(&session->contexts, context->handle);
        free(context);
        return status;
    }
    context->user = (struct ferry_hca_user){.process = &process->sim,
                                            .read = exec_memory_read,
                                            .write = exec_memory_write,
                                            .readable = set_readable,
                                            .pollable = set_pollable};
    context->process = process;
    context->adapter_index = index;
    ferry_list_init(&context->oldest_first);
    ferry_list_append(&process->contexts, &context->link);
    context->adapter = ferry_hca_open(session->adapters[index], &context->user);
    call->message.handle = context->handle;
    call->descriptor = context->async.theirs;
    return 0;
}

/* Takes what an object needs here, before the adapter makes it. */
static int prepare(struct exec_object *object, const struct ferry_hca_call *control)
{
    struct ferry_table *places = &object->context->process->places;

    if (object->made_by == FERRY_HCA_CREATE_CHANNEL)
        return exec_queue_open(&object->channel);
    if (object->made_by != FERRY_HCA_CREATE_CQ)
        return 0;
    if (places->count < FERRY_VERBS_CQS_MAX)
        object->cq.place = ferry_table_add(places, &ferry_system_allocator, object);
    object->cq.channel = control->handle;
    return object->cq.place ? 0 : -ENOMEM;
}

static void discard(struct exec_object *object)
{
    struct exec_context *context = object->context;

    if (object->made_by == FERRY_HCA_CREATE_CHANNEL)
        exec_queue_close(&object->channel);
    if (object->made_by == FERRY_HCA_CREATE_MR)
        exec_memory_release(object, false);
    if (object->made_by == FERRY_HCA_CREATE_CQ) {
        *pollable_flag(object) = false;
        ferry_table_remove(&context->process->places, object->cq.place);
    }
    if (ferry_list_linked(&object->link))
        tdelete(object, &context->objects, compare_handles);
    ferry_list_remove(&object->link);
    free(object);
}

static void close_context(struct exec_context *context, bool orderly)
{
    ferry_hca_close(context->adapter, orderly);
    FERRY_LIST_EACH(node, &context->oldest_first)
        discard(FERRY_CONTAINER(node, struct exec_object, link));
    exec_queue_close(&context->async);
    ferry_table_remove(&context->process->session->contexts, context->handle);
    ferry_list_remove(&context->link);
    free(context);
}

static int create(struct exec_context *context, struct exec_call *call)
{
    struct ferry_hca_call *control = &call->message.control;
    struct exec_object *object = EXEC_NEW(struct exec_object);

    object->made_by = control->verb;
    object->origin = call->process->origin;
    object->context = context;

    int status = prepare(object, control);
    if (status) {
        free(object);
        return status;
    }
    status = ferry_hca_call(context->adapter, control);
    if (status) {
        discard(object);
        return status;
    }
    object->handle = control->handle;
    exec_need(tsearch(object, &context->objects, compare_handles));
    ferry_list_append(&context->oldest_first, &object->link);
    if (object->made_by == FERRY_HCA_CREATE_CHANNEL)
        call->descriptor = object->channel.theirs;
    if (object->made_by == FERRY_HCA_CREATE_CQ)
        call->message.number = ferry_handle_index(object->cq.place);
    if (object->made_by == FERRY_HCA_CREATE_MR)
        object->mr.registration = control->with.registration;
    if (object->made_by == FERRY_HCA_CREATE_QP) {
        object->qp.number = control->with.qp.setup.number;
        exec_faults_aim(object);
    }
    return 0;
}

static int control_adapter(struct exec_context *context, struct exec_call *call)
{
    struct ferry_hca_call *control = &call->message.control;
    const uint32_t verb = control->verb;

    control->tag = call->process->origin;
    if (verb >= FERRY_HCA_CREATE_PD && verb <= FERRY_HCA_CREATE_AH)
        return create(context, call);

    const uint32_t named = control->handle;
    const int status = ferry_hca_call(context->adapter, control);
    if (verb == FERRY_HCA_DESTROY && status == -EBUSY && find(context, named))
        find(context, named)->was_busy = true;

    struct exec_object *object =
        status ? NULL : find(context, verb == FERRY_HCA_GET_EVENT ? control->handle : named);
    if (!object)
        return status;
    if (verb == FERRY_HCA_DESTROY) {
        if (object->made_by == FERRY_HCA_CREATE_MR)
            exec_memory_release(object, call->message.number);
        discard(object);
    } else if (object->made_by == FERRY_HCA_CREATE_CQ && verb != FERRY_HCA_RESIZE_CQ) {
        object->cq.armed = verb == FERRY_HCA_ARM_CQ;
    }
    return 0;
}

/* Whether the payload is as long as it should be. Past the limit there is none. */
static bool carries(const struct exec_call *call, uint32_t count, uint32_t most, size_t each)
{
    return count > most || call->size == count * each;
}

static int post_send(struct exec_context *context, struct exec_call *call)
{
    struct exec_session *session = call->process->session;
    struct ferry_hca_send *send = &call->message.send;

    if (send->flags & FERRY_HCA_INLINE
            ? !carries(call, send->inline_length, FERRY_HCA_INLINE_MAX, 1)
            : !carries(call, send->piece_count, FERRY_HCA_PIECES_MAX, sizeof(call->pieces[0])))
        return -EINVAL;
    send->tag = call->process->origin;
    exec_memory_check_use(context, send, call->pieces, send->piece_count);

    const int status = ferry_hca_post_send(context->adapter, call->message.number, send,
                                           call->pieces, call->bytes);
    struct exec_object *qp = find_kind(context, call->message.number, FERRY_HCA_CREATE_QP);
    if (status || !qp)
        return status;
    session->outcome->posted++;
    if (exec_faults_strike(qp))
        exec_cm_lose_adapter(session, context->adapter_index);
    return 0;
}

static int post_receive(struct exec_context *context, struct exec_call *call)
{
    struct ferry_hca_receive *receive = &call->message.receive;

    if (!carries(call, receive->piece_count, FERRY_HCA_PIECES_MAX, sizeof(call->pieces[0])))
        return -EINVAL;
    receive->tag = call->process->origin;
    exec_memory_check_use(context, NULL, call->pieces, receive->piece_count);
    return ferry_hca_post_receive(context->adapter, call->message.number, receive, call->pieces);
}

static int poll_queue(struct exec_context *context, struct exec_call *call)
{
    struct exec_process *process = call->process;

    const int count =
        ferry_hca_poll(context->adapter, call->message.number, process->origin, call->completions,
                       ferry_min32(call->message.count, FERRY_VERBS_COMPLETIONS_MAX));
    if (count < 0)
        return count;
    call->message.count = (uint32_t)count;
    return 0;
}

/* perftest leaves a completion queue, and qperf a domain that it tried to free too soon. Such
 * leftovers hold no key and reach no peer, and by themselves are only a note. */
static bool leaks_at_close(struct exec_context *context)
{
    const struct exec_process *process = context->process;
    bool leaks = process->session->options->all_leaks;

    FERRY_LIST_EACH(node, &context->oldest_first) {
        const struct exec_object *object = FERRY_CONTAINER(node, struct exec_object, link);

        leaks |= !object->was_busy && object->made_by != FERRY_HCA_CREATE_CQ &&
                 object->made_by != FERRY_HCA_CREATE_CHANNEL;
    }
    if (!leaks && !ferry_list_empty(&context->oldest_first))
        exec_note(
            process->session, "close",
            "%s closes an adapter with objects not destroyed; --all-leaks makes that a finding",
            process->program);
    return leaks;
}

/* The kernel takes back what a process has at its exit, and many programs count on that. */
static void judge_exit(struct exec_process *process)
{
    const struct exec_object *oldest = NULL;
    uint32_t count = 0;

    FERRY_LIST_EACH(node, &process->contexts) {
        FERRY_LIST_EACH(link, &FERRY_CONTAINER(node, struct exec_context, link)->oldest_first) {
            if (!count++)
                oldest = FERRY_CONTAINER(link, struct exec_object, link);
        }
    }
    if (oldest && process->session->options->all_leaks)
        exec_report(process, oldest->origin, FERRY_HCA_RULE_LEFT_BEHIND,
                    "the process exits with %u objects, of which this call made the oldest", count);
    else if (oldest)
        exec_note(process->session, "exit",
                  "%s exits with %u objects not destroyed; --all-leaks makes that a finding",
                  process->program, count);
}

int exec_verbs_serve(struct exec_call *call)
{
    struct exec_process *process = call->process;
    const struct ferry_verbs_message *message = &call->message;

    if (message->call == FERRY_VERBS_OPEN)
        return open_context(call);
    if (message->call == FERRY_VERBS_EXIT) {
        judge_exit(process);
        return 0;
    }

    struct exec_context *context = ferry_table_find(&process->session->contexts, message->handle);
    if (!context || context->process != process)
        return -EBADF;
    switch (message->call) {
    case FERRY_VERBS_CLOSE:
        close_context(context, leaks_at_close(context));
        return 0;
    case FERRY_VERBS_CONTROL:
        return control_adapter(context, call);
    case FERRY_VERBS_POST_SEND:
        return post_send(context, call);
    case FERRY_VERBS_POST_RECEIVE:
        return post_receive(context, call);
    case FERRY_VERBS_POLL:
        return poll_queue(context, call);
    default:
        return -EINVAL;
    }
}

void exec_verbs_forget(struct exec_process *process)
{
    FERRY_LIST_EACH(node, &process->contexts)
        close_context(FERRY_CONTAINER(node, struct exec_context, link), false);
    ferry_table_free(&process->places, &ferry_system_allocator);
}

bool exec_verbs_missed_wake_up(struct exec_process *process)
{
    for (uint32_t i = 0; i < process->places.capacity; i++) {
        const struct exec_object *cq = process->places.entries[i].object;
        const struct exec_object *channel =
            cq ? find_kind(cq->context, cq->cq.channel, FERRY_HCA_CREATE_CHANNEL) : NULL;

        if (channel && cq->cq.armed && *pollable_flag(cq) && !channel->channel.raised)
            return true;
    }
    return false;
}
