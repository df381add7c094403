#include "port/end.h"

#include <pcomm/detail/span.h>

/* See yields_to_sends. */
#define LONGEST_HOLD_NS 100000
#define ROUNDS_UNHELD 128

static bool has_packets(const pcomm_link *link) {
  return link->wire.format == PCOMM_FORMAT_PACKETS;
}

uint64_t pcomm_port_payload_begin(const pcomm_link *link) {
  return link->messages[0]->offset / (has_packets(link) ? 2 : 1);
}

/* The part of a message that lies between two offsets of the payload. It may be empty. */
typedef struct {
  uint64_t *packets; /* the whole message's, in a slot */
  uint64_t begin;    /* the message's offset in the payload */
  uint64_t from, to; /* offsets in the message */
} part;

static part part_of(const pcomm_link *link, size_t number, char *slot, uint64_t from, uint64_t to) {
  const pcomm_message *message = link->messages[number];
  const uint64_t begin =
      (message->offset - link->messages[0]->offset) / (has_packets(link) ? 2 : 1);
  return (part){(uint64_t *)(void *)(slot + message->offset), begin,
                pcomm_min(pcomm_max(from, begin) - begin, message->bytes),
                pcomm_min(pcomm_max(to, begin) - begin, message->bytes)};
}

/* These two are on each round's critical path. A constant size makes their loops tight. */

static void pack(uint64_t *packets, const char *plain, uint64_t at, uint64_t end, uint32_t flag) {
  for (; end - at >= 8; at += 8)
    pcomm_span_pack_one(packets + at / 4, plain + at, 8, flag);
  if (at < end) pcomm_span_pack_one(packets + at / 4, plain + at, end - at, flag);
}

/* Returns the first byte that has not arrived. */
static uint64_t unpack(char *plain, const uint64_t *packets, uint64_t at, uint64_t end,
                       uint32_t flag) {
  for (; end - at >= 8; at += 8)
    if (!pcomm_span_unpack_one(plain + at, packets + at / 4, 8, flag)) return at;
  if (at < end && !pcomm_span_unpack_one(plain + at, packets + at / 4, end - at, flag)) return at;
  return end;
}

bool pcomm_port_sees_packets(const pcomm_port_end *end) {
  const pcomm_link *link = end->link;
  if (!link->is_send || !has_packets(link)) return false;
  const char *first = end->slot[end->started % 2] + link->messages[0]->offset;
  return pcomm_packet_has(pcomm_load_relaxed((const uint64_t *)(const void *)first),
                          (uint32_t)(end->last_round + end->started + 1));
}

static uint64_t header_of(const char *payload) {
  return *(const uint64_t *)(const void *)payload;
}

/* Follows the GPU through the next message, up to byte `to`. Packets are copied out as they come,
 * and a copy is there once its tile's flag is. */
static void follow(pcomm_port_end *end, uint64_t turn, const part *its) {
  const pcomm_message *message = end->link->messages[end->message];
  const uint64_t round = end->last_round + end->sent / end->posts + 1;
  if (has_packets(end->link)) {
    end->position = unpack(end->connection.out.buffer[turn] + its->begin, its->packets,
                           end->position, its->to, (uint32_t)round);
    return;
  }
  const uint64_t *flags = (const uint64_t *)(void *)(end->slot[turn] + message->flags);
  while (end->position < its->to &&
         pcomm_load_acquire(flags + end->position / message->tile) >= round)
    end->position += message->tile;
}

/* Whether a counted message is there. Its first tile brings the header, which tells how many more
 * have a share. */
static bool follow_count(pcomm_port_end *end, uint64_t turn) {
  const pcomm_message *message = end->link->messages[0];
  const uint64_t round = end->last_round + end->sent + 1;
  const uint64_t *flags = (const uint64_t *)(void *)(end->slot[turn] + message->flags);
  if (pcomm_load_acquire(flags) < round) return false;
  const uint64_t bytes =
      pcomm_count_bytes(&message->count, header_of(end->connection.out.buffer[turn]));
  const uint64_t share =
      pcomm_count_share(bytes, (uint32_t)__builtin_ctzll(pcomm_message_tiles(message)),
                        pcomm_round_up(message->tile, PCOMM_SHARE_BYTES));
  for (; end->position < bytes; end->position += share)
    if (pcomm_load_acquire(flags + end->position / share) < round) return false;
  end->position = 0;
  return true;
}

/* Whether the next piece, of a round that has started, is ready to leave. */
static bool is_packed(pcomm_port_end *end, pcomm_cycle_piece piece) {
  const pcomm_link *link = end->link;
  const pcomm_connection *connection = &end->connection;
  if (!link->is_send || !(has_packets(link) || link->wire.pieces)) return true;
  /* The plain payload is not overwritten while a transfer may still read it. */
  if (connection->posted - connection->completed >= 2 * end->posts) return false;
  if (link->messages[0]->counted) return follow_count(end, piece.turn);
  for (; end->message < link->count; end->message++, end->position = 0) {
    const part its =
        part_of(link, end->message, end->slot[piece.turn], 0, piece.offset + piece.bytes);
    follow(end, piece.turn, &its);
    if (end->position < its.to) return false;
    if (its.to < link->messages[end->message]->bytes) return true;
  }
  if (piece.offset + piece.bytes == connection->out.bytes) end->message = 0;
  return true;
}

/* The bytes of a counted message's one piece that travel. */
static uint64_t heed_header(pcomm_port_end *end, uint64_t round, const char *payload) {
  const uint64_t bytes = pcomm_count_bytes(&end->link->messages[0]->count, header_of(payload));
  end->carried[round % PCOMM_COUNT(end->carried)] = bytes;
  return PCOMM_HEADER_BYTES + bytes;
}

static pcomm_status send_next(pcomm_port_end *end, bool *done, pcomm_activity *activity) {
  *done = false;
  if (!end->posting) {
    const pcomm_cycle_piece piece = pcomm_cycle_at(&end->connection.out, end->sent);
    if (!is_packed(end, piece)) return PCOMM_OK;
    end->rest = end->transfer[piece.turn];
    end->rest.from = piece.data;
    end->rest.to += piece.offset;
    const pcomm_message *first = end->link->messages[0];
    end->rest.bytes = first->counted && first->is_send
                          ? heed_header(end, end->sent + 1, end->connection.out.buffer[piece.turn])
                          : piece.bytes;
  }
  PCOMM_TRY(pcomm_connection_send(&end->connection, &end->rest, done, activity));
  end->posting = !*done;
  if (*done && end->link->is_send && end->link->wire.pieces && end->sent % end->posts == 0)
    end->first->departures++;
  end->sent += *done;
  return PCOMM_OK;
}

/* Shows the next piece to the receiver, if that can be done now. */
static pcomm_status deliver(pcomm_port_end *end, uint64_t round, bool *done,
                            pcomm_activity *activity) {
  const pcomm_link *link = end->link;
  const pcomm_cycle_piece piece = pcomm_cycle_at(&end->connection.in, end->heard);
  const uint64_t number = end->heard % end->hears;
  if (has_packets(link)) {
    for (size_t i = 0; i < link->count; i++) {
      const part its =
          part_of(link, i, end->slot[piece.turn], piece.offset, piece.offset + piece.bytes);
      pack(its.packets, end->connection.in.buffer[piece.turn] + its.begin, its.from, its.to,
           (uint32_t)round);
    }
    return PCOMM_OK;
  }
  if (link->messages[0]->counted) {
    const char *payload = end->connection.in.buffer[piece.turn];
    (void)heed_header(end, end->heard + 1, payload); /* for a trace */
    pcomm_store_relaxed((uint64_t *)(void *)end->slot[piece.turn] + 1,
                        pcomm_count_hint(header_of(payload), round));
  }
  if (!link->wire.pieces && number + 1 < end->hears) return PCOMM_OK;
  if (!end->loopback.transport) {
    char *flag = end->slot[piece.turn] + pcomm_wire_flag(&link->wire, number);
    pcomm_store_release((uint64_t *)(void *)flag, round);
    return PCOMM_OK;
  }
  pcomm_transfer flag = end->flag[piece.turn];
  *done = end->loopback.completed == end->loopback.posted;
  if (!*done) return PCOMM_OK;
  *(uint64_t *)(uintptr_t)flag.from = round;
  return pcomm_connection_send(&end->loopback, &flag, done, activity);
}

static pcomm_status hear_next(pcomm_port_end *end, bool *done, pcomm_activity *activity) {
  const uint64_t round = end->last_round + end->heard / end->hears + 1;
  if (end->link->is_send)
    pcomm_store_release(end->credit, round);
  else
    PCOMM_TRY(deliver(end, round, done, activity));
  end->heard += *done;
  if (*done && end->link->wire.gate && end->heard % end->hears == 0)
    pcomm_gate_open(end->link->wire.gate, round);
  pcomm_activity_raise(activity, PCOMM_ACTIVITY_MOVING);
  return PCOMM_OK;
}

/* A transport may copy a piece within the call that receives it. Were that to hold up this rank's
 * own sends, two ranks would copy by turns and not side by side. So receives wait for those sends
 * to begin; but only briefly, since a program's own kernel may send only after it has received. */
static bool yields_to_sends(pcomm_port_end *end) {
  const pcomm_port_end *first = end->first;
  if (end->link->is_send || end->started <= end->unheld ||
      first->departures >= end->started * first->packers)
    return false;
  const uint64_t now = pcomm_now();
  if (!end->held) end->held = now;
  if (now - end->held >= LONGEST_HOLD_NS) end->unheld = end->started + ROUNDS_UNHELD;
  return end->started > end->unheld;
}

pcomm_status pcomm_port_advance(pcomm_port_end *end, pcomm_activity *activity) {
  pcomm_connection *connection = &end->connection;
  const uint64_t to_send = end->started * end->posts, to_hear = end->started * end->hears;
  if (connection->expected < to_hear && !yields_to_sends(end)) {
    connection->expected = to_hear;
    end->held = 0;
  }
  for (bool done = true; done && end->sent < to_send;)
    PCOMM_TRY(send_next(end, &done, activity));
  PCOMM_TRY(pcomm_connection_poll(connection, activity));
  if (end->loopback.transport) PCOMM_TRY(pcomm_connection_poll(&end->loopback, activity));
  /* The peer may be a round ahead of this end's trigger. */
  for (bool done = true; done && end->heard < pcomm_min(connection->signals, connection->expected);)
    PCOMM_TRY(hear_next(end, &done, activity));
  if (end->sent < to_send || end->heard < to_hear)
    pcomm_activity_raise(activity, PCOMM_ACTIVITY_WAITING);
  return PCOMM_OK;
}

/* ---- Traces. A round's pieces make one event, from the first of them to the last. ---- */

/* Logs the event that began at `*since`, if one has, and clears that. */
static void note(const pcomm_port_end *end, pcomm_trace_kind kind, uint64_t round,
                 uint64_t *since) {
  end->link->messages[0]->carried = end->carried[round % PCOMM_COUNT(end->carried)];
  if (*since) (void)pcomm_link_note(end->info, end->link, kind, end->last_round + round, *since);
  *since = 0;
}

static uint64_t rounds_sending(const pcomm_port_end *end) {
  return end->posts ? pcomm_div_up(end->sent + end->posting, end->posts) : 0;
}

static void note_sends(pcomm_port_end *end, uint64_t rounds_before, uint64_t now) {
  const pcomm_trace_kind kind = end->link->is_send ? PCOMM_TRACE_SEND : PCOMM_TRACE_SIGNAL;
  const uint64_t rounds = rounds_sending(end);
  for (uint64_t round = rounds_before; round < rounds; round++) {
    note(end, kind, round, &end->sending); /* the two overlap */
    end->sending = now;
  }
  if (end->sent == rounds * end->posts && end->connection.completed == end->connection.posted)
    note(end, kind, rounds, &end->sending);
}

static void note_receives(pcomm_port_end *end, uint64_t heard_before, uint64_t now) {
  for (uint64_t number = heard_before; number < end->heard; number++) {
    const uint64_t round = number / end->hears + 1;
    note(end, PCOMM_TRACE_POLL, round, &end->polling);
    if (!end->receiving) end->receiving = now;
    if ((number + 1) % end->hears == 0) note(end, PCOMM_TRACE_RECEIVE, round, &end->receiving);
  }
  if (!end->polling && !end->receiving && end->heard < end->started * end->hears)
    end->polling = end->heard > heard_before ? pcomm_now() : now;
}

pcomm_status pcomm_port_advance_traced(pcomm_port_end *end, pcomm_activity *activity) {
  const uint64_t now = pcomm_now(), rounds = rounds_sending(end), heard = end->heard;
  PCOMM_TRY(pcomm_port_advance(end, activity));
  note_sends(end, rounds, now);
  if (!end->link->is_send) note_receives(end, heard, now);
  return PCOMM_OK;
}
