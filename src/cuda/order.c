#include "cuda/order.h"

/* Events that closed orders leave for later ones. */
#define MOST_SPARE_EVENTS 64

static pcomm_status take_event(pcomm_gpu *gpu, pcomm_event *event) {
  if (!gpu->spare_events.capacity) PCOMM_TRY(PCOMM_RESERVE(gpu->spare_events, MOST_SPARE_EVENTS));
  if (!gpu->spare_events.count) return PCOMM_ON_GPU(gpu, pcomm_cuda_event_create(event));
  *event = gpu->spare_events.at[--gpu->spare_events.count];
  return PCOMM_OK;
}

static void return_event(pcomm_gpu *gpu, pcomm_event event) {
  if (gpu->spare_events.count < MOST_SPARE_EVENTS)
    gpu->spare_events.at[gpu->spare_events.count++] = event;
  else
    PCOMM_TIDY_GPU(gpu, pcomm_cuda_event_destroy(event));
}

pcomm_status pcomm_order_open(pcomm_order *order, pcomm_gpu *gpu) {
  order->gpu = gpu;
  PCOMM_TRY(take_event(gpu, &order->direct));
  return take_event(gpu, &order->captured);
}

void pcomm_order_close(pcomm_order *order) {
  if (order->captured) return_event(order->gpu, order->captured);
  if (order->direct) return_event(order->gpu, order->direct);
  if (order->detour) PCOMM_TIDY_GPU(order->gpu, pcomm_cuda_stream_destroy(order->detour));
  *order = (pcomm_order){0};
}

/* Notes when a second thread or stream launches on the GPU. */
static void note_user(pcomm_gpu *gpu, pcomm_stream stream) {
  static _Thread_local char thread;
  uintptr_t user = (uintptr_t)&thread ^ (uintptr_t)stream, first = 0;
  if (!atomic_compare_exchange_strong(&gpu->user, &first, user) && first != user)
    gpu->contended = true;
}

/* For a stream that may not be the last launch's. */
static pcomm_status change_stream(pcomm_order *order, pcomm_stream *stream) {
  const pcomm_device *device = &order->gpu->device;
  note_user(order->gpu, *stream);
  PCOMM_TRY(pcomm_cuda_stream_owner(device, order->before, *stream, &order->foreign));
  if (!order->foreign) return PCOMM_OK;
  if (!order->detour) PCOMM_TRY(pcomm_cuda_stream_create(&order->detour));
  order->given = *stream;
  *stream = order->detour;
  return pcomm_cuda_join(order->foreign, order->given, device->context, order->detour);
}

static pcomm_status follow_captured(pcomm_order *order, pcomm_stream *stream, uint64_t capture) {
  PCOMM_TRY(change_stream(order, stream));
  bool moved = capture == order->capture && *stream != order->capture_stream;
  return moved ? pcomm_cuda_event_await(order->captured, *stream) : PCOMM_OK;
}

static pcomm_status follow_direct(pcomm_order *order, pcomm_stream *stream) {
  uint64_t id;
  PCOMM_TRY(pcomm_cuda_stream_id(*stream, &id));
  if (!order->launched || id != order->stream_id || order->before != order->gpu->device.context)
    PCOMM_TRY(change_stream(order, stream));
  if (order->foreign) PCOMM_TRY(pcomm_cuda_stream_id(*stream, &id));
  if (order->launched && id != order->stream_id)
    PCOMM_TRY(pcomm_cuda_event_await(order->direct, *stream));
  order->stream_id = id;
  return PCOMM_OK;
}

PCOMM_HOT pcomm_status pcomm_order_begin(pcomm_order *order, pcomm_stream *stream,
                                         uint64_t capture) {
  const pcomm_device *device = &order->gpu->device;
  order->foreign = NULL;
  if (!capture && order->launched && pcomm_cuda_reenter(device, *stream, order->stream_id)) {
    order->before = device->context;
    return PCOMM_OK;
  }
  PCOMM_TRY(pcomm_cuda_enter(device, &order->before));
  pcomm_status status =
      capture ? follow_captured(order, stream, capture) : follow_direct(order, stream);
  if (status != PCOMM_OK) pcomm_cuda_leave(device, order->before);
  return status;
}

/* The event is recorded now, not when the stream changes: by then the stream may be gone, or hold
 * later work that the channel must not wait for. */
PCOMM_HOT pcomm_status pcomm_order_end(pcomm_order *order, pcomm_stream stream, uint64_t capture,
                                       pcomm_status status) {
  const pcomm_device *device = &order->gpu->device;
  /* A round that has failed may have launched some of its kernels, which the free waits for. */
  pcomm_saved_error failure;
  if (status != PCOMM_OK) pcomm_error_save(&failure, status);
  pcomm_status marked = pcomm_cuda_event_record(capture ? order->captured : order->direct, stream);
  if (marked == PCOMM_OK) {
    order->launched |= !capture;
    order->last_capture = capture;
  }
  if (marked == PCOMM_OK && capture) {
    order->capture = capture;
    order->capture_stream = stream;
  }
  if (marked == PCOMM_OK && order->foreign)
    marked = pcomm_cuda_join(device->context, stream, order->foreign, order->given);
  pcomm_cuda_leave(device, order->before);
  return status != PCOMM_OK ? pcomm_error_restore(&failure) : marked;
}

pcomm_status pcomm_order_follow(pcomm_order *order, pcomm_stream stream, uint64_t capture) {
  if (capture ? capture != order->last_capture : order->last_capture || !order->launched)
    return PCOMM_OK;
  pcomm_gpu *gpu = order->gpu;
  pcomm_event last = capture ? order->captured : order->direct;
  if (!pcomm_cuda_current_context(gpu->device.ordinal))
    return PCOMM_ON_GPU(gpu, pcomm_cuda_event_await(last, stream));
  /* A default stream is then the current context's, which may wait for another's event. */
  PCOMM_TRY(PCOMM_ON_GPU(gpu, PCOMM_OK));
  return pcomm_cuda_event_await(last, stream);
}

pcomm_status pcomm_order_aside(pcomm_order *order, pcomm_stream *stream) {
  *stream = order->gpu->stream;
  return pcomm_cuda_enter(&order->gpu->device, &order->before);
}

void pcomm_order_back(pcomm_order *order) {
  pcomm_cuda_leave(&order->gpu->device, order->before);
}

pcomm_status pcomm_order_idle(pcomm_order *order, bool *idle) {
  *idle = true;
  return order->launched ? PCOMM_ON_GPU(order->gpu, pcomm_cuda_event_done(order->direct, idle))
                         : PCOMM_OK;
}

pcomm_status pcomm_order_await(pcomm_order *order) {
  pcomm_gpu *gpu = order->gpu;
  return order->launched ? PCOMM_ON_GPU(gpu, pcomm_gpu_await_event(gpu->context, order->direct))
                         : PCOMM_OK;
}

pcomm_status pcomm_order_drain(pcomm_order *order) {
  pcomm_gpu *gpu = order->gpu;
  PCOMM_TRY(pcomm_order_await(order));
  return PCOMM_ON_GPU(gpu, pcomm_gpu_await_stream(gpu->context, gpu->stream));
}

bool pcomm_order_has_ended(pcomm_order *order) {
  pcomm_gpu *gpu = order->gpu;
  bool idle = true;
  if (!gpu || pcomm_order_idle(order, &idle) != PCOMM_OK) return true;
  return idle &&
         (PCOMM_ON_GPU(gpu, pcomm_cuda_stream_done(gpu->stream, &idle)) != PCOMM_OK || idle);
}
