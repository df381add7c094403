#include "mpi/route.h"

#include <sched.h>
#include <stdlib.h>

#include "base/pause.h"
#include "bootstrap/leftovers.h"

/* MPIs send a message this short without a request, but only from MPI_Isend. */
#define SHORT_BYTES 256
/* MPICH raises a failure of MPI_Start on the program's communicator, which ends the job, as when
 * the peer has died. It starts a persistent request by making a plain one, so plain ones cost less.
 */
#ifdef MPICH
#define PERSISTENT_REQUESTS false
#else
#define PERSISTENT_REQUESTS true
#endif
/* A wait polls this often before it begins to pause, and to find out whom it is waiting for. */
#define EAGER_POLLS 1024
/* A start polls its packer's flags this long. Then it asks CUDA, which also reports a failure. */
#define STREAM_CHECK_NS 100000
/* See check_lenders. */
#define LENDER_PAUSE_NS 2000000
/* MPI keeps what a quick sender sends until its receiver asks for it. Where no data comes back, the
 * sends of one round in so many are synchronous, which bounds that at about this much. */
#define MOST_AHEAD_BYTES (UINT64_C(1) << 20)
#define BYTES_PER_MESSAGE 256

/* The `offset` of a piece that is a header of its own. */
#define HEADER_PIECE UINT64_MAX

/* One of MPI's messages. */
typedef struct {
  const pcomm_link *link;
  void *data;
  uint64_t offset; /* of `data`, among the link's bytes */
  int bytes, peer, tag;
  MPI_Request persistent; /* or null, if each round makes a plain request */
} piece;

typedef struct {
  pcomm_mover mover;
  const pcomm_channel_info *info;
  MPI_Comm comm;
  bool on_device;
  uint64_t round;
  PCOMM_ARRAY(piece) pieces; /* the short sends, the receives, the long sends */
  MPI_Request *requests;     /* of each piece, in this round */
  size_t short_sends, receives;
  size_t finished;                  /* the requests before this one are not active */
  uint64_t sync_period, sync_round; /* the next round with synchronous sends; 0 if there is none */
  bool stale;                       /* `requests` does not hold the persistent ones */
  PCOMM_ARRAY(int) lenders;         /* peers that may have given MPI the program's own buffer */
  PCOMM_ARRAY(const uint64_t *) flags; /* of the slots that a GPU packs */
  bool answers;                        /* each lender awaits data from this rank in every round */
  uint64_t ended[2];                   /* when this rank's last two rounds did, by parity */
  bool counts;                         /* some of the sends are counted */
  PCOMM_ARRAY(const pcomm_link *) counted; /* the receives with a header of their own */
  bool called_off;
  uint64_t started, stalled; /* if traced: when the round began, and a wait for that request */
} mpi_mover;

/* MPI's own text names neither the channel nor the peer. */
static PCOMM_COLD pcomm_status blame(const mpi_mover *self, size_t i, int code, const char *call) {
  pcomm_error_set_mpi(code, call);
  return PCOMM_FAIL(PCOMM_ERR_MPI, "on channel %u, in rank %d's traffic with rank %d, %s",
                    self->info->number, self->info->context->rank, self->pieces.at[i].peer,
                    pcomm_error_text());
}

static void *data_at(const pcomm_link *link, uint64_t offset) {
  const pcomm_message *first = link->messages[0];
  if (offset == HEADER_PIECE) return ((const pcomm_mpi_link *)link->state)->header;
  if (link->wire.format == PCOMM_FORMAT_DIRECT) return (void *)(first->buffer.layout.base + offset);
  return link->wire.slot + first->offset + offset;
}

static bool moves(const pcomm_link *link) {
  return link->wire.format == PCOMM_FORMAT_DIRECT && link->messages[0]->buffer.movable;
}

static bool is_counted_send(const pcomm_link *link) {
  return link->is_send && link->messages[0]->counted;
}

/* Reads a counted link's header. Where there is no packer, this is the end that does the count. */
static void heed_header(const pcomm_link *link) {
  pcomm_message *message = link->messages[0];
  uint64_t *own = ((const pcomm_mpi_link *)link->state)->header;
  if (own && link->is_send)
    pcomm_count_sent(&message->count, *own = pcomm_count_read(&message->count));
  if (own && !link->is_send) pcomm_count_received(&message->count, *own);
  message->carried =
      pcomm_count_bytes(&message->count, own ? *own : *(const uint64_t *)data_at(link, 0));
}

/* What is left of a counted send's piece in this round. */
static int bytes_counted(const piece *one) {
  if (one->offset == HEADER_PIECE) return one->bytes;
  const bool direct = one->link->wire.format == PCOMM_FORMAT_DIRECT;
  const uint64_t all = one->link->messages[0]->carried + (direct ? 0 : PCOMM_HEADER_BYTES);
  return (int)pcomm_min(all - pcomm_min(all, one->offset), PCOMM_MPI_PIECE);
}

PCOMM_INLINE pcomm_status send_now(mpi_mover *self, size_t i, bool synchronous) {
  const piece *one = &self->pieces.at[i];
  const int code = (synchronous ? MPI_Issend : MPI_Isend)(
      one->data, one->bytes, MPI_BYTE, one->peer, one->tag, self->comm, &self->requests[i]);
  return code == MPI_SUCCESS ? PCOMM_OK
                             : blame(self, i, code, synchronous ? "MPI_Issend" : "MPI_Isend");
}

/* Tests the first request that may still be active. */
PCOMM_INLINE pcomm_status test_next(mpi_mover *self, int *done) {
  const int code = MPI_Test(&self->requests[self->finished], done, MPI_STATUS_IGNORE);
  return code == MPI_SUCCESS ? PCOMM_OK : blame(self, self->finished, code, "MPI_Test");
}

static void load_requests(mpi_mover *self) {
  for (size_t i = 0; i < self->pieces.count; i++)
    self->requests[i] = self->pieces.at[i].persistent;
  self->stale = false;
}

PCOMM_INLINE pcomm_status start_piece(mpi_mover *self, size_t i, bool is_send) {
  const piece *one = &self->pieces.at[i];
  if (PERSISTENT_REQUESTS && one->persistent != MPI_REQUEST_NULL)
    return PCOMM_MPI(MPI_Start, &self->requests[i]);
  if (is_send) return send_now(self, i, false);
  return PCOMM_MPI(MPI_Irecv, one->data, one->bytes, MPI_BYTE, one->peer, one->tag, self->comm,
                   &self->requests[i]);
}

/* For a round with synchronous sends, or with counted ones. */
__attribute__((noinline)) static pcomm_status start_unusual_sends(mpi_mover *self) {
  const bool synchronises = self->round == self->sync_round;
  if (synchronises) self->sync_round += self->sync_period;
  self->stale = synchronises;
  for (size_t i = 0; i < self->pieces.count; i++) {
    piece *one = &self->pieces.at[i];
    if (!one->link->is_send) continue;
    if (is_counted_send(one->link)) {
      if (!one->offset) heed_header(one->link);
      one->bytes = bytes_counted(one);
    }
    PCOMM_TRY(synchronises && !one->link->reverse ? send_now(self, i, true)
                                                  : start_piece(self, i, true));
  }
  return PCOMM_OK;
}

/* This round's sends must have been packed, and the last round's receives unpacked. The kernel that
 * sets the flags has come after the one that did the latter. */
__attribute__((noinline)) static pcomm_status await_packer(const mpi_mover *self,
                                                           pcomm_stream stream) {
  pcomm_context *context = self->info->context;
  if (!self->flags.count) return pcomm_gpu_await_stream(context, stream);
  pcomm_waiter waiter = pcomm_host_waiter(context, PCOMM_AWAIT_SETUP, 0, 0);
  for (size_t i = 0; i < self->flags.count; i++)
    while (pcomm_load_acquire(self->flags.at[i]) <= self->round) {
      const uint64_t now = pcomm_idle(&waiter);
      if (now && now - waiter.since > STREAM_CHECK_NS)
        return pcomm_gpu_await_stream(context, stream);
    }
  return pcomm_context_status(context);
}

PCOMM_INLINE pcomm_status start_range(mpi_mover *self, size_t first, size_t end, bool sends) {
  for (size_t i = first; i < end; i++)
    PCOMM_TRY(start_piece(self, i, sends));
  return PCOMM_OK;
}

/* Sends leave first, so that the receives are posted while they travel. A receive whose message is
 * waiting may copy it at once, and the peer should not have to wait for that. */
PCOMM_INLINE pcomm_status start(pcomm_mover *mover, pcomm_stream stream) {
  mpi_mover *self = (mpi_mover *)mover;
  const size_t long_sends = self->short_sends + self->receives;
  if (!self->info->mpi_checked) PCOMM_TRY(pcomm_mpi_alive());
  if (self->on_device) PCOMM_TRY(await_packer(self, stream));
  if (self->stale) load_requests(self);
  self->finished = 0;
  if (self->info->context->trace) self->started = pcomm_now();
  if (++self->round == self->sync_round || self->counts) {
    PCOMM_TRY(start_unusual_sends(self));
  } else {
    PCOMM_TRY(start_range(self, 0, self->short_sends, true));
    PCOMM_TRY(start_range(self, long_sends, self->pieces.count, true));
  }
  return start_range(self, self->short_sends, long_sends, false);
}

/* Logs the wait for the first active request, and its link's transfer if that has ended. */
static void note(mpi_mover *self, bool done) {
  const size_t next = self->finished + 1;
  const pcomm_link *link = self->pieces.at[self->finished].link;
  pcomm_link_note_stall(self->info, link, self->round, &self->stalled);
  if (!done || (next < self->pieces.count && self->pieces.at[next].link == link)) return;
  if (!link->is_send && link->messages[0]->counted) heed_header(link);
  pcomm_link_note_transfer(self->info, link, self->round, self->started);
}

static pcomm_status advance(mpi_mover *self) {
  for (int done = 1; done && self->finished < self->pieces.count; self->finished += done != 0) {
    PCOMM_TRY(test_next(self, &done));
    if (self->started && done) note(self, true);
  }
  return PCOMM_OK;
}

static pcomm_waiter waiter_for(const mpi_mover *self) {
  return pcomm_link_waiter(self->info, self->pieces.at[self->finished].link, self->round);
}

__attribute__((noinline)) static pcomm_status wait_patiently(mpi_mover *self) {
  pcomm_waiter waiter = {0};
  for (size_t blamed = SIZE_MAX;;) {
    PCOMM_TRY(advance(self));
    if (self->finished == self->pieces.count) return PCOMM_OK;
    if (self->started && !self->stalled) self->stalled = pcomm_now();
    if (blamed != self->finished) waiter = waiter_for(self);
    blamed = self->finished;
    if (!pcomm_keep_waiting(&waiter)) break;
  }
  if (self->started) note(self, false);
  return pcomm_gave_up(self->info->context);
}

/* A sender that gives up cannot call its send off, and its program may then have changed the
 * buffer. It says so before that, so its word is here if such data is.
 *
 * Looking costs a tenth of a small round. But the sender also stands still for LENDER_PAUSE_NS, and
 * one that awaits this rank's data began its round after this rank ended the last but one. So quick
 * rounds need not look. */
__attribute__((noinline)) static pcomm_status check_lenders(mpi_mover *self) {
  const uint64_t now = pcomm_now(), then = self->ended[self->round % 2];
  self->ended[self->round % 2] = now;
  if (self->answers && then && now - then < LENDER_PAUSE_NS / 2) return PCOMM_OK;
  for (size_t i = 0; i < self->lenders.count; i++) {
    int found = 0;
    PCOMM_TRY(PCOMM_MPI(MPI_Iprobe, self->lenders.at[i], PCOMM_MPI_TAG_GAVE_UP, self->comm, &found,
                        MPI_STATUS_IGNORE));
    if (found)
      return PCOMM_FAIL(PCOMM_ERR_TIMEOUT,
                        "rank %d came too late on channel %u: rank %d had given up its sends",
                        self->info->context->rank, self->info->number, self->lenders.at[i]);
  }
  return PCOMM_OK;
}

PCOMM_INLINE pcomm_status wait(pcomm_mover *mover, pcomm_stream stream) {
  mpi_mover *self = (mpi_mover *)mover;
  (void)stream;
  int polls = self->started || self->info->context->crowded ? 0 : EAGER_POLLS;
  for (int done; polls && self->finished < self->pieces.count; self->finished += done != 0) {
    PCOMM_TRY(test_next(self, &done));
    polls = done ? EAGER_POLLS : polls - 1;
  }
  if (self->finished < self->pieces.count) PCOMM_TRY(wait_patiently(self));
  for (size_t i = 0; i < self->counted.count; i++)
    heed_header(self->counted.at[i]);
  return self->lenders.count ? check_lenders(self) : PCOMM_OK;
}

static pcomm_status exchange(pcomm_mover *mover, pcomm_stream stream) {
  PCOMM_TRY(start(mover, stream));
  return wait(mover, stream);
}

static pcomm_status test(pcomm_mover *mover, pcomm_stream stream, pcomm_cause *late) {
  mpi_mover *self = (mpi_mover *)mover;
  (void)stream;
  PCOMM_TRY(advance(self));
  if (self->finished < self->pieces.count) *late = waiter_for(self).cause;
  return PCOMM_OK;
}

static void rebind(pcomm_mover *mover) {
  const mpi_mover *self = (mpi_mover *)mover;
  for (piece *one = self->pieces.at; one < self->pieces.at + self->pieces.count; one++)
    if (moves(one->link)) one->data = data_at(one->link, one->offset);
}

/* A request that cannot be tested is taken to be active. */
static bool is_active(MPI_Request *request) {
  int done = 0;
  return *request != MPI_REQUEST_NULL &&
         (MPI_Test(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || !done);
}

/* The failure has been reported already, so this does what it can. */
static bool call_off(pcomm_mover *mover) {
  mpi_mover *self = (mpi_mover *)mover;
  int ended = 0;
  bool released = true, lent = false;
  if (MPI_Finalized(&ended) != MPI_SUCCESS || ended) return true;
  for (size_t i = self->finished; i < self->pieces.count; i++) {
    const pcomm_link *link = self->pieces.at[i].link;
    const bool direct = link->wire.format == PCOMM_FORMAT_DIRECT;
    if (!is_active(&self->requests[i])) continue;
    if (!self->called_off && !link->is_send) (void)MPI_Cancel(&self->requests[i]);
    if (!self->called_off && link->is_send && direct)
      pcomm_leftovers_notify(self->info->context, link->peer, PCOMM_MPI_TAG_GAVE_UP);
    lent |= !self->called_off && link->is_send && direct;
    released &= !is_active(&self->requests[i]) || !direct;
  }
  for (const uint64_t until = pcomm_now() + LENDER_PAUSE_NS; lent && pcomm_now() < until;)
    (void)sched_yield();
  self->called_off = true;
  return released;
}

static void destroy(pcomm_mover *mover) {
  mpi_mover *self = (mpi_mover *)mover;
  for (size_t i = 0; i < self->pieces.count; i++) {
    MPI_Request *persistent = &self->pieces.at[i].persistent;
    if (self->requests && i >= self->finished && is_active(&self->requests[i])) {
      if (*persistent == self->requests[i]) *persistent = MPI_REQUEST_NULL;
      pcomm_leftovers_adopt(self->info->context, &self->requests[i], false, NULL);
    }
    if (*persistent != MPI_REQUEST_NULL) (void)MPI_Request_free(persistent); /* at worst it leaks */
  }
  free(self->pieces.at);
  free(self->requests);
  free(self->lenders.at);
  free(self->counted.at);
  free(self->flags.at);
  free(self);
}

typedef enum { SHORT_SEND, RECEIVE, LONG_SEND, KINDS } kind;

static kind kind_of(const pcomm_link *link) {
  if (!link->is_send) return RECEIVE;
  return ((const pcomm_mpi_link *)link->state)->bytes > SHORT_BYTES ? LONG_SEND : SHORT_SEND;
}

static pcomm_status add_link(mpi_mover *self, const pcomm_link *link) {
  const pcomm_mpi_link *end = link->state;
  const bool persists = PERSISTENT_REQUESTS && !moves(link) && !is_counted_send(link);
  self->counts |= is_counted_send(link);
  for (int number = 0; number < end->pieces; number++) {
    const bool header = end->header && number + 1 == end->pieces;
    const uint64_t offset = header ? HEADER_PIECE : (uint64_t)number * PCOMM_MPI_PIECE;
    const uint64_t bytes = header ? sizeof *end->header : end->bytes - offset;
    piece one = {
        link,       data_at(link, offset), offset,          (int)pcomm_min(bytes, PCOMM_MPI_PIECE),
        link->peer, end->tag + number,     MPI_REQUEST_NULL};
    PCOMM_TRY(PCOMM_RESERVE(self->pieces, 1));
    if (persists && kind_of(link) == RECEIVE)
      PCOMM_TRY(PCOMM_MPI(MPI_Recv_init, one.data, one.bytes, MPI_BYTE, one.peer, one.tag,
                          self->comm, &one.persistent));
    if (persists && kind_of(link) == LONG_SEND)
      PCOMM_TRY(PCOMM_MPI(MPI_Send_init, one.data, one.bytes, MPI_BYTE, one.peer, one.tag,
                          self->comm, &one.persistent));
    self->short_sends += kind_of(link) == SHORT_SEND;
    self->receives += kind_of(link) == RECEIVE;
    self->pieces.at[self->pieces.count++] = one;
  }
  if (link->wire.format == PCOMM_FORMAT_FLAGGED)
    PCOMM_TRY(PCOMM_APPEND(self->flags, (const uint64_t *)(void *)link->wire.slot));
  if (end->header && !link->is_send) PCOMM_TRY(PCOMM_APPEND(self->counted, link));
  const bool may_lend = !link->is_send && link->count == 1 && link->peer_side == PCOMM_SIDE_HOST &&
                        end->bytes >= PCOMM_MPI_DIRECT_BYTES;
  if (may_lend && !link->reverse) self->answers = false;
  if (!may_lend || (self->lenders.count && self->lenders.at[self->lenders.count - 1] == link->peer))
    return PCOMM_OK;
  return PCOMM_APPEND(self->lenders, link->peer);
}

static bool is_ours(const pcomm_link *link) {
  return link->route == PCOMM_ROUTE_MPI || link->route == PCOMM_ROUTE_STAGED;
}

static pcomm_status add_links(mpi_mover *self, const pcomm_links *links) {
  uint64_t unanswered = 0;
  for (kind turn = SHORT_SEND; turn < KINDS; turn++)
    for (size_t l = 0; l < links->count; l++)
      if (is_ours(links->at[l]) && kind_of(links->at[l]) == turn)
        PCOMM_TRY(add_link(self, links->at[l]));
  for (const piece *one = self->pieces.at; one < self->pieces.at + self->pieces.count; one++)
    if (one->link->is_send && !one->link->reverse)
      unanswered += (uint64_t)one->bytes + BYTES_PER_MESSAGE;
  if (unanswered) {
    self->sync_period = pcomm_max(1, MOST_AHEAD_BYTES / unanswered);
    self->sync_round = self->round + self->sync_period;
  }
  self->finished = self->pieces.count;
  PCOMM_TRY(PCOMM_ALLOC(self->requests, self->pieces.count));
  load_requests(self);
  return PCOMM_OK;
}

pcomm_status pcomm_mpi_mover(const pcomm_channel_info *info, const pcomm_links *links,
                             pcomm_mover **mover) {
  static const pcomm_mover_ops ops = {.start = start,
                                      .wait = wait,
                                      .exchange = exchange,
                                      .test = test,
                                      .rebind = rebind,
                                      .call_off = call_off,
                                      .destroy = destroy};
  bool needed = false;
  *mover = NULL;
  for (size_t l = 0; l < links->count; l++)
    needed |= is_ours(links->at[l]);
  if (!needed) return PCOMM_OK;
  mpi_mover *self;
  PCOMM_TRY(PCOMM_ALLOC(self, 1));
  *self = (mpi_mover){.mover = {&ops},
                      .info = info,
                      .comm = info->context->comm,
                      .answers = true,
                      .on_device = links->at[0]->side == PCOMM_SIDE_DEVICE,
                      .round = info->context->last_round};
  *mover = &self->mover;
  return add_links(self, links);
}
