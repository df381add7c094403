#include "link/host.h"

#include <stdlib.h>

#include "base/pause.h"
#include "base/trace.h"

/* One message's copy, with all that a round needs in one cache line. */
typedef struct {
  char *flat; /* NULL unless it is contiguous, and not counted */
  pcomm_message *message;
  uint64_t offset, bytes;
} move;

/* Likewise for an accumulate. */
typedef struct {
  char *flat; /* NULL unless it is contiguous */
  const pcomm_message *message;
  const char *place[2]; /* in its slot, by the round's parity */
  uint64_t bytes;
  pcomm_element element;
  pcomm_op op;
} accumulate;

typedef struct {
  pcomm_wire wire;
  const pcomm_link *link;
  size_t first, last; /* its moves, and the one after them */
} link_end;

typedef PCOMM_ARRAY(link_end) link_ends;

typedef struct {
  pcomm_mover mover;
  const pcomm_channel_info *info;
  uint64_t round;
  link_ends sends, receives;
  PCOMM_ARRAY(move) moves;
  PCOMM_ARRAY(accumulate) accumulates;
  pcomm_messages direct;
} host_mover;

/* Tiny messages are common, and a call to memcpy would cost more than they do. */
static inline void copy(char *to, const char *from, uint64_t bytes) {
  if (bytes < 8 || bytes > 16) {
    memcpy(to, from, bytes);
  } else {
    memcpy(to, from, 8);
    memcpy(to + bytes - 8, from + bytes - 8, 8);
  }
}

static void pack(pcomm_message *message, char *place) {
  const pcomm_layout *layout = &message->buffer.layout;
  if (!message->counted) {
    pcomm_layout_pack(layout, place, message->bytes);
    return;
  }
  const uint64_t items = pcomm_count_read(&message->count);
  message->packed = pcomm_count_bytes(&message->count, items);
  if (message->packed && !message->sent_in_place)
    pcomm_layout_pack(layout, place + PCOMM_HEADER_BYTES, message->packed);
  memcpy(place, &items, sizeof items);
  pcomm_count_sent(&message->count, items);
}

static void unpack(pcomm_message *message, const char *place) {
  const pcomm_layout *layout = &message->buffer.layout;
  if (!message->counted) {
    pcomm_layout_unpack(layout, place, message->bytes);
    return;
  }
  uint64_t items;
  memcpy(&items, place, sizeof items);
  message->packed = pcomm_count_bytes(&message->count, items);
  if (message->packed && !message->received_in_place)
    pcomm_layout_unpack(layout, place + PCOMM_HEADER_BYTES, message->packed);
  pcomm_count_received(&message->count, items);
}

static inline void combine(const accumulate *one, uint64_t round) {
  const char *place = one->place[round % 2];
  if (!one->flat)
    pcomm_layout_combine(&one->message->buffer.layout, place, one->bytes, one->element, one->op);
  else if (one->op == PCOMM_OP_REPLACE)
    copy(one->flat, place, one->bytes);
  else
    pcomm_combine_bytes(one->flat, place, one->bytes, one->element, one->op);
}

/* Copies a send straight to its receive. Returns the bytes. */
static inline uint64_t copy_directly(const pcomm_message *send) {
  uint64_t bytes = send->bytes;
  if (send->counted) {
    const uint64_t items = pcomm_count_read(&send->count);
    pcomm_count_sent(&send->count, items);
    pcomm_count_received(&send->partner->count, items);
    if (!(bytes = pcomm_count_bytes(&send->count, items))) return 0;
  }
  pcomm_layout_copy(&send->partner->buffer.layout, &send->buffer.layout, bytes);
  return bytes;
}

static char *slot_of(const pcomm_wire *wire, uint64_t round) {
  return wire->slot + (round + wire->flipped) % 2 * wire->stride;
}

static pcomm_status trigger(const host_mover *self, const link_end *end) {
  if (!end->wire.ring.slots) return PCOMM_OK;
  pcomm_trigger trigger = {{end->wire.descriptor, self->round}};
  pcomm_waiter waiter = pcomm_link_waiter(self->info, end->link, self->round);
  return pcomm_fifo_ring_push(end->wire.ring, trigger, waiter) ? PCOMM_OK
                                                               : pcomm_gave_up(self->info->context);
}

/* Start and wait are compiled twice, so that tracing costs nothing when it is off. `since` is NULL
 * then; else it holds the time at which the last event ended. */
PCOMM_INLINE void note(const host_mover *self, const pcomm_link *link, pcomm_trace_kind kind,
                       uint64_t *since) {
  if (since) *since = pcomm_link_note(self->info, link, kind, self->round, *since);
}

PCOMM_INLINE void note_message(const host_mover *self, const pcomm_message *message, uint64_t bytes,
                               pcomm_trace_kind kind, uint64_t *since) {
  if (!since) return;
  pcomm_trace_label label = pcomm_link_label(message->link, self->info->number, kind);
  *since = pcomm_trace_note(self->info->context->trace, label, self->round, bytes, *since);
}

PCOMM_INLINE pcomm_status start_as(host_mover *self, uint64_t *since) {
  const uint64_t round = ++self->round;
  for (size_t l = 0; l < self->receives.count; l++) {
    const link_end *end = &self->receives.at[l];
    if (end->wire.credit) pcomm_store_release(end->wire.credit, round);
    PCOMM_TRY(trigger(self, end));
    if (end->wire.credit || end->wire.ring.slots) note(self, end->link, PCOMM_TRACE_SIGNAL, since);
  }
  for (size_t l = 0; l < self->sends.count; l++) {
    const link_end *end = &self->sends.at[l];
    char *slot = slot_of(&end->wire, round);
    /* Backwards, so that the line that the receiver polls is written last, and once. */
    for (size_t m = end->last; m-- > end->first;) {
      const move *move = &self->moves.at[m];
      if (move->flat)
        copy(slot + move->offset, move->flat, move->bytes);
      else
        pack(move->message, slot + move->offset);
    }
    /* Release: the peer must see the payload before the round number. */
    if (end->wire.format == PCOMM_FORMAT_FLAGGED) pcomm_store_release((uint64_t *)slot, round);
    PCOMM_TRY(trigger(self, end));
    if (since) note(self, end->link, pcomm_link_work(end->link), since);
  }
  for (size_t m = 0; m < self->direct.count; m++) {
    const pcomm_message *send = self->direct.at[m];
    note_message(self, send, copy_directly(send), PCOMM_TRACE_COPY, since);
  }
  return PCOMM_OK;
}

/* The counter that an end's wait is for, or NULL. */
static const uint64_t *awaited(const link_end *end, bool is_send, uint64_t round) {
  if (is_send) return end->wire.credit;
  if (end->wire.format != PCOMM_FORMAT_FLAGGED) return NULL;
  return (const uint64_t *)slot_of(&end->wire, round);
}

static bool has_arrived(const link_end *end, bool is_send, uint64_t round) {
  const uint64_t *counter = awaited(end, is_send, round);
  return !counter || pcomm_load_acquire(counter) >= round;
}

PCOMM_INLINE pcomm_status await(const host_mover *self, const link_end *end, bool is_send,
                                uint64_t *since) {
  if (has_arrived(end, is_send, self->round)) return PCOMM_OK;
  pcomm_waiter waiter = pcomm_link_waiter(self->info, end->link, self->round);
  bool came = pcomm_counter_await(awaited(end, is_send, self->round), self->round, &waiter);
  note(self, end->link, is_send ? PCOMM_TRACE_CREDIT : PCOMM_TRACE_WAIT, since);
  return came ? PCOMM_OK : pcomm_gave_up(self->info->context);
}

PCOMM_INLINE pcomm_status wait_as(host_mover *self, uint64_t *since) {
  for (size_t l = 0; l < self->receives.count; l++) {
    const link_end *end = &self->receives.at[l];
    const char *slot = slot_of(&end->wire, self->round);
    PCOMM_TRY(await(self, end, false, since));
    for (size_t m = end->first; m < end->last; m++) {
      const move *move = &self->moves.at[m];
      if (move->flat)
        copy(move->flat, slot + move->offset, move->bytes);
      else
        unpack(move->message, slot + move->offset);
    }
    if (end->first < end->last) note(self, end->link, PCOMM_TRACE_SCATTER, since);
  }
  for (size_t m = 0; m < self->accumulates.count; m++) {
    const accumulate *one = &self->accumulates.at[m];
    combine(one, self->round);
    note_message(self, one->message, one->bytes, PCOMM_TRACE_REDUCE, since);
  }
  for (size_t l = 0; l < self->sends.count; l++)
    PCOMM_TRY(await(self, &self->sends.at[l], true, since));
  return PCOMM_OK;
}

static pcomm_status start(pcomm_mover *mover, pcomm_stream stream) {
  (void)stream;
  return start_as((host_mover *)mover, NULL);
}

static pcomm_status wait(pcomm_mover *mover, pcomm_stream stream) {
  (void)stream;
  return wait_as((host_mover *)mover, NULL);
}

static pcomm_status start_traced(pcomm_mover *mover, pcomm_stream stream) {
  (void)stream;
  return start_as((host_mover *)mover, &(uint64_t){pcomm_now()});
}

static pcomm_status wait_traced(pcomm_mover *mover, pcomm_stream stream) {
  (void)stream;
  return wait_as((host_mover *)mover, &(uint64_t){pcomm_now()});
}

static bool find_late(const host_mover *self, bool is_send, pcomm_cause *late) {
  const link_ends *ends = is_send ? &self->sends : &self->receives;
  for (const link_end *end = ends->at; end < ends->at + ends->count; end++)
    if (!has_arrived(end, is_send, self->round)) {
      *late = pcomm_link_waiter(self->info, end->link, self->round).cause;
      return true;
    }
  return false;
}

static pcomm_status test(pcomm_mover *mover, pcomm_stream stream, pcomm_cause *late) {
  (void)stream;
  if (!find_late((host_mover *)mover, false, late))
    (void)find_late((host_mover *)mover, true, late);
  return PCOMM_OK;
}

static void rebind(pcomm_mover *mover) {
  host_mover *self = (host_mover *)mover;
  for (move *move = self->moves.at; move < self->moves.at + self->moves.count; move++)
    if (move->flat) move->flat = (char *)move->message->buffer.layout.base;
  for (size_t m = 0; m < self->accumulates.count; m++) {
    accumulate *one = &self->accumulates.at[m];
    if (one->flat) one->flat = (char *)one->message->buffer.layout.base;
  }
}

static void destroy(pcomm_mover *mover) {
  host_mover *self = (host_mover *)mover;
  free(self->sends.at);
  free(self->receives.at);
  free(self->moves.at);
  free(self->direct.at);
  free(self->accumulates.at);
  free(self);
}

static char *flat_of(const pcomm_message *message) {
  const pcomm_layout *layout = &message->buffer.layout;
  return pcomm_layout_is_contiguous(layout) && !message->counted ? (char *)layout->base : NULL;
}

static pcomm_status add_accumulates(host_mover *self, const pcomm_links *links) {
  pcomm_messages all = {0};
  pcomm_status status = pcomm_links_accumulates(links, &all);
  for (size_t m = 0; m < all.count && status == PCOMM_OK; m++) {
    const pcomm_message *message = all.at[m];
    const pcomm_wire *wire = &message->link->wire;
    const accumulate one = {
        flat_of(message),
        message,
        {slot_of(wire, 0) + message->offset, slot_of(wire, 1) + message->offset},
        message->bytes,
        message->buffer.element,
        message->op};
    status = PCOMM_APPEND(self->accumulates, one);
  }
  free(all.at);
  return status;
}

static pcomm_status add_link(host_mover *self, const pcomm_link *link) {
  size_t first = self->moves.count;
  bool direct = link->wire.format == PCOMM_FORMAT_DIRECT;
  for (size_t m = 0; m < link->count; m++) {
    pcomm_message *message = link->messages[m];
    const bool moves = message->counted || (message->bytes && !pcomm_in_place(message));
    message->last_round = &self->round;
    char *flat = flat_of(message);
    if (direct && message->is_send && message->partner)
      PCOMM_TRY(PCOMM_APPEND(self->direct, message));
    if (!direct && moves && message->op == PCOMM_OP_NONE)
      PCOMM_TRY(PCOMM_APPEND(self->moves, (move){flat, message, message->offset, message->bytes}));
  }
  if (direct) return PCOMM_OK;
  link_ends *ends = link->is_send ? &self->sends : &self->receives;
  return PCOMM_APPEND(*ends, (link_end){link->wire, link, first, self->moves.count});
}

pcomm_status pcomm_host_mover(const pcomm_channel_info *info, const pcomm_links *links,
                              pcomm_mover **mover) {
  static const pcomm_mover_ops ops = {
      .start = start, .wait = wait, .test = test, .rebind = rebind, .destroy = destroy};
  static const pcomm_mover_ops traced_ops = {.start = start_traced,
                                             .wait = wait_traced,
                                             .test = test,
                                             .rebind = rebind,
                                             .destroy = destroy};
  host_mover *self;
  PCOMM_TRY(PCOMM_ALLOC(self, 1));
  *self = (host_mover){.mover = {info->context->trace ? &traced_ops : &ops},
                       .info = info,
                       .round = info->context->last_round};
  *mover = &self->mover;
  for (size_t l = 0; l < links->count; l++)
    PCOMM_TRY(add_link(self, links->at[l]));
  return add_accumulates(self, links);
}
