/* The life of a plan in a channel, and its rounds.
 *
 * On the device the whole plan is launched by wait: a kernel that start had launched would hold the
 * stream until every peer had started too. */
#include <stdlib.h>

#include "base/pause.h"
#include "base/trace.h"
#include "plan/host.h"
#include "plan/task.h"
#include "plan/trace.h"

static plan_task *task_of(pcomm_mover *mover) {
  return (plan_task *)(void *)((char *)mover - offsetof(plan_task, mover));
}

/* ---- The host: one CTA, in the calling thread ---- */

static bool execute(plan_task *task, const plan_thread *me) {
  return pcomm_plan_host_execute(&task->next, me, task->run);
}

static bool execute_traced(plan_task *task, const plan_thread *me) {
  plan_traced now = plan_trace_begin(task->next, me, pcomm_trace_track(), task->traced_step++);
  bool good = execute(task, me);
  plan_trace_end(now, me);
  return good;
}

static pcomm_status advance(plan_task *task, bool block, bool *done) {
  const plan_code *code = &task->code;
  const plan_thread me = {code, *code->launches, 0, 1};
  const plan_word *end = code->words + code->begin[1];
  while (task->next < end && (block || pcomm_plan_host_ready(task->next, &me, task->run)))
    if (!(code->log.events ? execute_traced(task, &me) : execute(task, &me)))
      return pcomm_gave_up(task->context);
  *done &= task->next == end;
  return PCOMM_OK;
}

static void begin_launch(plan_task *task) {
  ++*task->code.launches;
  task->next = task->code.words;
  task->traced_step = 0;
}

static pcomm_status host_start(pcomm_mover *mover, pcomm_stream stream) {
  (void)stream;
  begin_launch(task_of(mover));
  return advance(task_of(mover), false, &(bool){true});
}

static pcomm_status host_wait(pcomm_mover *mover, pcomm_stream stream) {
  (void)stream;
  return advance(task_of(mover), true, &(bool){true});
}

static pcomm_status host_exchange(pcomm_mover *mover, pcomm_stream stream) {
  begin_launch(task_of(mover));
  return host_wait(mover, stream);
}

/* A plan's wait is for no one rank. */
static pcomm_cause unfinished(const plan_task *task, uint64_t round) {
  return (pcomm_cause){round, PCOMM_AWAIT_MESSAGE, task->code.object, -1, PCOMM_TAG_COLLECTIVE};
}

static pcomm_status host_test(pcomm_mover *mover, pcomm_stream stream, pcomm_cause *late) {
  plan_task *task = task_of(mover);
  bool done = true;
  (void)stream;
  PCOMM_TRY(advance(task, false, &done));
  if (!done) *late = unfinished(task, *task->code.launches);
  return PCOMM_OK;
}

static const pcomm_mover_ops host_ops = {
    .start = host_start, .wait = host_wait, .exchange = host_exchange, .test = host_test};

/* ---- The device ---- */

static pcomm_status device_wait(pcomm_mover *mover, pcomm_stream stream) {
  plan_task *task = task_of(mover);
  if (!task->launched) return pcomm_plan_launch(&task->code, stream);
  task->launched = false;
  return pcomm_cuda_event_await(task->event, stream);
}

/* Ranks that only test must get there too, so the first test launches the plan. It has a stream of
 * its own for that, since nothing may wait for a peer in the one that it is given. */
static pcomm_status device_test(pcomm_mover *mover, pcomm_stream stream, pcomm_cause *late) {
  plan_task *task = task_of(mover);
  bool done = false;
  if (!task->launched) {
    PCOMM_TRY(pcomm_cuda_event_record(task->event, stream));
    PCOMM_TRY(pcomm_cuda_event_await(task->event, task->stream));
    PCOMM_TRY(pcomm_plan_launch(&task->code, task->stream));
    pcomm_status status = pcomm_cuda_event_record(task->event, task->stream);
    /* Without the event, nothing could be ordered after the launch. */
    if (status != PCOMM_OK) return pcomm_context_fail(task->context, status);
    task->launched = true;
  }
  PCOMM_TRY(pcomm_cuda_event_done(task->event, &done));
  if (!done) *late = PCOMM_LATE_UNKNOWN; /* the kernel has a deadline of its own */
  return PCOMM_OK;
}

/* The channel cannot see a launch that a test has made. */
static bool device_call_off(pcomm_mover *mover) {
  plan_task *task = task_of(mover);
  bool done = true;
  return !task->launched ||
         PCOMM_ON_GPU(task->gpu, pcomm_cuda_event_done(task->event, &done)) != PCOMM_OK || done;
}

static const pcomm_mover_ops device_ops = {
    .wait = device_wait, .test = device_test, .call_off = device_call_off};

/* ---- Building and tearing down ---- */

static pcomm_status open_device(plan_task *task) {
  PCOMM_TRY(pcomm_plan_kernel_load());
  PCOMM_TRY(pcomm_cuda_stream_create(&task->stream));
  return pcomm_cuda_event_create(&task->event);
}

static void let_go_of_plan(plan_task *task) {
  pcomm_unrolled_free(&task->unrolled);
  (void)pcomm_plan_free(&task->plan); /* fails only for a NULL handle */
}

static pcomm_status bind(pcomm_task *head, const pcomm_channel_info *info, pcomm_mover **mover) {
  plan_task *task = (plan_task *)head;
  pcomm_gpu *gpu = task->gpu = head->side == PCOMM_SIDE_DEVICE ? info->gpu : NULL;
  pcomm_cuda_context before = NULL;
  task->arena = (pcomm_arena){.context = task->context, .gpu = gpu};
  pcomm_status entered = gpu ? pcomm_cuda_enter(&gpu->device, &before) : PCOMM_OK;
  pcomm_status status = gpu && entered == PCOMM_OK ? open_device(task) : entered;
  status = pcomm_plan_bind(task, info, status);
  if (gpu && entered == PCOMM_OK) pcomm_cuda_leave(&gpu->device, before);
  let_go_of_plan(task);
  task->mover.ops = gpu ? &device_ops : &host_ops;
  *mover = &task->mover;
  return status;
}

static void disconnect(pcomm_task *head) {
  pcomm_plan_unbind((plan_task *)head);
}

static void release(pcomm_task *head) {
  plan_task *task = (plan_task *)head;
  let_go_of_plan(task);
  if (task->stream) PCOMM_TIDY_GPU(task->gpu, pcomm_cuda_stream_destroy(task->stream));
  if (task->event) PCOMM_TIDY_GPU(task->gpu, pcomm_cuda_event_destroy(task->event));
  free(task);
}

pcomm_status pcomm_plan_task_create(pcomm_context *context, const pcomm_plan *plan,
                                    plan_task **task) {
  PCOMM_TRY(PCOMM_ALLOC(*task, 1));
  plan_task *made = *task;
  made->task =
      (pcomm_task){.name = made->name, .bind = bind, .disconnect = disconnect, .release = release};
  made->context = context;
  made->rank = (uint32_t)context->rank;
  made->plan = (pcomm_plan *)plan;
  made->plan->holders++;
  return PCOMM_OK;
}
