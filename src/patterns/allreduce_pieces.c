/* A call goes in pieces of at most PIECE_BYTES. Each size of piece has a channel, for each element,
 * operation and side, so that a usual call is one round of just what the recorded form would do.
 * Channels are never evicted, since ranks could disagree on that. So only the first sizes get their
 * own, and later ones are cut into powers of two. */
#include "patterns/allreduce_pieces.h"

#include <stdlib.h>

#include "bootstrap/nodes.h"
#include "gpu/mover.h"
#include "shm/process.h"

#define PIECE_BYTES (UINT64_C(4) << 20)
#define MOST_EXACT 128
#define MOST_EXACT_BYTES (UINT64_C(16) << 20)

enum { SEND, RECV };

static uint64_t key_of(const pcomm_reduce_job *job, uint64_t bytes, bool on_device) {
  return bytes << 17 | (uint64_t)on_device << 16 | pcomm_reduce_kind(job);
}

static const pcomm_piece_channel *find(const pcomm_pieces *pieces, uint64_t key) {
  for (size_t i = 0; i < pieces->all.count; i++)
    if (pieces->all.at[i].key == key) return &pieces->all.at[i];
  return NULL;
}

typedef struct {
  uint64_t bytes;
  const pcomm_piece_channel *its; /* NULL if that has yet to be made */
} piece;

/* The first piece of the job's last `left` bytes. A size that is refused a channel once always is,
 * so a later call is cut as the first was. */
PCOMM_INLINE piece next_piece(const pcomm_pieces *pieces, const pcomm_reduce_job *job,
                              uint64_t left, bool on_device) {
  uint64_t bytes = pcomm_min(left, PIECE_BYTES);
  const pcomm_piece_channel *its = find(pieces, key_of(job, bytes, on_device));
  if (its || (pieces->exact < MOST_EXACT && pieces->exact_bytes + bytes <= MOST_EXACT_BYTES))
    return (piece){bytes, its};
  bytes = UINT64_C(1) << (63 - __builtin_clzll(bytes));
  return (piece){bytes, find(pieces, key_of(job, bytes, on_device))};
}

pcomm_status pcomm_pieces_capturable(const pcomm_pieces *pieces, const pcomm_reduce_job *job) {
  for (uint64_t left = job->bytes; left;) {
    const piece next = next_piece(pieces, job, left, true);
    if (!next.its)
      return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED,
                        "the first call with this count, type and operation sets them up; make one "
                        "outside the capture");
    if (!next.its->channel->capturable)
      return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "it cannot be captured, because some rank takes the "
                                               "staged route or waits on the host");
    left -= next.bytes;
  }
  return PCOMM_OK;
}

/* ---- Making a channel ---- */

/* The program's buffers may be one, which later calls' need not be. So the channel is recorded on
 * two stand-ins, which last until it is committed. */
static pcomm_status record(pcomm_channel *channel, const pcomm_reduce_job *job, uint64_t bytes,
                           pcomm_arena *stand_ins) {
  pcomm_gpu *gpu = stand_ins->gpu;
  pcomm_buffer buffers[2];
  for (int i = SEND; i <= RECV; i++) {
    pcomm_region region;
    PCOMM_TRY(pcomm_arena_alloc(stand_ins, gpu ? PCOMM_REGION_DEVICE : PCOMM_REGION_PRIVATE,
                                PCOMM_ARENA_DIRTY, bytes, &region));
    PCOMM_TRY(pcomm_movable_init(channel, region.memory, bytes));
    buffers[i] = (pcomm_buffer){.layout = pcomm_layout_contiguous((uintptr_t)region.memory, bytes),
                                .element = job->element,
                                .space = gpu ? PCOMM_SPACE_DEVICE : PCOMM_SPACE_HOST};
  }
  pcomm_channel_label(channel, "pcomm_allreduce");
  return pcomm_allreduce_record(channel, &buffers[SEND], &buffers[RECV], job->op, true);
}

static pcomm_dots_mover *dots_for(const pcomm_channel *channel, pcomm_op op) {
  const pcomm_binding *binding = &channel->binding;
  /* Where nothing blocks the host, a step's one mover is the GPU's. */
  if (binding->blocks || binding->steps.count != 1 ||
      channel->info.context->nodes->leaders.count > 1)
    return NULL;
  return pcomm_dots_mover_create(&channel->info, pcomm_gpu_program(binding->steps.at->movers[0]),
                                 binding->links.at, binding->links.count, op);
}

__attribute__((noinline)) static pcomm_status add(pcomm_pieces *pieces, pcomm_arena stand_ins,
                                                  const pcomm_reduce_job *job, uint64_t bytes,
                                                  pcomm_status status) {
  pcomm_context *context = stand_ins.context;
  pcomm_channel *channel = NULL;
  pcomm_saved_error outcome;
  if (status == PCOMM_OK) status = PCOMM_RESERVE(pieces->all, 1);
  if (status == PCOMM_OK) status = pcomm_channel_create(context, &channel);
  if (status == PCOMM_OK) status = record(channel, job, bytes, &stand_ins);
  const bool recorded = status == PCOMM_OK, on_device = stand_ins.gpu != NULL;
  status = recorded ? pcomm_commit(channel) : pcomm_commit_failure(context, status);
  pcomm_error_save(&outcome, status);
  pcomm_arena_free(&stand_ins);
  if (!recorded || status != PCOMM_OK) {
    (void)pcomm_channel_free(&channel); /* one that is not committed frees without fail */
    return pcomm_error_restore(&outcome);
  }
  context->objects--; /* it is not the program's to free */
  channel->info.mpi_checked = true;
  if (pieces->all.count) pcomm_channel_join(channel, pieces->all.at[0].channel);
  const bool lends = channel->movables.at[SEND].direct || channel->movables.at[RECV].direct;
  pieces->all.at[pieces->all.count++] = (pcomm_piece_channel){
      key_of(job, bytes, on_device), channel, dots_for(channel, job->op), lends};
  if (!(bytes & (bytes - 1))) return PCOMM_OK;
  pieces->exact++;
  pieces->exact_bytes += bytes;
  return PCOMM_OK;
}

pcomm_status pcomm_pieces_prepare(pcomm_pieces *pieces, pcomm_context *context,
                                  const pcomm_reduce_job *job, bool on_device, pcomm_gpu *gpu,
                                  pcomm_status local) {
  for (uint64_t left = job->bytes; left;) {
    const piece next = next_piece(pieces, job, left, on_device);
    if (!next.its)
      PCOMM_TRY(add(pieces, (pcomm_arena){.context = context, .gpu = gpu}, job, next.bytes, local));
    left -= next.bytes;
  }
  return local;
}

/* ---- Using and freeing them ---- */

static pcomm_status run(const pcomm_piece_channel *its, const char *send, char *recv,
                        pcomm_stream stream, uint64_t capture) {
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the job has been prepared */
  if (its->dots) return pcomm_dots_run(its->dots, send, recv, stream);
  pcomm_movable_move(its->channel, SEND, send);
  pcomm_movable_move(its->channel, RECV, recv);
  its->channel->info.aliased = send == recv;
  return pcomm_channel_run(its->channel, stream, capture);
}

/* Commit found the stand-ins fit for other processes to copy. The program's memory may not be. */
static bool is_out_of_reach(const piece *next, const char *send, char *recv) {
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the job has been prepared */
  if (!next->its->lends) return false;
  const uint64_t last = next->bytes - 1;
  const struct iovec ends[] = {
      {(char *)send, 1}, {(char *)send + last, 1}, {recv, 1}, {recv + last, 1}};
  return pcomm_process_readable(ends, 4) < 4;
}

__attribute__((noinline)) static pcomm_status run_on_copy(pcomm_pieces *pieces, const piece *next,
                                                          const char *send, char *recv) {
  if (!pieces->copy) PCOMM_TRY(PCOMM_ALLOC(pieces->copy, PIECE_BYTES));
  memcpy(pieces->copy, send, next->bytes);
  PCOMM_TRY(run(next->its, pieces->copy, pieces->copy, PCOMM_STREAM_NONE, 0));
  memcpy(recv, pieces->copy, next->bytes);
  return PCOMM_OK;
}

pcomm_status pcomm_pieces_run(pcomm_pieces *pieces, const pcomm_reduce_job *job, bool on_device,
                              pcomm_stream stream, uint64_t capture) {
  for (uint64_t at = 0; at < job->bytes;) {
    const piece next = next_piece(pieces, job, job->bytes - at, on_device);
    const char *send = job->send + at;
    char *recv = job->recv + at;
    PCOMM_TRY(!on_device && is_out_of_reach(&next, send, recv)
                  ? run_on_copy(pieces, &next, send, recv)
                  : run(next.its, send, recv, stream, capture));
    at += next.bytes;
  }
  return PCOMM_OK;
}

pcomm_status pcomm_pieces_free(pcomm_pieces *pieces) {
  for (; pieces->freed < pieces->all.count; pieces->freed++) {
    pcomm_channel **channel = &pieces->all.at[pieces->freed].channel;
    pcomm_context *context = pcomm_channel_context(*channel);
    context->objects++;
    /* Any other failure is the context's, whose free reports it. */
    const pcomm_status status = pcomm_channel_free(channel);
    if (!*channel) continue;
    context->objects--;
    return status;
  }
  for (size_t i = 0; i < pieces->all.count; i++)
    free(pieces->all.at[i].dots);
  free(pieces->all.at);
  free(pieces->copy);
  return PCOMM_OK;
}
