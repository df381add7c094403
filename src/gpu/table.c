#include "gpu/table.h"

#include <stdlib.h>

/* Tile numbers, and the steps between them, must fit 32 bits. */
#define MOST_TILES (UINT32_C(1) << 30)
/* The most bytes in a window with gaps, unless it is of the general kind. */
#define WINDOW_BYTES (UINT64_C(1) << 30)
#define WARP_LANES 32
/* So few tiles are quicker if each polls the host's flag itself. */
#define MOST_UNCACHED_TILES 2

/* A message's layout, and the copies on the device that its windows have needed. */
typedef struct {
  const pcomm_layout *layout;
  uint32_t word;
  uint8_t movable;
  const pcomm_layout *on_device;
  int64_t *offset;
} walker;

typedef bool (*filter)(const pcomm_message *message);

static walker walker_for(const pcomm_message *message) {
  const pcomm_layout *layout = &message->buffer.layout;
  return (walker){
      .layout = layout, .word = pcomm_layout_word(layout), .movable = message->buffer.movable};
}

static pcomm_status cut(pcomm_table *table, walker *walker, uint64_t position, uint64_t bytes,
                        pcomm_window *window) {
  const pcomm_layout *layout = walker->layout;
  if (layout->runs && !walker->offset)
    PCOMM_TRY(pcomm_arena_upload(table->arena, layout->offset,
                                 layout->runs * sizeof *layout->offset, &walker->offset));
  *window = pcomm_layout_window(layout, position, bytes, walker->on_device, walker->offset);
  if (bytes > WINDOW_BYTES && !pcomm_layout_is_contiguous(layout))
    *window = (pcomm_window){.kind = PCOMM_WINDOW_ANY, .base = position};
  window->movable = walker->movable;
  if (window->kind != PCOMM_WINDOW_ANY || walker->on_device) return PCOMM_OK;
  pcomm_layout copy = *layout;
  copy.offset = walker->offset;
  if (layout->start)
    PCOMM_TRY(pcomm_arena_upload(table->arena, layout->start,
                                 (layout->runs + 1) * sizeof *layout->start, &copy.start));
  if (layout->spacing)
    PCOMM_TRY(pcomm_arena_upload(table->arena, layout->spacing,
                                 layout->runs * sizeof *layout->spacing, &copy.spacing));
  PCOMM_TRY(pcomm_arena_upload(table->arena, &copy, sizeof copy, &walker->on_device));
  window->layout = walker->on_device;
  return PCOMM_OK;
}

pcomm_inbox pcomm_inbox_of(const pcomm_message *message) {
  const pcomm_wire *wire = &message->link->wire;
  pcomm_inbox inbox = {.data = wire->slot + pcomm_data_offset(message),
                       .cache = message->link->cache,
                       .stride = wire->stride,
                       .bytes = message->bytes,
                       .peer = message->peer,
                       .tag = message->tag,
                       .shift = 63,
                       .packets = message->packets,
                       .op = message->op,
                       .element = message->buffer.element};
  if (wire->format == PCOMM_FORMAT_FLAGGED) inbox.flags = (const uint64_t *)wire->slot;
  if (wire->format == PCOMM_FORMAT_TILED && !message->packets) {
    inbox.flags = (const uint64_t *)(wire->slot + message->flags);
    if (!message->sent_in_place) inbox.shift = (uint8_t)__builtin_ctz(message->tile);
  }
  return inbox;
}

static uint64_t tiles_of(const pcomm_message *message) {
  return message->sent_in_place && pcomm_in_place(message) ? 1 : pcomm_message_tiles(message);
}

/* On a wire with pieces, a send has a flag of its own, and a receive awaits the piece that holds
 * its last byte. The last piece's cache is the link's first. */
static void take_piece(const pcomm_message *message, uint64_t position, pcomm_tile *tile) {
  const pcomm_link *link = message->link;
  const pcomm_wire *wire = &link->wire;
  if (link->is_send) {
    tile->slot.flag = (uint64_t *)(void *)(wire->slot + message->flags) + position / message->tile;
    tile->slot.completion = NULL;
  } else if (wire->pieces > 1 && message->bytes) {
    const uint64_t end = message->offset - link->messages[0]->offset + position + tile->bytes;
    const uint64_t piece = (end - 1) / wire->piece;
    tile->slot.flag = (uint64_t *)(void *)(wire->slot + pcomm_wire_flag(wire, piece));
    tile->slot.cache = link->cache + (wire->pieces - 1 - piece);
  } else if (link->count == 1 && tiles_of(message) <= MOST_UNCACHED_TILES) {
    tile->slot.cache = NULL;
  }
}

/* A message's tile at `position`, but for its windows. */
static pcomm_tile tile_at(const pcomm_message *message, uint64_t position) {
  pcomm_tile tile = {.bytes = (uint32_t)pcomm_min(message->tile, message->bytes - position),
                     .action = PCOMM_TILE_DIRECT,
                     .what = PCOMM_AWAIT_MESSAGE,
                     .peer = message->peer,
                     .tag = message->tag};
  if (message->link->wire.format == PCOMM_FORMAT_DIRECT) return tile;
  /* Both ends see a slot alike, so the receiver's description serves the sender too. */
  pcomm_inbox box = pcomm_inbox_of(message);
  tile.action = box.packets ? PCOMM_TILE_PACKETS : PCOMM_TILE_COPY;
  tile.slot =
      (pcomm_slot){.data = (char *)box.data + position * (box.packets ? 2 : 1),
                   .flag = box.flags ? (uint64_t *)box.flags + (position >> box.shift) : NULL,
                   .stride = box.stride};
  if (!message->is_send)
    tile.slot.cache = box.cache;
  else if (!box.packets)
    tile.slot.completion = message->link->completion;
  if (message->link->wire.pieces) take_piece(message, position, &tile);
  return tile;
}

static bool has_packet_header(const pcomm_message *message) {
  return message->counted && message->link->wire.format == PCOMM_FORMAT_TILED &&
         !message->sent_in_place;
}

static pcomm_few few_for(const pcomm_tile *tile, const pcomm_counted *counted) {
  const uint64_t item = counted->count.item, position = (uint64_t)tile->bytes * PCOMM_QUICK_BYTES;
  const uint64_t bytes =
      pcomm_min(counted->packet_bytes, (uint64_t)PCOMM_QUICK_BYTES << counted->tiles_shift);
  const uint64_t packets = counted->packets + 2 * position;
  if (!tile->count || !item || item % 8 || item > bytes || tile->word < 8 ||
      tile->user.kind != PCOMM_WINDOW_BOX || counted->packet_tile != PCOMM_QUICK_BYTES ||
      packets > UINT32_MAX)
    return (pcomm_few){0};
  return (pcomm_few){(uint32_t)pcomm_min(counted->count.capacity, bytes / item), (uint32_t)item,
                     (uint32_t)position, (uint32_t)packets};
}

/* Each of these tiles has windows over the whole message. */
static pcomm_status add_counted_tiles(pcomm_table *table, const pcomm_message *message,
                                      uint64_t count) {
  const bool direct = message->link->wire.format == PCOMM_FORMAT_DIRECT;
  const uint64_t packet_tile = table->gpu->context->settings.packet_tile;
  walker user = walker_for(message), target = direct ? walker_for(message->partner) : user;
  pcomm_counted counted = {.count = message->count,
                           .tiles_shift = (uint32_t)__builtin_ctzll(count),
                           .packet_tile = (uint32_t)pcomm_round_up(packet_tile, PCOMM_SHARE_BYTES),
                           .copy_tile = (uint32_t)pcomm_round_up(message->tile, PCOMM_SHARE_BYTES),
                           .tiled = has_packet_header(message),
                           .proxied = message->link->wire.pieces != 0,
                           .in_place = pcomm_in_place(message)};
  if (direct) counted.partner = message->partner->count;
  if (counted.tiled && !message->received_in_place) {
    counted.packet_bytes = message->packet_bytes;
    counted.packets = pcomm_packets_offset(message) - pcomm_data_offset(message);
  }
  pcomm_tile tile = tile_at(message, 0);
  const uint32_t bits = user.word | target.word;
  tile.word = (uint8_t)(bits & -bits);
  tile.handling = PCOMM_HANDLING_COUNTED;
  tile.count = message->count.at;
  tile.user = pcomm_window_flat(0);
  if (direct) tile.target = tile.user;
  if (message->bytes) PCOMM_TRY(cut(table, &user, 0, message->bytes, &tile.user));
  if (message->bytes && direct) PCOMM_TRY(cut(table, &target, 0, message->bytes, &tile.target));
  PCOMM_TRY(pcomm_arena_upload(table->arena, &counted, sizeof counted, &tile.counted));
  for (tile.bytes = 0; tile.bytes < count; tile.bytes++) {
    if (counted.tiled) tile.slot.few = few_for(&tile, &counted);
    table->tiles.at[table->tiles.count++] = tile;
    if (counted.tiled || (counted.proxied && message->is_send)) tile.slot.flag++;
  }
  table->flexible = table->counts = true;
  if (!message->is_send) table->counted_bytes += message->bytes;
  return PCOMM_OK;
}

static pcomm_status add_fixed_tiles(pcomm_table *table, const pcomm_message *message,
                                    uint64_t count) {
  bool direct = message->link->wire.format == PCOMM_FORMAT_DIRECT;
  walker user = walker_for(message), target = direct ? walker_for(message->partner) : user;
  for (uint64_t position = 0; count--; position += message->tile) {
    pcomm_tile tile = tile_at(message, position);
    if (pcomm_in_place(message)) tile.bytes = 0; /* only the flag is left to do */
    uint64_t bits = user.word | target.word | tile.bytes;
    if (tile.action == PCOMM_TILE_COPY) bits |= (uintptr_t)tile.slot.data;
    tile.word = (uint8_t)(bits & -bits);
    tile.user = pcomm_window_flat(0);
    if (tile.bytes) PCOMM_TRY(cut(table, &user, position, tile.bytes, &tile.user));
    if (direct) PCOMM_TRY(cut(table, &target, position, tile.bytes, &tile.target));
    const bool quick = pcomm_tile_is_quick(&tile);
    tile.handling = quick ? PCOMM_HANDLING_QUICK : PCOMM_HANDLING_PLAIN;
    if (user.movable || target.movable)
      tile.handling = quick ? PCOMM_HANDLING_MOVING_QUICK : PCOMM_HANDLING_MOVING;
    table->flexible |= tile.handling >= PCOMM_HANDLING_MOVING;
    table->tiles.at[table->tiles.count++] = tile;
  }
  return PCOMM_OK;
}

/* What a test looks at. Once a counted message's header has come, its sender is at work. */
static pcomm_inbox awaited_by_test(const pcomm_message *message) {
  pcomm_inbox inbox = pcomm_inbox_of(message);
  if (!has_packet_header(message)) return inbox;
  inbox.data -= PCOMM_HEADER_BYTES;
  inbox.bytes = sizeof(uint64_t);
  inbox.packets = true;
  return inbox;
}

/* The order of the stream is all that a slot needs, to reach another of its channel. */
static bool needs_no_flag(const pcomm_message *message) {
  return message->partner && message->sent_in_place && message->received_in_place &&
         !message->counted;
}

static pcomm_status add_message(pcomm_table *table, pcomm_message *message) {
  if (needs_no_flag(message) || (message->is_send && message->sent_in_place)) return PCOMM_OK;
  const uint64_t count = tiles_of(message);
  if (count > MOST_TILES - table->tiles.count)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "the channel has over 2^30 tiles; make them larger");
  PCOMM_TRY(PCOMM_RESERVE(table->tiles, count));
  message->first_tile = (uint32_t)table->tiles.count;
  PCOMM_TRY((message->counted ? add_counted_tiles : add_fixed_tiles)(table, message, count));
  message->end_tile = (uint32_t)table->tiles.count;
  return message->is_send ? PCOMM_OK : PCOMM_APPEND(table->inboxes, awaited_by_test(message));
}

/* For a link whose sends end in one flag or a trigger, or whose receives push one. */
static pcomm_status make_completion(pcomm_table *table, pcomm_link *link) {
  const pcomm_wire *wire = &link->wire;
  bool counted = link->is_send && wire->format == PCOMM_FORMAT_FLAGGED && !wire->pieces;
  pcomm_completion made = {.tiles = !counted, .ring = wire->ring, .descriptor = wire->descriptor};
  for (size_t m = 0; counted && m < link->count; m++)
    made.tiles += tiles_of(link->messages[m]);
  if (made.tiles == 1 && !wire->ring.slots) return PCOMM_OK;
  return pcomm_arena_upload(table->arena, &made, sizeof made, &link->completion);
}

/* Many tiles of such a link wait for one flag, which the host writes. */
static pcomm_status make_flag_cache(pcomm_table *table, pcomm_link *link) {
  if (link->is_send || link->wire.format != PCOMM_FORMAT_FLAGGED) return PCOMM_OK;
  const size_t flags = pcomm_max(1, link->wire.pieces);
  return pcomm_arena_upload(table->arena, NULL, flags * sizeof *link->cache, &link->cache);
}

/* A tile that moves no data. */
static pcomm_status add_signal(pcomm_table *table, const pcomm_link *link, pcomm_tile_action action,
                               pcomm_slot slot) {
  pcomm_tile tile = {.user = pcomm_window_flat(0),
                     .slot = slot,
                     .action = (uint8_t)action,
                     .word = 16,
                     .what = link->is_send ? PCOMM_AWAIT_CREDIT : PCOMM_AWAIT_MESSAGE,
                     .peer = link->peer,
                     .tag = link->messages[0]->tag};
  return PCOMM_APPEND(table->tiles, tile);
}

static pcomm_status add_start_signals(pcomm_table *table, const pcomm_link *link) {
  const pcomm_wire *wire = &link->wire;
  pcomm_slot slot = {.flag = link->is_send ? NULL : wire->credit, .completion = link->completion};
  /* The proxy polls packets and tiles, so their trigger leaves beside them and not behind them. */
  if (link->is_send ? slot.completion && (wire->format == PCOMM_FORMAT_PACKETS || wire->pieces)
                    : slot.flag || slot.completion)
    PCOMM_TRY(add_signal(table, link, PCOMM_TILE_COPY, slot));
  if (!wire->peer_gate) return PCOMM_OK;
  return add_signal(table, link, PCOMM_TILE_OPEN, (pcomm_slot){.flag = &wire->peer_gate->round});
}

static pcomm_status add_wait_signals(pcomm_table *table, const pcomm_link *link, bool in_stream) {
  const pcomm_wire *wire = &link->wire;
  if (link->is_send && wire->credit) {
    const pcomm_inbox credit = {
        .flags = wire->credit, .peer = link->peer, .tag = link->messages[0]->tag};
    PCOMM_TRY(add_signal(table, link, PCOMM_TILE_COPY, (pcomm_slot){.flag = wire->credit}));
    PCOMM_TRY(PCOMM_APPEND(table->inboxes, credit));
  }
  if (!wire->gate || !in_stream) return PCOMM_OK;
  return add_signal(table, link, PCOMM_TILE_CLOSE, (pcomm_slot){.flag = &wire->gate->round});
}

static bool is_direct(const pcomm_message *message) {
  return message->link->wire.format == PCOMM_FORMAT_DIRECT;
}

static bool own_send(const pcomm_message *message) {
  return message->is_send && pcomm_goes_with_round(message);
}

static bool remote_send(const pcomm_message *message) {
  return message->is_send && !pcomm_goes_with_round(message) && !is_direct(message);
}

static bool direct_send(const pcomm_message *message) {
  return message->is_send && !pcomm_goes_with_round(message) && is_direct(message);
}

/* An empty accumulate has nothing to combine, but must still be awaited. */
static bool is_received(const pcomm_message *message) {
  return !message->is_send && !is_direct(message) &&
         (message->op == PCOMM_OP_NONE || !message->bytes);
}

static bool plain_receive(const pcomm_message *message) {
  return is_received(message) && !pcomm_goes_with_round(message) && message->op == PCOMM_OP_NONE;
}

static bool other_receive(const pcomm_message *message) {
  return is_received(message) && !plain_receive(message);
}

static pcomm_status add_messages(pcomm_table *table, const pcomm_links *links, filter wanted) {
  for (size_t l = 0; l < links->count; l++) {
    const pcomm_link *link = links->at[l];
    for (size_t m = 0; m < link->count; m++)
      if (wanted(link->messages[m])) PCOMM_TRY(add_message(table, link->messages[m]));
  }
  return PCOMM_OK;
}

typedef PCOMM_ARRAY(pcomm_signal) signals;

/* The program's slots go by a count of rounds that the first signal advances. The tickets would not
 * do: a program's own kernel takes them after its last barrier. */
static pcomm_status list_signal(pcomm_table *table, pcomm_message *message, signals *list) {
  const uint64_t first = table->gpu->context->last_round;
  if (!list->count) {
    PCOMM_TRY(PCOMM_APPEND(*list, (pcomm_signal){0}));
    PCOMM_TRY(pcomm_arena_upload(table->arena, &first, sizeof first, &list->at->flag));
  }
  message->last_round = (const uint64_t *)(void *)list->at->flag;
  if (!message->is_send || needs_no_flag(message)) return PCOMM_OK;
  const pcomm_wire *wire = &message->link->wire;
  return PCOMM_APPEND(*list, (pcomm_signal){wire->slot + message->flags,
                                            message->counted ? wire->slot + message->offset : NULL,
                                            wire->stride, message->count});
}

static pcomm_status add_slot_signals(pcomm_table *table, const pcomm_links *links) {
  signals list = {0};
  pcomm_status status = PCOMM_OK;
  for (size_t l = 0; l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count && status == PCOMM_OK; m++)
      if (pcomm_in_place(links->at[l]->messages[m]))
        status = list_signal(table, links->at[l]->messages[m], &list);
  pcomm_tile tile = {.action = PCOMM_TILE_SIGNAL, .bytes = (uint32_t)list.count};
  if (status == PCOMM_OK && list.count)
    status =
        pcomm_arena_upload(table->arena, list.at, list.count * sizeof *list.at, &tile.slot.data);
  table->plain_signals = tile.bytes;
  for (size_t i = 0; i < list.count; i++)
    if (list.at[i].header) table->plain_signals = 0;
  free(list.at);
  if (status != PCOMM_OK || !list.count) return status;
  return PCOMM_APPEND(table->tiles, tile);
}

static pcomm_status add_tiles(pcomm_table *table, const pcomm_links *links,
                              const pcomm_messages *accumulates, pcomm_program *program) {
  for (size_t l = 0; l < links->count; l++) {
    PCOMM_TRY(make_completion(table, links->at[l]));
    PCOMM_TRY(make_flag_cache(table, links->at[l]));
    PCOMM_TRY(add_start_signals(table, links->at[l]));
  }
  PCOMM_TRY(add_slot_signals(table, links));
  PCOMM_TRY(add_messages(table, links, own_send));
  program->sends = (uint32_t)table->tiles.count;
  /* What a peer is waiting for goes first. */
  PCOMM_TRY(add_messages(table, links, remote_send));
  PCOMM_TRY(add_messages(table, links, direct_send));
  program->receives = (uint32_t)table->tiles.count;
  PCOMM_TRY(add_messages(table, links, plain_receive));
  program->rest = (uint32_t)table->tiles.count;
  PCOMM_TRY(add_messages(table, links, other_receive));
  return pcomm_table_add_accumulates(table, accumulates);
}

/* Whether one warp can do a round, with a flag for each lane to set and one to await. */
static void find_only_signals(const pcomm_table *table, pcomm_program *program) {
  if (program->receives != 1 || !table->plain_signals || table->plain_signals > WARP_LANES ||
      program->end - program->receives > WARP_LANES || table->flexible)
    return;
  for (const pcomm_tile *tile = table->tiles.at + 1; tile < table->tiles.at + program->end; tile++)
    if (tile->action != PCOMM_TILE_COPY || tile->bytes || tile->what != PCOMM_AWAIT_MESSAGE ||
        !tile->slot.flag || tile->slot.cache)
      return;
  program->only_signals = table->plain_signals;
  program->signals = (const pcomm_signal *)(void *)table->tiles.at->slot.data;
}

pcomm_status pcomm_table_build(pcomm_table *table, const pcomm_links *links,
                               pcomm_gate_progress *progress, pcomm_program *program) {
  pcomm_messages accumulates = {0};
  pcomm_status status = pcomm_links_accumulates(links, &accumulates);
  if (status == PCOMM_OK) status = add_tiles(table, links, &accumulates, program);
  free(accumulates.at);
  PCOMM_TRY(status);
  for (size_t l = 0; l < links->count; l++)
    PCOMM_TRY(add_wait_signals(table, links->at[l], progress != NULL));
  if (progress)
    PCOMM_TRY(
        add_signal(table, links->at[0], PCOMM_TILE_MARK, (pcomm_slot){.flag = &progress->round}));
  program->end = (uint32_t)table->tiles.count;
  program->flexible = table->flexible;
  program->counts = table->counts;
  find_only_signals(table, program);
  program->inbox_count = (uint32_t)table->inboxes.count;
  PCOMM_TRY(pcomm_arena_upload(table->arena, table->inboxes.at,
                               table->inboxes.count * sizeof(pcomm_inbox), &program->inboxes));
  return pcomm_arena_upload(table->arena, table->tiles.at, table->tiles.count * sizeof(pcomm_tile),
                            &program->tiles);
}
