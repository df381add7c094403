/* Collectives are built from point-to-point messages: those can be called off after a timeout, and
 * need little of a carrier. */
#include "bootstrap/bootstrap.h"

#include <stdlib.h>

#include "base/pause.h"
#include "bootstrap/carrier.h"

#define CHUNK_WORDS (PCOMM_BOOTSTRAP_CHUNK / sizeof(uint64_t))

/* Where an exchange puts the blobs that arrive. */
typedef struct {
  int tag;
  pcomm_blobs *blobs;
  bool short_of_memory;
} inbox;

void pcomm_bootstrap_open(pcomm_context *context, pcomm_bootstrap *bootstrap,
                          const pcomm_carrier *carrier) {
  context->bootstrap = bootstrap;
  bootstrap->carrier = carrier;
  bootstrap->what = PCOMM_AWAIT_SETUP;
  for (int transfer = PCOMM_TRANSFER_WINDOW; transfer < PCOMM_TRANSFERS; transfer++)
    bootstrap->buffers[transfer] = bootstrap->own[transfer - PCOMM_TRANSFER_WINDOW];
}

bool pcomm_bootstrap_close(pcomm_context *context) {
  if (!context->bootstrap->carrier->close(context)) return false;
  free(context->bootstrap->buffers[0]);
  return true;
}

void pcomm_bootstrap_begin(pcomm_context *context, pcomm_await what, uint32_t object) {
  context->bootstrap->what = what;
  context->bootstrap->object = object;
}

/* ---- Transfers ---- */

/* The peers cannot be told that the carrier has failed, so the failure is the context's. */
#define CARRY(context, call, ...)                                                                  \
  do {                                                                                             \
    pcomm_status carried = (context)->bootstrap->carrier->call(context, __VA_ARGS__);              \
    if (carried != PCOMM_OK) return pcomm_context_fail(context, carried);                          \
  } while (0)

/* The place of a peer's blob, or of the first with a higher rank. */
static size_t place_of(const pcomm_blobs *blobs, int peer) {
  size_t low = 0;
  for (size_t high = blobs->count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if (blobs->at[middle].peer < peer)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool append_chunk(pcomm_blobs *blobs, int peer, const void *chunk, size_t bytes) {
  const size_t place = place_of(blobs, peer);
  if (place == blobs->count || blobs->at[place].peer != peer) {
    if (!pcomm_array_grow(&blobs->at, &blobs->capacity, blobs->count + 1, sizeof *blobs->at))
      return false;
    memmove(blobs->at + place + 1, blobs->at + place, (blobs->count++ - place) * sizeof *blobs->at);
    blobs->at[place] = (pcomm_blob){.peer = peer};
  }
  pcomm_blob *blob = &blobs->at[place];
  /* The room doubles: it is full whenever the size is a power of two. */
  if (!(blob->bytes & (blob->bytes - 1))) {
    char *grown = realloc(blob->data, blob->bytes ? 2 * blob->bytes : bytes);
    if (!grown) return false;
    blob->data = grown;
  }
  memcpy(blob->data + blob->bytes, chunk, bytes);
  blob->bytes += bytes;
  return true;
}

/* Receives a chunk if one is waiting. With no memory it is dropped, so that its sender goes on. */
static pcomm_status take_chunk(pcomm_context *context, inbox *in, bool *taken) {
  int peer = -1;
  size_t bytes = 0;
  CARRY(context, probe, in->tag, &peer, &bytes);
  *taken = peer >= 0;
  if (!*taken) return PCOMM_OK;
  CARRY(context, receive, PCOMM_TRANSFER_CHUNK, peer, in->tag);
  PCOMM_TRY(pcomm_bootstrap_await(context, PCOMM_TRANSFER_CHUNK, peer));
  const void *chunk = context->bootstrap->buffers[PCOMM_TRANSFER_CHUNK];
  in->short_of_memory = in->short_of_memory || !append_chunk(in->blobs, peer, chunk, bytes);
  return PCOMM_OK;
}

/* `in` may be NULL. Otherwise it takes the chunks that arrive meanwhile. */
static pcomm_status await(pcomm_context *context, int transfer, int peer, inbox *in) {
  pcomm_bootstrap *self = context->bootstrap;
  pcomm_waiter waiter = pcomm_host_waiter(context, self->what, self->object, self->waits);
  waiter.cause.peer = peer;
  for (bool done = false, taken = false;;) {
    CARRY(context, test, transfer, &done);
    if (done) return PCOMM_OK;
    if (in) PCOMM_TRY(take_chunk(context, in, &taken));
    if (!taken && !pcomm_keep_waiting(&waiter)) return pcomm_gave_up(context);
  }
}

pcomm_status pcomm_bootstrap_await(pcomm_context *context, int transfer, int peer) {
  return await(context, transfer, peer, NULL);
}

/* What arrives is left in the receive buffer. A late partner may itself be waiting for another
 * rank, so a stall names none. */
static pcomm_status sendrecv(pcomm_context *context, int to, int from, const void *data,
                             size_t bytes, inbox *in) {
  if (from >= 0) CARRY(context, receive, PCOMM_TRANSFER_RECEIVE, from, PCOMM_MPI_TAG_DIRECT);
  if (to >= 0) {
    memcpy(context->bootstrap->buffers[PCOMM_TRANSFER_SEND], data, bytes);
    CARRY(context, send, PCOMM_TRANSFER_SEND, to, PCOMM_MPI_TAG_DIRECT, bytes, false);
  }
  if (from >= 0) PCOMM_TRY(await(context, PCOMM_TRANSFER_RECEIVE, -1, in));
  return to >= 0 ? await(context, PCOMM_TRANSFER_SEND, -1, in) : PCOMM_OK;
}

pcomm_status pcomm_bootstrap_sendrecv(pcomm_context *context, int to, int from, void *data,
                                      size_t bytes) {
  PCOMM_TRY(pcomm_context_status(context));
  PCOMM_TRY(sendrecv(context, to, from, data, bytes, NULL));
  if (from >= 0) memcpy(data, context->bootstrap->buffers[PCOMM_TRANSFER_RECEIVE], bytes);
  return PCOMM_OK;
}

pcomm_status pcomm_bootstrap_swap(pcomm_context *context, int peer, const void *mine, void *theirs,
                                  size_t bytes) {
  PCOMM_TRY(pcomm_context_status(context));
  CARRY(context, receive, PCOMM_TRANSFER_RECEIVE, peer, PCOMM_MPI_TAG_DIRECT);
  memcpy(context->bootstrap->buffers[PCOMM_TRANSFER_SEND], mine, bytes);
  CARRY(context, send, PCOMM_TRANSFER_SEND, peer, PCOMM_MPI_TAG_DIRECT, bytes, true);
  PCOMM_TRY(await(context, PCOMM_TRANSFER_RECEIVE, -1, NULL));
  memcpy(theirs, context->bootstrap->buffers[PCOMM_TRANSFER_RECEIVE], bytes);
  return await(context, PCOMM_TRANSFER_SEND, -1, NULL);
}

/* ---- Reductions ---- */

/* An allreduce by recursive doubling, of at most a chunk. The first `sums` words are summed, and
 * the rest take their maximum. Each rank beyond the last power of two goes through a lower one. */
static pcomm_status reduce(pcomm_context *context, uint64_t *words, size_t count, size_t sums,
                           inbox *in) {
  PCOMM_TRY(pcomm_context_status(context));
  const uint64_t *theirs = context->bootstrap->buffers[PCOMM_TRANSFER_RECEIVE];
  const size_t bytes = count * sizeof *words;
  const int rank = context->rank, core = 1 << (31 - __builtin_clz((unsigned)context->size));
  context->bootstrap->waits++;
  if (rank >= core) {
    PCOMM_TRY(sendrecv(context, rank - core, rank - core, words, bytes, in));
    memcpy(words, theirs, bytes);
    return PCOMM_OK;
  }
  const int extra = rank < context->size - core ? rank + core : -1;
  for (int step = extra < 0; step < core; step += step ? step : 1) {
    const int partner = step ? rank ^ step : extra;
    PCOMM_TRY(sendrecv(context, step ? partner : -1, partner, words, bytes, in));
    for (size_t i = 0; i < count; i++)
      words[i] = i < sums ? words[i] + theirs[i] : pcomm_max(words[i], theirs[i]);
  }
  return sendrecv(context, extra, -1, words, bytes, in);
}

pcomm_status pcomm_bootstrap_max(pcomm_context *context, uint64_t *words, size_t count) {
  for (size_t first = 0; first < count; first += CHUNK_WORDS)
    PCOMM_TRY(reduce(context, words + first, pcomm_min(CHUNK_WORDS, count - first), 0, NULL));
  return PCOMM_OK;
}

pcomm_status pcomm_bootstrap_sum(pcomm_context *context, uint64_t *words, size_t count) {
  return reduce(context, words, count, count, NULL);
}

/* The maximum of the root's bytes and everyone else's zeros. */
pcomm_status pcomm_bootstrap_broadcast(pcomm_context *context, int root, void *data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += PCOMM_BOOTSTRAP_CHUNK) {
    uint64_t words[CHUNK_WORDS] = {0};
    const size_t length = pcomm_min(sizeof words, bytes - at);
    if (context->rank == root) memcpy(words, (char *)data + at, length);
    PCOMM_TRY(reduce(context, words, pcomm_div_up(length, sizeof *words), 0, NULL));
    memcpy((char *)data + at, words, length);
  }
  return PCOMM_OK;
}

/* ---- Agreements ---- */

static pcomm_status agree(pcomm_context *context, pcomm_status status, pcomm_totals *totals,
                          inbox *in) {
  pcomm_saved_error failure;
  if (status != PCOMM_OK && strncmp(pcomm_error_text(), "rank ", strlen("rank ")) != 0)
    pcomm_error_set("rank %d: %s", context->rank, pcomm_error_text());
  pcomm_error_save(&failure, status);
  const uint64_t call = (uint64_t)context->bootstrap->what << 32 | context->bootstrap->object;
  struct {
    pcomm_totals totals;
    uint64_t call, not_call; /* their maxima are complements only if all ranks' calls are equal */
    uint64_t failed;         /* the size less the lowest rank that has failed, or 0 */
  } vote = {.call = call, .not_call = ~call};
  if (totals) vote.totals = *totals;
  if (status != PCOMM_OK) vote.failed = (uint64_t)(context->size - context->rank);
  uint64_t words[sizeof vote / sizeof(uint64_t)];
  memcpy(words, &vote, sizeof vote);
  PCOMM_TRY(reduce(context, words, PCOMM_COUNT(words), 1, in));
  memcpy(&vote, words, sizeof vote);
  if (vote.call != ~vote.not_call)
    return pcomm_context_fail(context,
                              PCOMM_FAIL(PCOMM_ERR_MATCH,
                                         "rank %d found other ranks in a different call: all must "
                                         "commit and free the same things in the same order",
                                         context->rank));
  if (totals) *totals = vote.totals;
  if (!vote.failed) return status;
  PCOMM_TRY(pcomm_bootstrap_broadcast(context, context->size - (int)vote.failed, &failure,
                                      sizeof failure));
  return pcomm_error_restore(&failure);
}

static pcomm_status open_window(pcomm_bootstrap *self) {
  if (self->buffers[0]) return PCOMM_OK;
  PCOMM_TRY(PCOMM_ALLOC(self->buffers[0], PCOMM_TRANSFER_WINDOW * CHUNK_WORDS));
  for (int transfer = 1; transfer < PCOMM_TRANSFER_WINDOW; transfer++)
    self->buffers[transfer] = self->buffers[transfer - 1] + CHUNK_WORDS;
  return PCOMM_OK;
}

/* A short blob goes in chunks that MPI sends with no handshake. Both sizes are powers of two. */
static size_t chunk_bytes(const pcomm_blob *blob) {
  return blob->bytes > PCOMM_BOOTSTRAP_CHUNK ? PCOMM_BOOTSTRAP_CHUNK : PCOMM_BOOTSTRAP_CHUNK / 4;
}

/* Returns once every chunk has been received. */
static pcomm_status send_blobs(pcomm_context *context, const pcomm_blobs *out, inbox *in) {
  int peers[PCOMM_TRANSFER_WINDOW];
  size_t sent = 0;
  for (const pcomm_blob *blob = out->at; blob < out->at + out->count; blob++)
    for (size_t at = 0; at < blob->bytes; at += chunk_bytes(blob), sent++) {
      const int transfer = (int)(sent % PCOMM_TRANSFER_WINDOW);
      const size_t bytes = pcomm_min(chunk_bytes(blob), blob->bytes - at);
      if (sent >= PCOMM_TRANSFER_WINDOW) PCOMM_TRY(await(context, transfer, peers[transfer], in));
      memcpy(context->bootstrap->buffers[transfer], blob->data + at, bytes);
      CARRY(context, send, transfer, peers[transfer] = blob->peer, in->tag, bytes, true);
    }
  for (int transfer = 0; (size_t)transfer < pcomm_min(sent, PCOMM_TRANSFER_WINDOW); transfer++)
    PCOMM_TRY(await(context, transfer, peers[transfer], in));
  return PCOMM_OK;
}

/* A rank joins the agreement once its chunks have been received, so when that ends none is in
 * flight (Hoefler, Siebert and Lumsdaine's NBX). A peer may by then be in the next exchange, which
 * therefore has the other tag. */
pcomm_status pcomm_swap_blobs(pcomm_context *context, pcomm_status *local, const pcomm_blobs *out,
                              pcomm_blobs *in, pcomm_totals *totals) {
  pcomm_bootstrap *self = context->bootstrap;
  inbox arriving = {.tag = PCOMM_MPI_TAG_BLOB + (int)(self->swaps++ % 2), .blobs = in};
  PCOMM_TRY(pcomm_context_status(context));
  if (*local == PCOMM_OK && out->count) *local = open_window(self);
  if (*local == PCOMM_OK && out->count) PCOMM_TRY(send_blobs(context, out, &arriving));
  PCOMM_TRY(agree(context, *local, totals, &arriving));
  if (arriving.short_of_memory) *local = PCOMM_NO_MEMORY();
  return PCOMM_OK;
}

/* It takes blobs too, or a rank that is in another call would wait for it in vain. */
pcomm_status pcomm_agree_on(pcomm_context *context, pcomm_status status, pcomm_totals *totals) {
  pcomm_blobs strays = {0};
  pcomm_status agreed = pcomm_swap_blobs(context, &status, &(pcomm_blobs){0}, &strays, totals);
  pcomm_blobs_free(&strays);
  return agreed;
}

pcomm_status pcomm_agree(pcomm_context *context, pcomm_status status) {
  return pcomm_agree_on(context, status, NULL);
}

void pcomm_blobs_free(pcomm_blobs *blobs) {
  for (size_t i = 0; i < blobs->count; i++)
    free(blobs->at[i].data);
  free(blobs->at);
  *blobs = (pcomm_blobs){0};
}
