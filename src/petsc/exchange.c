#include <petsc/private/sfimpl.h>

#include <stdio.h>

#include "exchange.h"

enum { SEND_MOVABLE, RECEIVE_MOVABLE };

/* VecScatterRemap changes the roots' indices in place. Its only trace is that it sets a length to
 * -1. To PETSc any negative length means "unknown", so -2 can mark the indices as seen. */
#define REMAPPED (-1)
#define SEEN (-2)

/* ---- The graph ---- */

/* The ranks that one end's edges lead to. This rank comes first, if it is among them. */
typedef struct {
  __typeof__(((PetscSF)NULL)->nranks) count; /* its type depends on PETSc's version */
  const PetscMPIInt *ranks;
  const PetscInt *offsets, *indices;
} peers;

static PetscErrorCode get_peers(PetscSF sf, int end, peers *self) {
  if (end == PCOMM_SF_ROOTS)
    PetscCall(PetscSFGetLeafRanks(sf, &self->count, &self->ranks, &self->offsets, &self->indices));
  else
    *self = (peers){sf->nranks, sf->ranks, sf->roffset, sf->rmine};
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_graph_forget(pcomm_sf_graph *graph) {
  PetscCall(pcomm_sf_edges_destroy(&graph->remote[PCOMM_SF_ROOTS]));
  PetscCall(pcomm_sf_edges_destroy(&graph->remote[PCOMM_SF_LEAVES]));
  PetscCall(pcomm_sf_edges_destroy(&graph->local));
  graph->known = false;
  return PETSC_SUCCESS;
}

static PetscErrorCode learn(pcomm_sf_graph *graph) {
  PetscSF sf = graph->sf;
  peers roots, leaves;
  if (graph->known && sf->vscat.from_n != REMAPPED) return PETSC_SUCCESS;
  PetscCall(pcomm_sf_graph_forget(graph));
  PetscCall(get_peers(sf, PCOMM_SF_ROOTS, &roots));
  PetscCall(get_peers(sf, PCOMM_SF_LEAVES, &leaves));
  const PetscInt own = leaves.offsets[sf->ndranks];
  const PetscInt at_roots = roots.offsets[roots.count] - own;
  const PetscInt at_leaves = leaves.offsets[leaves.count] - own;
  PetscCall(pcomm_sf_edges_create(own, roots.indices, leaves.indices, &graph->local));
  PetscCall(pcomm_sf_edges_create(at_roots, at_roots ? roots.indices + own : NULL, NULL,
                                  &graph->remote[PCOMM_SF_ROOTS]));
  PetscCall(pcomm_sf_edges_create(at_leaves, NULL, at_leaves ? leaves.indices + own : NULL,
                                  &graph->remote[PCOMM_SF_LEAVES]));
  if (sf->vscat.from_n == REMAPPED) sf->vscat.from_n = SEEN;
  graph->known = true;
  return PETSC_SUCCESS;
}

/* ---- The channel ---- */

static bool on_device(const pcomm_sf_array *array) {
  return PetscMemTypeDevice(array->memory);
}

static bool uses_device(const pcomm_sf_exchange *self) {
  return on_device(&self->sends.buffer);
}

void pcomm_sf_exchange_observe(pcomm_sf_exchange *self) {
  if (on_device(&self->operation.source) || on_device(&self->operation.target))
    self->sends.buffer.memory = self->receives.buffer.memory = PETSC_MEMTYPE_DEVICE;
}

static PetscErrorCode record_messages(pcomm_sf_exchange *self, pcomm_channel *channel, bool sends) {
  PetscSF sf = self->graph->sf;
  pcomm_sf_messages *messages = sends ? &self->sends : &self->receives;
  pcomm_sf_array *buffer = &messages->buffer;
  const size_t unit = self->operation.unit.bytes;
  peers to;
  PetscCall(
      get_peers(sf, sends == self->operation.reduces ? PCOMM_SF_LEAVES : PCOMM_SF_ROOTS, &to));
  const size_t total = (size_t)(to.offsets[to.count] - to.offsets[sf->ndranks]) * unit;
  if (total) PetscCall(PetscSFMalloc(sf, buffer->memory, total, (void **)&buffer->data));
  messages->base = buffer->data;
  messages->count = (size_t)(to.count - sf->ndranks);
  messages->bytes = total;
  PCOMM_CALL(pcomm_movable_init(channel, buffer->data, total));
  char *next = buffer->data;
  for (PetscInt i = sf->ndranks; i < to.count; i++) {
    const size_t bytes = (size_t)(to.offsets[i + 1] - to.offsets[i]) * unit;
    PCOMM_CALL(sends ? pcomm_send_init(channel, next, bytes, MPI_BYTE, to.ranks[i], 0)
                     : pcomm_recv_init(channel, next, bytes, MPI_BYTE, to.ranks[i], 0));
    next += bytes;
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode record(void *data, pcomm_channel *channel) {
  pcomm_sf_exchange *self = data;
  const char *forest = ((PetscObject)self->graph->sf)->name;
  char name[64];
  (void)snprintf(name, sizeof name, "%.40s %s", forest ? forest : "PetscSF",
                 self->operation.reduces ? "reduce" : "broadcast");
  PCOMM_CALL(pcomm_channel_set_name(channel, name));
  PetscCall(record_messages(self, channel, true));
  PetscCall(record_messages(self, channel, false));
  return PETSC_SUCCESS;
}

static PetscErrorCode free_buffers(pcomm_sf_exchange *self) {
  pcomm_sf_array *buffers[] = {&self->sends.buffer, &self->receives.buffer};
  for (int i = 0; i < 2; i++)
    PetscCall(PetscSFFree(self->graph->sf, buffers[i]->memory, buffers[i]->data));
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_exchange_commit(pcomm_sf_exchange *self, pcomm_sf_subject subject) {
  PetscSF sf = self->graph->sf;
  const bool willing = !uses_device(self) || pcomm_sf_takes_device(sf);
  PetscCall(pcomm_sf_commit(PetscObjectComm((PetscObject)sf), subject, willing, record, self,
                            &self->channel));
  if (!self->channel) PetscCall(free_buffers(self));
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_exchange_destroy(pcomm_sf_exchange *self) {
  if (self->channel && self->channel->handle && uses_device(self))
    PCOMM_CALL(pcomm_fence(self->channel->handle, PCOMM_STREAM_NONE));
  PetscCall(pcomm_sf_retire(&self->channel));
  return free_buffers(self);
}

/* ---- What -log_view counts ---- */

#if !defined(PETSC_USE_LOG)
#define COUNT(counter, more) (void)(more)
#elif PETSC_VERSION_LT(3, 19, 0)
#define COUNT(counter, more) counter += (PetscLogDouble)(more)
#else
#define COUNT(counter, more)                                                                       \
  PetscCall(PetscAddLogDouble(&counter, &counter##_th, (PetscLogDouble)(more)))
#endif

static PetscErrorCode log_round(const pcomm_sf_exchange *self) {
  const pcomm_sf_operation *op = &self->operation;
  COUNT(petsc_isend_ct, self->sends.count);
  COUNT(petsc_isend_len, self->sends.bytes);
  COUNT(petsc_irecv_ct, self->receives.count);
  COUNT(petsc_irecv_len, self->receives.bytes);
  if (op->op != MPI_REPLACE && op->unit.element == MPIU_SCALAR)
    PetscCall(PetscLogFlops((PetscLogDouble)self->receives.bytes / sizeof(PetscScalar)));
  return PETSC_SUCCESS;
}

/* ---- Rounds ---- */

/* Whether the remote edges' part of the source, or of the target, meets any other part of the two
 * that is written, or that is read while it is written. */
static bool is_entangled(const pcomm_sf_exchange *self, bool is_source) {
  const pcomm_sf_operation *op = &self->operation;
  const pcomm_sf_graph *graph = self->graph;
  const int from = op->reduces, to = !op->reduces;
  const pcomm_sf_ends *sent = &graph->remote[from].ends[from];
  const pcomm_sf_ends *received = &graph->remote[to].ends[to];
  const pcomm_sf_ends *local = graph->local.ends;
  const char *source = op->source.data, *target = op->target.data;
  const size_t unit = op->unit.bytes;
  if (pcomm_sf_overlap(sent, source, received, target, unit)) return true;
  if (is_source) return pcomm_sf_overlap(sent, source, &local[to], target, unit);
  return pcomm_sf_overlap(received, target, &local[from], source, unit) ||
         pcomm_sf_overlap(received, target, &local[to], target, unit);
}

static bool rebind(pcomm_sf_exchange *self, size_t movable, const char *base) {
  pcomm_sf_messages *messages = movable == SEND_MOVABLE ? &self->sends : &self->receives;
  if (base != messages->base && pcomm_rebind(self->channel->handle, movable, base) != PCOMM_OK)
    return false;
  messages->base = base;
  return true;
}

/* Points the messages straight at the program's array, where PETSc would too, or else at the
 * buffer. pcomm refuses an array whose memory does not suit the channel. */
static PetscErrorCode aim(pcomm_sf_exchange *self, size_t movable) {
  const pcomm_sf_operation *op = &self->operation;
  const bool sends = movable == SEND_MOVABLE;
  const int end = sends == op->reduces ? PCOMM_SF_LEAVES : PCOMM_SF_ROOTS;
  const pcomm_sf_ends *ends = &self->graph->remote[end].ends[end];
  const pcomm_sf_array *array = sends ? &op->source : &op->target;
  const pcomm_sf_array *buffer = sends ? &self->sends.buffer : &self->receives.buffer;
  if (!buffer->data) return PETSC_SUCCESS;
  const bool direct = ends->consecutive && (sends || op->op == MPI_REPLACE) &&
                      on_device(array) == on_device(buffer) && !is_entangled(self, sends);
  if (direct && rebind(self, movable, array->data + (size_t)ends->begin * op->unit.bytes))
    return PETSC_SUCCESS;
  PetscCheck(rebind(self, movable, buffer->data), PETSC_COMM_SELF, PETSC_ERR_LIB, "pcomm: %s",
             pcomm_last_error());
  return PETSC_SUCCESS;
}

static PetscErrorCode get_stream(const pcomm_sf_exchange *self, pcomm_stream *stream) {
  *stream = PCOMM_STREAM_NONE;
  if (uses_device(self)) PetscCall(pcomm_sf_stream(stream));
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_exchange_begin(pcomm_sf_exchange *self) {
  pcomm_sf_graph *graph = self->graph;
  pcomm_sf_operation pack = self->operation;
  pcomm_stream stream;
  PetscCall(learn(graph));
  PetscCall(aim(self, SEND_MOVABLE));
  PetscCall(aim(self, RECEIVE_MOVABLE));
  pack.target = self->sends.buffer;
  pack.op = MPI_REPLACE;
  if (self->sends.base == self->sends.buffer.data)
    PetscCall(pcomm_sf_edges_move(&graph->remote[pack.reduces], &pack, graph->sf));
  PetscCall(get_stream(self, &stream));
  PetscCall(PetscLogEventBegin(pcomm_sf.start_event, graph->sf, 0, 0, 0));
  PCOMM_CALL(pcomm_start(self->channel->handle, stream));
  PetscCall(PetscLogEventEnd(pcomm_sf.start_event, graph->sf, 0, 0, 0));
  self->channel->open = true;
  PetscCall(log_round(self));
  return pcomm_sf_edges_move(&graph->local, &self->operation, graph->sf);
}

/* PETSc may next wait for the stream, and so for a peer, with no MPI progress. That peer may be in
 * a rendezvous that needs some. */
static PetscErrorCode keep_progress(const pcomm_sf_exchange *self, pcomm_stream stream) {
  bool unsettled;
  PetscCall(pcomm_sf_any_unsettled(&unsettled));
  if (unsettled) PCOMM_CALL(pcomm_fence(self->channel->handle, stream));
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_exchange_end(pcomm_sf_exchange *self) {
  pcomm_sf_graph *graph = self->graph;
  pcomm_sf_operation unpack = self->operation;
  pcomm_stream stream;
  PetscCall(get_stream(self, &stream));
  self->channel->open = false;
  PCOMM_CALL(pcomm_wait(self->channel->handle, stream));
  if (uses_device(self)) PetscCall(keep_progress(self, stream));
  unpack.source = self->receives.buffer;
  if (self->receives.base == self->receives.buffer.data)
    PetscCall(pcomm_sf_edges_move(&graph->remote[!unpack.reduces], &unpack, graph->sf));
  return PETSC_SUCCESS;
}
