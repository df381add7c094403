/* pcomm_allreduce, which records nothing.
 *
 * Device memory goes through recorded channels (allreduce_pieces.c). So does host memory, unless
 * all ranks are on one node and can share memory (shm/reduce.c). Between the two kinds, the hosts
 * reduce, and a bounce buffer carries the data from or to the device. */
#include <stdlib.h>

#include "base/pause.h"
#include "base/trace.h"
#include "bootstrap/nodes.h"
#include "gpu/bounce.h"
#include "gpu/mover.h"
#include "patterns/allreduce_pieces.h"

#define CALL "pcomm_allreduce"
#define SMALLEST_PAGE 4096

typedef struct {
  MPI_Datatype type;
  MPI_Op handle;
  pcomm_element element;
  pcomm_op op;
} operation;

/* What a context keeps for its calls. */
typedef struct {
  pcomm_attachment attachment; /* first, so that it leads to the rest */
  pcomm_context *context;
  pcomm_order order; /* of all that the calls launch; open once one has used the device */
  pcomm_bounce bounce;
  pcomm_shm_reducer shm;
  bool tried_shm;
  pcomm_label label;
  pcomm_pieces pieces;
  operation last; /* the latest that had one of MPI's own types, whose handles are never reused */
} reducer;

typedef struct {
  pcomm_reduce_job job;
  bool from_device;
  pcomm_whereabouts memory;
  bool to_device; /* apart from the other, since one load of both would wait for their stores */
  pcomm_stream stream;
  uint64_t capture;
} request;

static pcomm_reduce_job part_of(const pcomm_reduce_job *job, uint64_t at) {
  return (pcomm_reduce_job){job->send + at, job->recv + at,
                            pcomm_min(job->bytes - at, PCOMM_BOUNCE_BYTES), job->element, job->op};
}

/* ---- The arguments ---- */

/* pcomm's 16-bit floats count as predefined. */
static pcomm_status find_element(MPI_Datatype type, pcomm_element *element) {
  MPI_Datatype carrier;
  if (pcomm_element_of(type, element) || pcomm_pair_of(type, element, &carrier) == PCOMM_OK)
    return PCOMM_OK;
  PCOMM_TRY(pcomm_datatype_scalar(type, element));
  if (element->size == 2 &&
      (element->kind == PCOMM_KIND_FLOAT || element->kind == PCOMM_KIND_BFLOAT))
    return PCOMM_OK;
  int ints, addresses, types, combiner;
  PCOMM_TRY(PCOMM_MPI(MPI_Type_get_envelope, type, &ints, &addresses, &types, &combiner));
  if (combiner == MPI_COMBINER_NAMED)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "pcomm cannot reduce this predefined datatype");
  if (combiner == MPI_COMBINER_F90_REAL || combiner == MPI_COMBINER_F90_COMPLEX ||
      combiner == MPI_COMBINER_F90_INTEGER)
    return PCOMM_OK;
  return PCOMM_FAIL(PCOMM_ERR_ARG,
                    "the datatype is not predefined; pcomm_allreduce_init takes any");
}

__attribute__((noinline)) static pcomm_status decode(MPI_Datatype type, MPI_Op op,
                                                     pcomm_reduce_job *job) {
  MPI_Datatype carrier;
  PCOMM_TRY(find_element(type, &job->element));
  if (op == MPI_MINLOC || op == MPI_MAXLOC) PCOMM_TRY(pcomm_pair_of(type, &job->element, &carrier));
  return pcomm_allreduce_op(op, job->element, &job->op);
}

static pcomm_status find_operation(reducer *self, MPI_Datatype type, MPI_Op op,
                                   pcomm_reduce_job *job) {
  if (self && self->last.op && self->last.type == type && self->last.handle == op) {
    job->element = self->last.element;
    job->op = self->last.op;
    return PCOMM_OK;
  }
  PCOMM_TRY(decode(type, op, job));
  if (self && pcomm_element_of(type, &(pcomm_element){0}))
    self->last = (operation){type, op, job->element, job->op};
  return PCOMM_OK;
}

static pcomm_status locate(const void *data, request *asked, bool *on_device) {
  const uint64_t bytes = asked->job.bytes;
  if (!data) return PCOMM_FAIL(PCOMM_ERR_ARG, "the buffer is NULL, but not empty");
  if (bytes > INT64_MAX || (uintptr_t)data > INT64_MAX - bytes)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the buffer reaches outside the address space");
  return pcomm_locate_bytes(data, bytes, &asked->memory, on_device);
}

static pcomm_status read_buffers(const void *send, void *recv, size_t count, request *asked) {
  pcomm_reduce_job *job = &asked->job;
  if (recv == MPI_IN_PLACE)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "MPI_IN_PLACE goes in `send`, not in `recv`");
  job->send = send == MPI_IN_PLACE ? recv : send;
  job->recv = recv;
  if (__builtin_mul_overflow(count, job->element.size, &job->bytes)) job->bytes = UINT64_MAX;
  PCOMM_TRY(locate(job->recv, asked, &asked->to_device));
  asked->from_device = asked->to_device;
  if (job->send == job->recv) return PCOMM_OK;
  const uintptr_t from = (uintptr_t)job->send, to = (uintptr_t)job->recv;
  /* Asking CUDA takes as long as a small allreduce on the host, whose two are often local
   * variables. */
  const bool one_page = ((from ^ to) | (from ^ (from + job->bytes - 1))) < SMALLEST_PAGE;
  if (!one_page || !asked->memory.pageable)
    PCOMM_TRY(locate(job->send, asked, &asked->from_device));
  if (from < to + job->bytes && to < from + job->bytes)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "`send` overlaps `recv`, but is not the same");
  return PCOMM_OK;
}

static pcomm_status check_stream(const reducer *self, request *asked) {
  const bool uses_device = asked->from_device || asked->to_device;
  const pcomm_gpu *gpu = self ? self->order.gpu : NULL;
  if (gpu && asked->memory.owner >= 0 && asked->memory.owner != gpu->device.ordinal)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the buffer is on device %d, but earlier calls used device %d",
                      asked->memory.owner, gpu->device.ordinal);
  if (uses_device && asked->stream == PCOMM_STREAM_NONE)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "device memory needs a stream and not PCOMM_STREAM_NONE");
  PCOMM_TRY(pcomm_order_capture(asked->stream, &asked->capture));
  if (!asked->capture) return PCOMM_OK;
  if (!asked->from_device || !asked->to_device)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "a call with host memory cannot be captured");
  return pcomm_pieces_capturable(self ? &self->pieces : &(pcomm_pieces){0}, &asked->job);
}

/* ---- Setting up, and tearing down ---- */

/* After a failure: waits until no kernel can touch the program's buffers any more. */
static pcomm_status await_kernels(reducer *self) {
  for (pcomm_grace grace = pcomm_grace_begin(self->context); !pcomm_order_has_ended(&self->order);)
    if (!pcomm_grace_lasts(&grace))
      return PCOMM_FAIL(PCOMM_ERR_TIMEOUT,
                        "rank %d cannot free its context yet: it has failed, and the GPU still "
                        "holds the buffers of a pcomm_allreduce; keep them, and free it again",
                        self->context->rank);
  return PCOMM_OK;
}

/* It leaves the reducer attached only while something still holds the program's buffers. */
static pcomm_status detach(pcomm_attachment *attachment) {
  reducer *self = (reducer *)attachment;
  pcomm_context *context = self->context;
  const pcomm_status drained = self->order.gpu ? pcomm_order_await(&self->order) : PCOMM_OK;
  if (drained != PCOMM_OK) (void)pcomm_context_fail(context, drained); /* the caller reports it */
  if (pcomm_context_failed(context)) PCOMM_TRY(await_kernels(self));
  PCOMM_TRY(pcomm_pieces_free(&self->pieces));
  pcomm_shm_reducer_close(&self->shm);
  pcomm_bounce_close(&self->bounce);
  pcomm_order_close(&self->order);
  pcomm_monitor_unlabel(&context->monitor, &self->label);
  context->reducer = NULL;
  free(self);
  return PCOMM_OK;
}

static pcomm_status open_device(reducer *self, const request *asked) {
  const pcomm_whereabouts *memory = &asked->memory;
  if (!self->order.gpu) {
    pcomm_gpu *gpu;
    PCOMM_TRY(pcomm_gpu_get(self->context, memory->owner >= 0 ? memory->owner : memory->current,
                            memory->context, &gpu));
    PCOMM_TRY(pcomm_gpu_prepare(gpu));
    PCOMM_TRY(pcomm_order_open(&self->order, gpu));
  }
  if (asked->from_device == asked->to_device || self->bounce.memory) return PCOMM_OK;
  return pcomm_bounce_open(&self->bounce, &self->order);
}

static bool could_share_memory(const pcomm_context *context) {
  return context->nodes->leaders.count == 1 &&
         pcomm_route_allowed(&context->settings, PCOMM_ROUTE_SHM);
}

static pcomm_status open_shm(reducer *self, pcomm_status local) {
  pcomm_context *context = self->context;
  self->tried_shm = true;
  pcomm_monitor_label(&context->monitor, &self->label, ++context->commits, CALL);
  if (context->trace) pcomm_trace_name(context->trace, &self->label);
  return pcomm_shm_reducer_open(&self->shm, context, self->label.object, local);
}

/* Makes all that the call lacks. `local` is this rank's status so far. */
static pcomm_status prepare(reducer *self, const request *asked, pcomm_status local) {
  pcomm_context *context = self->context;
  const pcomm_reduce_job *job = &asked->job;
  if (local == PCOMM_OK && (asked->from_device || asked->to_device))
    local = open_device(self, asked);
  if (asked->from_device && asked->to_device)
    return pcomm_pieces_prepare(&self->pieces, context, job, true, self->order.gpu, local);
  if (context->size == 1) return local;
  if (!self->tried_shm && could_share_memory(context)) PCOMM_TRY(open_shm(self, local));
  if (self->shm.slots) return local;
  if (asked->from_device == asked->to_device)
    return pcomm_pieces_prepare(&self->pieces, context, job, false, NULL, local);
  /* The bounce buffer's parts have two sizes at most. */
  const pcomm_reduce_job first = part_of(job, 0);
  const pcomm_reduce_job last = part_of(job, job->bytes - job->bytes % PCOMM_BOUNCE_BYTES);
  PCOMM_TRY(pcomm_pieces_prepare(&self->pieces, context, &first, false, NULL, local));
  return pcomm_pieces_prepare(&self->pieces, context, &last, false, NULL, local);
}

/* With no memory a rank still takes part in the set-up, on its stack, to tell the others. */
__attribute__((noinline)) static pcomm_status attach(pcomm_context *context, const request *asked) {
  reducer spare = {.context = context}, *self = calloc(1, sizeof *self);
  if (!self) {
    const pcomm_status status = prepare(&spare, asked, PCOMM_NO_MEMORY());
    pcomm_monitor_unlabel(&context->monitor, &spare.label);
    return status;
  }
  *self = (reducer){{detach}, .context = context};
  context->reducer = &self->attachment;
  return PCOMM_OK;
}

/* ---- Reducing ---- */

static pcomm_status on_hosts(reducer *self, const pcomm_reduce_job *job, uint64_t total) {
  if (self->shm.slots) return pcomm_shm_reduce(&self->shm, job, total);
  if (self->context->size > 1)
    return pcomm_pieces_run(&self->pieces, job, false, PCOMM_STREAM_NONE, 0);
  if (job->send != job->recv) memcpy(job->recv, job->send, job->bytes);
  return PCOMM_OK;
}

static pcomm_status on_devices(reducer *self, const request *asked) {
  const pcomm_reduce_job *job = &asked->job;
  pcomm_stream stream = asked->stream;
  pcomm_status status = PCOMM_OK;
  PCOMM_TRY(pcomm_order_begin(&self->order, &stream, asked->capture));
  if (self->context->size > 1 || job->send != job->recv)
    status = pcomm_pieces_run(&self->pieces, job, true, stream, asked->capture);
  return pcomm_order_end(&self->order, stream, asked->capture, status);
}

static pcomm_status ask_for(reducer *self, const request *asked, uint64_t at) {
  if (at >= asked->job.bytes) return PCOMM_OK;
  const pcomm_reduce_job part = part_of(&asked->job, at);
  return pcomm_bounce_ask(&self->bounce, part.send, part.bytes, asked->stream);
}

/* Each part is fetched while the one before is reduced. */
static pcomm_status from_device(reducer *self, const request *asked) {
  PCOMM_TRY(ask_for(self, asked, 0));
  for (uint64_t at = 0; at < asked->job.bytes; at += PCOMM_BOUNCE_BYTES) {
    pcomm_reduce_job part = part_of(&asked->job, at);
    char *fetched;
    PCOMM_TRY(ask_for(self, asked, at + PCOMM_BOUNCE_BYTES));
    PCOMM_TRY(pcomm_bounce_take(&self->bounce, part.bytes, &fetched));
    part.send = fetched;
    PCOMM_TRY(on_hosts(self, &part, asked->job.bytes));
  }
  return PCOMM_OK;
}

static pcomm_status to_device(reducer *self, const request *asked) {
  for (uint64_t at = 0; at < asked->job.bytes; at += PCOMM_BOUNCE_BYTES) {
    pcomm_reduce_job part = part_of(&asked->job, at);
    PCOMM_TRY(pcomm_bounce_claim(&self->bounce, &part.recv));
    PCOMM_TRY(on_hosts(self, &part, asked->job.bytes));
    PCOMM_TRY(pcomm_bounce_give(&self->bounce, asked->job.recv + at, part.bytes, asked->stream));
  }
  return PCOMM_OK;
}

static pcomm_status run(reducer *self, const request *asked) {
  if (asked->from_device)
    return asked->to_device ? on_devices(self, asked) : from_device(self, asked);
  if (pcomm_stream_may_use(&asked->memory, asked->stream))
    PCOMM_TRY(pcomm_gpu_fence(self->context, self->order.gpu, asked->stream, CALL));
  return asked->to_device ? to_device(self, asked) : on_hosts(self, &asked->job, asked->job.bytes);
}

static pcomm_status reduce(pcomm_context *context, const request *asked) {
  if (!context->reducer) PCOMM_TRY(attach(context, asked));
  reducer *self = (reducer *)context->reducer;
  PCOMM_TRY(prepare(self, asked, PCOMM_OK));
  const uint64_t begin = context->observed ? pcomm_trace_enter(PCOMM_TRACE_EXCHANGE_CALL) : 0;
  const pcomm_status status = run(self, asked);
  if (begin) pcomm_trace_leave(context, PCOMM_TRACE_EXCHANGE_CALL, self->label.object, 0, begin);
  return status;
}

pcomm_status pcomm_allreduce(pcomm_context *context, const void *send, void *recv, size_t count,
                             MPI_Datatype type, MPI_Op op, pcomm_stream stream) {
  PCOMM_NEED(context);
  PCOMM_TRY(pcomm_context_status(context));
  if (!count) return PCOMM_OK;
  PCOMM_TRY(pcomm_mpi_alive());
  request asked; /* the next three calls fill in the rest; clearing it would show in a small call */
  asked.memory = (pcomm_whereabouts){.owner = -1, .current = -1};
  asked.stream = stream;
  pcomm_status status = find_operation((reducer *)context->reducer, type, op, &asked.job);
  if (status == PCOMM_OK) status = read_buffers(send, recv, count, &asked);
  if (status == PCOMM_OK) status = check_stream((const reducer *)context->reducer, &asked);
  if (status != PCOMM_OK) return PCOMM_FAIL(status, "%s: %s", CALL, pcomm_error_text());
  status = reduce(context, &asked);
  /* The ranks may no longer be in step. A capture has sent nothing. */
  return status == PCOMM_OK || asked.capture ? status : pcomm_context_fail(context, status);
}
