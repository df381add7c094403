#include "shm/cma.h"

#include <stdlib.h>

#include "base/pause.h"

/* A batch is one system call. Larger ones save little, and the two ends could not share them. */
#define BATCH_BYTES (UINT64_C(1) << 20)
#define BATCH_PIECES 256
/* A receiver's copy leaves the data in its own cache, so a sender gives it this many polls. */
#define GRACE_POLLS 128
/* What a sender looks at in each message, to guess whether the program has written it. */
#define SAMPLES 4
#define SAMPLE_WORDS 8

/* Where a batch begins: at a byte of one of the link's messages. */
typedef struct {
  size_t message;
  uint64_t position;
} cut;

typedef struct {
  const pcomm_link *link;
  pcomm_cma_shared *shared;
  pcomm_message *counted; /* its one message, if that is; or NULL */
  PCOMM_ARRAY(cut) batches;
  uint64_t digest; /* a sender's, of the last round's samples */
} link_end;

typedef struct {
  pcomm_mover mover;
  const pcomm_channel_info *info;
  uint64_t round;
  PCOMM_ARRAY(link_end) ends; /* the receives, then the sends */
  size_t finished;            /* the ends before this one have ended the round */
  uint64_t started, stalled;  /* if traced: when the round began, and a wait for that end */
} cma_mover;

/* A counted round's header, once the sender has started. */
static uint64_t *items_of(const cma_mover *self, const link_end *end) {
  return &end->shared->started[true].items[self->round % 2];
}

/* A batch that one end has claimed. */
typedef struct {
  size_t number, count; /* it may stand for the empty ones after it */
  uint64_t limit;       /* where the round's bytes end, in a counted message */
} batch;

static batch batch_at(const cma_mover *self, const link_end *end, size_t number) {
  if (!end->counted) return (batch){number, 1, UINT64_MAX};
  const uint64_t limit = pcomm_count_bytes(&end->counted->count, *items_of(self, end));
  const bool last = (number + 1) * BATCH_BYTES >= limit;
  return (batch){number, last ? end->batches.count - number : 1, limit};
}

/* ---- Slots ---- */

static bool *in_slot(const cma_mover *self, const link_end *end) {
  return &end->shared->started[true].in_slot[self->round % 2];
}

static uint64_t add_sample(uint64_t digest, const char *data, uint64_t bytes) {
  uint64_t words[SAMPLE_WORDS] = {0};
  memcpy(words, data, bytes);
  for (size_t i = 0; i < SAMPLE_WORDS; i++)
    digest = (digest << 7 | digest >> 57) + words[i];
  return digest;
}

/* A wrong guess costs only time. The samples lie at fifths of a message, so as not to be all on one
 * edge of a grid. */
static bool has_changed(link_end *end) {
  const uint64_t before = end->digest;
  end->digest = 0;
  for (size_t m = 0; m < end->link->count; m++) {
    const pcomm_message *message = end->link->messages[m];
    const char *data = (const char *)message->buffer.layout.base;
    const uint64_t size = pcomm_min(message->bytes, sizeof(uint64_t[SAMPLE_WORDS]));
    for (uint64_t i = 1; i <= SAMPLES; i++)
      end->digest =
          add_sample(end->digest, data + (message->bytes - size) * i / (SAMPLES + 1), size);
  }
  return end->digest != before;
}

static char *slot_of(const cma_mover *self, const pcomm_link *link) {
  return link->wire.slot + (self->round + link->wire.flipped) % 2 * link->wire.stride;
}

/* Backwards, since what this rank touched last is the likeliest to be in its cache. */
static void fill_slot(const cma_mover *self, const pcomm_link *link) {
  char *place = slot_of(self, link) + pcomm_link_bytes(link, true);
  for (size_t m = link->count; m-- > 0;) {
    const pcomm_message *message = link->messages[m];
    memcpy(place -= message->bytes, (const void *)message->buffer.layout.base, message->bytes);
  }
}

/* The receiver counts the batches as done. No claim can meet that: the sender makes none in this
 * round, and none in the next until the receiver has started it. */
static void empty_slot(const cma_mover *self, const link_end *end) {
  const pcomm_link *link = end->link;
  const char *place = slot_of(self, link);
  for (size_t m = 0; m < link->count; place += link->messages[m++]->bytes)
    memcpy((void *)link->messages[m]->buffer.layout.base, place, link->messages[m]->bytes);
  (void)pcomm_fetch_add(&end->shared->claimed, end->batches.count);
  (void)pcomm_fetch_add(&end->shared->copied, end->batches.count);
}

/* ---- Rounds ---- */

static bool peer_has_started(const cma_mover *self, const link_end *end) {
  return pcomm_load_acquire(&end->shared->started[!end->link->is_send].round) >= self->round;
}

/* A sender that has filled a slot needs only the receiver's start, as its credit. */
static bool has_ended(const cma_mover *self, const link_end *end) {
  if (end->link->is_send && *in_slot(self, end)) return peer_has_started(self, end);
  return pcomm_load_acquire(&end->shared->copied) >= self->round * end->batches.count;
}

/* Sends first, so that a peer finds something to read before it is tempted to write. */
static pcomm_status start(pcomm_mover *mover, pcomm_stream stream) {
  cma_mover *self = (cma_mover *)mover;
  (void)stream;
  self->round++;
  self->finished = 0;
  if (self->info->context->trace) self->started = pcomm_now();
  for (size_t e = self->ends.count; e-- > 0;) {
    link_end *end = &self->ends.at[e];
    if (end->link->wire.slot && end->link->is_send && (*in_slot(self, end) = has_changed(end)))
      fill_slot(self, end->link);
    if (end->counted && end->link->is_send)
      *items_of(self, end) = pcomm_count_read(&end->counted->count);
    pcomm_store_release(&end->shared->started[end->link->is_send].round, self->round);
  }
  return PCOMM_OK;
}

/* Closing changes the same word as a claim, so an end that closes after a claim sees `copying`. */
static bool claim(const cma_mover *self, const link_end *end, batch *claimed) {
  pcomm_cma_shared *shared = end->shared;
  const bool is_send = end->link->is_send;
  uint64_t next = pcomm_load_relaxed(&shared->claimed);
  while (next < self->round * end->batches.count) { /* never, once it is closed */
    *claimed = batch_at(self, end, next % end->batches.count);
    pcomm_store_relaxed(&shared->copying[is_send], 1);
    if (__atomic_compare_exchange_n(&shared->claimed, &next, next + claimed->count, false,
                                    __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
      return true;
    pcomm_store_relaxed(&shared->copying[is_send], 0);
  }
  return false;
}

/* Lists the pieces of the batch that begins `at`, at this end and the other, and moves `at` on to
 * the next. Returns how many there are. Both ends cut alike, since they go by the same sizes. */
static size_t list_pieces(const link_end *end, cut *at, struct iovec *mine, struct iovec *theirs) {
  const pcomm_link *link = end->link;
  size_t pieces = 0;
  for (uint64_t room = BATCH_BYTES; room && pieces < BATCH_PIECES && at->message < link->count;) {
    const uint64_t left = link->messages[at->message]->bytes - at->position;
    const uint64_t *address = end->shared->address[at->message], length = pcomm_min(left, room);
    if (mine) {
      mine[pieces] = (struct iovec){(void *)(address[link->is_send] + at->position), length};
      theirs[pieces] = (struct iovec){(void *)(address[!link->is_send] + at->position), length};
    }
    pieces++;
    room -= length;
    *at = length < left ? (cut){at->message, at->position + length} : (cut){at->message + 1, 0};
  }
  return pieces;
}

static const pcomm_process *peer_of(const link_end *end) {
  return &end->shared->started[!end->link->is_send].process;
}

/* If the peer has died or given up the batch is never counted, and the deadline reports it. */
static pcomm_status copy(const link_end *end, batch claimed) {
  const pcomm_link *link = end->link;
  struct iovec mine[BATCH_PIECES], theirs[BATCH_PIECES];
  cut at = end->batches.at[claimed.number];
  const uint64_t most = claimed.limit - at.position;
  const size_t pieces = list_pieces(end, &at, mine, theirs);
  if (end->counted) mine->iov_len = theirs->iov_len = pcomm_min(mine->iov_len, most);
  int code = most ? pcomm_process_copy(peer_of(end), link->is_send, mine, theirs, pieces) : 0;
  /* A peer closes before its program may change the buffer, so look only after the copy. */
  pcomm_memory_fence();
  const bool closed = pcomm_load_relaxed(&end->shared->claimed) & PCOMM_CMA_CLOSED;
  pcomm_store_release(&end->shared->copying[link->is_send], 0);
  if (code == ESRCH || closed) return PCOMM_OK;
  if (code) {
    char what[96];
    (void)snprintf(what, sizeof what, "copying between the buffers of this rank and of rank %d",
                   link->peer);
    return PCOMM_FAIL_ERRNO(code, what);
  }
  (void)pcomm_fetch_add(&end->shared->copied, claimed.count);
  return PCOMM_OK;
}

/* Logs the wait for the first unfinished end, up to now. */
static void note_stall(cma_mover *self) {
  pcomm_link_note_stall(self->info, self->ends.at[self->finished].link, self->round,
                        &self->stalled);
}

static void settle_count(const cma_mover *self, const link_end *end) {
  pcomm_message *message = end->counted;
  const uint64_t items = *items_of(self, end);
  message->carried = pcomm_count_bytes(&message->count, items);
  if (message->is_send)
    pcomm_count_sent(&message->count, items);
  else
    pcomm_count_received(&message->count, items);
}

static void pass_finished(cma_mover *self) {
  for (; self->finished < self->ends.count; self->finished++) {
    const link_end *end = &self->ends.at[self->finished];
    if (!has_ended(self, end)) return;
    if (end->counted) settle_count(self, end);
    note_stall(self);
    if (self->started) pcomm_link_note_transfer(self->info, end->link, self->round, self->started);
  }
}

/* Copies one batch if there is any to claim: of a receive, or else, if it `writes`, of a send. */
static pcomm_status advance(cma_mover *self, bool writes, bool *worked) {
  *worked = false;
  batch claimed = {0};
  for (size_t e = self->finished; e < self->ends.count && !*worked; e++) {
    const link_end *end = &self->ends.at[e];
    if (end->link->is_send && !writes) break;
    if (!peer_has_started(self, end)) continue;
    const bool slotted = *in_slot(self, end);
    if (!(*worked = slotted ? !has_ended(self, end) : claim(self, end, &claimed))) continue;
    note_stall(self);
    if (slotted)
      empty_slot(self, end);
    else
      PCOMM_TRY(copy(end, claimed));
  }
  pass_finished(self);
  return PCOMM_OK;
}

static pcomm_waiter waiter_for(const cma_mover *self) {
  return pcomm_link_waiter(self->info, self->ends.at[self->finished].link, self->round);
}

static pcomm_status wait(pcomm_mover *mover, pcomm_stream stream) {
  cma_mover *self = (cma_mover *)mover;
  pcomm_context *context = self->info->context;
  pcomm_waiter waiter = {0};
  (void)stream;
  uint64_t polls = context->crowded ? GRACE_POLLS : 0;
  for (size_t blamed = SIZE_MAX;;) {
    bool worked;
    PCOMM_TRY(advance(self, polls >= GRACE_POLLS, &worked));
    if (self->finished == self->ends.count) return PCOMM_OK;
    /* Deadlines count from the last progress. */
    if (worked || blamed != self->finished) waiter = waiter_for(self);
    blamed = self->finished;
    if (worked) continue;
    if (self->started && !self->stalled) self->stalled = pcomm_now();
    if (!pcomm_keep_waiting(&waiter)) break;
    polls++;
  }
  note_stall(self);
  return pcomm_gave_up(context);
}

static pcomm_status test(pcomm_mover *mover, pcomm_stream stream, pcomm_cause *late) {
  cma_mover *self = (cma_mover *)mover;
  (void)stream;
  for (bool worked = true; worked;)
    PCOMM_TRY(advance(self, true, &worked));
  if (self->finished < self->ends.count) *late = waiter_for(self).cause;
  return PCOMM_OK;
}

static bool call_off(pcomm_mover *mover) {
  const cma_mover *self = (cma_mover *)mover;
  bool released = true;
  for (size_t e = self->finished; e < self->ends.count; e++) {
    const link_end *end = &self->ends.at[e];
    (void)__atomic_fetch_or(&end->shared->claimed, PCOMM_CMA_CLOSED, __ATOMIC_ACQ_REL);
    released &= !pcomm_load_acquire(&end->shared->copying[!end->link->is_send]) ||
                pcomm_process_check(peer_of(end)) == ESRCH;
  }
  pcomm_memory_fence(); /* a peer that reads the program's later stores must see the closing */
  return released;
}

/* Between rounds the peer can claim nothing, so it is not reading these. */
static void rebind(pcomm_mover *mover) {
  const cma_mover *self = (cma_mover *)mover;
  for (const link_end *end = self->ends.at; end < self->ends.at + self->ends.count; end++)
    for (size_t m = 0; m < end->link->count; m++) {
      const pcomm_buffer *buffer = &end->link->messages[m]->buffer;
      if (buffer->movable) end->shared->address[m][end->link->is_send] = buffer->layout.base;
    }
}

static void destroy(pcomm_mover *mover) {
  cma_mover *self = (cma_mover *)mover;
  for (size_t e = 0; e < self->ends.count; e++)
    free(self->ends.at[e].batches.at);
  free(self->ends.at);
  free(self);
}

static pcomm_status add_ends(cma_mover *self, const pcomm_links *links, bool sends) {
  for (size_t l = 0; l < links->count; l++) {
    const pcomm_link *link = links->at[l];
    if (link->route != PCOMM_ROUTE_CMA || link->is_send != sends) continue;
    PCOMM_TRY(PCOMM_APPEND(self->ends, (link_end){.link = link, .shared = link->state}));
    self->finished = self->ends.count;
    link_end *end = &self->ends.at[self->ends.count - 1];
    if (link->messages[0]->counted) end->counted = link->messages[0];
    for (cut at = {0}; at.message < link->count; (void)list_pieces(end, &at, NULL, NULL))
      PCOMM_TRY(PCOMM_APPEND(end->batches, at));
    if (sends) continue;
    /* The ranks agree once more before the sender can look. */
    pcomm_store_release(&end->shared->claimed, self->round * end->batches.count);
    pcomm_store_release(&end->shared->copied, self->round * end->batches.count);
  }
  return PCOMM_OK;
}

pcomm_status pcomm_cma_mover(const pcomm_channel_info *info, const pcomm_links *links,
                             pcomm_mover **mover) {
  static const pcomm_mover_ops ops = {.start = start,
                                      .wait = wait,
                                      .test = test,
                                      .rebind = rebind,
                                      .call_off = call_off,
                                      .destroy = destroy};
  bool needed = false;
  *mover = NULL;
  for (size_t l = 0; l < links->count; l++)
    needed |= links->at[l]->route == PCOMM_ROUTE_CMA;
  if (!needed) return PCOMM_OK;
  cma_mover *self;
  PCOMM_TRY(PCOMM_ALLOC(self, 1));
  *self = (cma_mover){.mover = {&ops}, .info = info, .round = info->context->last_round};
  *mover = &self->mover;
  PCOMM_TRY(add_ends(self, links, false));
  return add_ends(self, links, true);
}
