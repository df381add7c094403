/* Replays rounds. A round starts its first step; its wait ends that one and runs the rest. */
#include "channel/channel.h"

#include "base/pause.h"
#include "base/trace.h"
#include "gpu/mover.h"

#define LONGEST_GAP_NS 2000000

typedef pcomm_status (*work)(pcomm_channel *channel, pcomm_stream stream);

static pcomm_status start_step(const pcomm_step *step, pcomm_stream stream) {
  for (size_t m = 0; m < step->count; m++)
    if (step->movers[m]->ops->start)
      PCOMM_TRY(step->movers[m]->ops->start(step->movers[m], stream));
  return PCOMM_OK;
}

static pcomm_status wait_step(const pcomm_step *step, pcomm_stream stream) {
  for (size_t m = step->count; m-- > 0;)
    if (step->movers[m]->ops->wait) PCOMM_TRY(step->movers[m]->ops->wait(step->movers[m], stream));
  return PCOMM_OK;
}

/* Only the innermost mover can fuse: any other must let those inside it start before it waits. */
PCOMM_INLINE pcomm_status run_step(const pcomm_step *step, pcomm_stream stream) {
  pcomm_mover *inner = step->movers[step->count - 1];
  if (step->count == 1 && inner->ops->exchange) return inner->ops->exchange(inner, stream);
  pcomm_step outer = *step;
  if (inner->ops->exchange) outer.count--;
  PCOMM_TRY(start_step(&outer, stream));
  if (inner->ops->exchange) PCOMM_TRY(inner->ops->exchange(inner, stream));
  return wait_step(&outer, stream);
}

static PCOMM_HOT pcomm_status run_from(pcomm_channel *channel, size_t first, pcomm_stream stream) {
  for (size_t s = first; s < channel->binding.steps.count; s++) {
    const pcomm_step *step = &channel->binding.steps.at[s];
    if (step->joins) return pcomm_gpu_run_steps(step->movers[0], step->joins, stream);
    PCOMM_TRY(run_step(step, stream));
  }
  return PCOMM_OK;
}

static pcomm_status start(pcomm_channel *channel, pcomm_stream stream) {
  channel->step = 0;
  channel->tests.first = 0;
  channel->rounds++;
  return start_step(&channel->binding.steps.at[0], stream);
}

static pcomm_status wait(pcomm_channel *channel, pcomm_stream stream) {
  PCOMM_TRY(wait_step(&channel->binding.steps.at[channel->step], stream));
  return run_from(channel, channel->step + 1, stream);
}

static pcomm_status exchange(pcomm_channel *channel, pcomm_stream stream) {
  channel->rounds++;
  return run_from(channel, 0, stream);
}

static pcomm_status next_step(pcomm_channel *channel, pcomm_stream stream) {
  PCOMM_TRY(wait_step(&channel->binding.steps.at[channel->step], stream));
  return start_step(&channel->binding.steps.at[++channel->step], stream);
}

/* The context has failed with `status`, so no round will end. */
static pcomm_status abandon(pcomm_channel *channel, pcomm_status status) {
  (void)pcomm_steps_call_off(&channel->binding); /* the free waits for what that leaves */
  return status;
}

/* Does `job` on the channel's device, after the channel's earlier work. */
PCOMM_INLINE pcomm_status perform(pcomm_channel *channel, work job, pcomm_stream stream,
                                  uint64_t capture) {
  if (!channel->binding.steps.count) return PCOMM_OK;
  pcomm_order *order = channel->info.gpu ? &channel->order : NULL;
  if (order) PCOMM_TRY(pcomm_order_begin(order, &stream, capture));
  pcomm_status status = job(channel, stream);
  if (order) status = pcomm_order_end(order, stream, capture, status);
  /* Part of a round may have gone out, so the ranks are no longer in step. A capture sends none. */
  if (status == PCOMM_OK || capture) return status;
  return abandon(channel, pcomm_context_fail(channel->info.context, status));
}

pcomm_status pcomm_channel_run(pcomm_channel *channel, pcomm_stream stream, uint64_t capture) {
  const pcomm_status status = exchange(channel, stream);
  if (status == PCOMM_OK || capture) return status;
  return abandon(channel, pcomm_context_fail(channel->info.context, status));
}

/* The checks that every call on a round begins with. */
PCOMM_INLINE pcomm_status enter(pcomm_channel *channel, const char *call, pcomm_stream stream,
                                uint64_t *capture) {
  *capture = 0;
  pcomm_status health = channel ? pcomm_context_status(channel->info.context) : PCOMM_OK;
  if (health != PCOMM_OK) return abandon(channel, health);
  if (!channel || channel->state != PCOMM_CHANNEL_COMMITTED)
    return pcomm_channel_check(channel, call);
  return pcomm_order_capture(stream, capture);
}

static pcomm_status check_stream(const pcomm_channel *channel, const char *call,
                                 pcomm_stream stream) {
  if (stream != PCOMM_STREAM_NONE || !channel->info.gpu) return PCOMM_OK;
  return PCOMM_FAIL(
      PCOMM_ERR_ARG,
      "%s: channel %u holds device memory, so it needs a stream and not PCOMM_STREAM_NONE", call,
      channel->info.number);
}

/* Checks that a round can begin, and waits until the host's buffers hold what it is to send. */
static pcomm_status prepare_start(const pcomm_channel *channel, const char *call,
                                  pcomm_stream stream, uint64_t capture) {
  if (channel->open)
    return PCOMM_FAIL(PCOMM_ERR_STATE, "%s: channel %u has a round open; wait for it first", call,
                      channel->info.number);
  if (capture && !channel->capturable)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED,
                      "%s: channel %u cannot be captured, because on %s it holds host memory, "
                      "takes the staged route or waits on the host",
                      call, channel->info.number,
                      channel->binding.blocks ? "this rank" : "another rank");
  PCOMM_TRY(check_stream(channel, call, stream));
  if (!pcomm_stream_may_use(&channel->memory, stream)) return PCOMM_OK;
  return pcomm_gpu_fence(channel->info.context, channel->info.gpu, stream, call);
}

/* Ends a wait or an exchange, which has run the host's part of the round. */
PCOMM_INLINE pcomm_status finish(pcomm_channel *channel, pcomm_status status) {
  if (status != PCOMM_OK || !channel->counted[PCOMM_SIDE_HOST].count) return status;
  return pcomm_counts_report(channel, PCOMM_SIDE_HOST);
}

PCOMM_INLINE pcomm_status call_start(pcomm_channel *channel, pcomm_stream stream) {
  uint64_t capture;
  PCOMM_TRY(enter(channel, "pcomm_start", stream, &capture));
  PCOMM_TRY(prepare_start(channel, "pcomm_start", stream, capture));
  PCOMM_TRY(perform(channel, start, stream, capture));
  channel->open = true;
  channel->capture = capture;
  return PCOMM_OK;
}

PCOMM_INLINE pcomm_status call_wait(pcomm_channel *channel, pcomm_stream stream) {
  uint64_t capture;
  PCOMM_TRY(enter(channel, "pcomm_wait", stream, &capture));
  if (!channel->open)
    return channel->info.gpu && stream != PCOMM_STREAM_NONE
               ? pcomm_order_follow(&channel->order, stream, capture)
               : PCOMM_OK;
  PCOMM_TRY(check_stream(channel, "pcomm_wait", stream));
  if (capture && !channel->capture)
    return PCOMM_FAIL(channel->capturable ? PCOMM_ERR_STATE : PCOMM_ERR_UNSUPPORTED,
                      "pcomm_wait: channel %u was started outside this capture",
                      channel->info.number);
  channel->open = false;
  /* That start exists only in its graph, so dropping it is the one way on. */
  if (capture != channel->capture)
    return PCOMM_FAIL(PCOMM_ERR_STATE,
                      "pcomm_wait: channel %u was started in a capture that this wait is not part "
                      "of; the round is dropped, and that graph must not be launched",
                      channel->info.number);
  return finish(channel, perform(channel, wait, stream, capture));
}

PCOMM_INLINE pcomm_status call_exchange(pcomm_channel *channel, pcomm_stream stream) {
  uint64_t capture;
  PCOMM_TRY(enter(channel, "pcomm_exchange", stream, &capture));
  PCOMM_TRY(prepare_start(channel, "pcomm_exchange", stream, capture));
  return finish(channel, perform(channel, exchange, stream, capture));
}

/* On the device it works in pcomm's own stream, and only once the channel's launches have run, so
 * that nothing there ever waits. Sets `late`, unless the step's wait would wait for no peer. */
static pcomm_status test_step(pcomm_channel *channel, pcomm_stream *stream, pcomm_cause *late) {
  const pcomm_step *step = &channel->binding.steps.at[channel->step];
  pcomm_order *order = channel->info.gpu ? &channel->order : NULL;
  bool idle = true;
  if (order) PCOMM_TRY(pcomm_order_idle(order, &idle));
  if (!idle) {
    *late = PCOMM_LATE_UNKNOWN;
    return PCOMM_OK;
  }
  if (order) PCOMM_TRY(pcomm_order_aside(order, stream));
  pcomm_status status = PCOMM_OK;
  for (size_t m = 0; m < step->count && status == PCOMM_OK; m++)
    if (step->movers[m]->ops->test)
      status = step->movers[m]->ops->test(step->movers[m], *stream, late);
  if (order) pcomm_order_back(order);
  /* A test moves data too, and what it has dropped will never come. */
  return status == PCOMM_OK ? status
                            : abandon(channel, pcomm_context_fail(channel->info.context, status));
}

static pcomm_status test(pcomm_channel *channel, pcomm_cause *late) {
  for (pcomm_stream stream = NULL;;) {
    PCOMM_TRY(test_step(channel, &stream, late));
    if (late->what || channel->step + 1 == channel->binding.steps.count) return PCOMM_OK;
    PCOMM_TRY(perform(channel, next_step, stream, 0));
  }
}

/* A loop of tests warns by the clock. Towards its timeout, only short gaps between tests count: in
 * a longer one the program was at work, or suspended. */
static pcomm_status keep_deadline(pcomm_channel *channel, pcomm_cause late) {
  pcomm_context *context = channel->info.context;
  pcomm_watch *watch = &context->monitor.watch;
  pcomm_test_clock *clock = &channel->tests;
  const uint64_t now = pcomm_now();
  if (!clock->first || memcmp(&late, &clock->cause, sizeof late) != 0)
    *clock = (pcomm_test_clock){late, now, now, 0};
  if (now - clock->last <= LONGEST_GAP_NS) clock->polled += now - clock->last;
  clock->last = now;
  const bool warns = watch->warn_ns && now - clock->first >= watch->warn_ns;
  const bool gives_up = watch->timeout_ns && clock->polled >= watch->timeout_ns;
  if (warns) pcomm_warn_once(watch, late);
  if (gives_up) pcomm_halt(watch, late);
  const pcomm_status status = warns || gives_up ? pcomm_context_poll(context) : PCOMM_OK;
  return status == PCOMM_OK ? status : abandon(channel, status);
}

static pcomm_status call_test(pcomm_channel *channel, int *ready) {
  uint64_t capture;
  PCOMM_TRY(enter(channel, "pcomm_test", NULL, &capture));
  if (channel->open && channel->capture)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "pcomm_test: channel %u was started in a capture",
                      channel->info.number);
  pcomm_cause late = {0};
  if (channel->open && channel->binding.steps.count) PCOMM_TRY(test(channel, &late));
  *ready = !late.what;
  if (*ready) return PCOMM_OK;
  pcomm_progress(channel->info.context);
  return late.what == PCOMM_LATE_UNKNOWN.what ? PCOMM_OK : keep_deadline(channel, late);
}

static pcomm_status call_fence(pcomm_channel *channel, pcomm_stream stream) {
  uint64_t capture;
  PCOMM_TRY(enter(channel, "pcomm_fence", stream, &capture));
  PCOMM_TRY(pcomm_gpu_fence(channel->info.context, channel->info.gpu, stream, "pcomm_fence"));
  if (channel->info.gpu) PCOMM_TRY(pcomm_order_await(&channel->order));
  return pcomm_counts_report(channel, PCOMM_SIDE_DEVICE);
}

/* ---- The public calls, in the trace and in NVTX ranges if anyone is looking ---- */

static bool is_observed(const pcomm_channel *channel) {
  return __builtin_expect(channel && channel->info.context->observed, 0);
}

static void leave(const pcomm_channel *channel, pcomm_trace_kind kind, uint64_t begin) {
  pcomm_context *context = channel->info.context;
  /* The host cannot count the rounds that graphs and kernels run. */
  uint64_t round = channel->capturable ? 0 : context->last_round + channel->starts;
  pcomm_trace_leave(context, kind, channel->info.number, round, begin);
}

__attribute__((noinline)) static pcomm_status observe(pcomm_channel *channel, pcomm_stream stream,
                                                      work call, pcomm_trace_kind kind) {
  uint64_t begin = pcomm_trace_enter(kind);
  bool starts = !channel->open && (call == call_start || call == call_exchange);
  pcomm_status status = call(channel, stream);
  channel->starts +=
      starts && (status == PCOMM_OK || status == PCOMM_ERR_TIMEOUT || status == PCOMM_ERR_CAPACITY);
  leave(channel, kind, begin);
  return status;
}

PCOMM_HOT pcomm_status pcomm_start(pcomm_channel *channel, pcomm_stream stream) {
  if (is_observed(channel)) return observe(channel, stream, call_start, PCOMM_TRACE_START_CALL);
  return call_start(channel, stream);
}

PCOMM_HOT pcomm_status pcomm_wait(pcomm_channel *channel, pcomm_stream stream) {
  if (is_observed(channel)) return observe(channel, stream, call_wait, PCOMM_TRACE_WAIT_CALL);
  return call_wait(channel, stream);
}

PCOMM_HOT pcomm_status pcomm_exchange(pcomm_channel *channel, pcomm_stream stream) {
  if (is_observed(channel))
    return observe(channel, stream, call_exchange, PCOMM_TRACE_EXCHANGE_CALL);
  return call_exchange(channel, stream);
}

pcomm_status pcomm_fence(pcomm_channel *channel, pcomm_stream stream) {
  if (is_observed(channel)) return observe(channel, stream, call_fence, PCOMM_TRACE_FENCE_CALL);
  return call_fence(channel, stream);
}

pcomm_status pcomm_test(pcomm_channel *channel, int *ready) {
  PCOMM_NEED(ready);
  *ready = 0;
  if (!is_observed(channel)) return call_test(channel, ready);
  uint64_t begin = pcomm_trace_enter(PCOMM_TRACE_TEST_CALL);
  pcomm_status status = call_test(channel, ready);
  /* A loop of tests would fill the log. */
  leave(channel, *ready ? PCOMM_TRACE_TEST_CALL : PCOMM_TRACE_NONE, begin);
  return status;
}
