/* Tiles that commit cannot finish, because their memory moves or their count changes. Each round
 * completes a copy of such a tile, and then runs it like any other. */
#ifndef PCOMM_DETAIL_FLEXIBLE_H
#define PCOMM_DETAIL_FLEXIBLE_H

#include <pcomm/detail/tile.h>

#define PCOMM_MOST_MOVABLES 32

/* How far each movable now lies from where it was declared. Launches and handles take a copy. */
typedef struct {
  int64_t by[PCOMM_MOST_MOVABLES];
} pcomm_shifts;

PCOMM_INLINE int64_t pcomm_shift_of(const pcomm_shifts *shifts, const pcomm_window *window) {
  return shifts && window->movable ? shifts->by[window->movable - 1] : 0;
}

/* Returns the shift. */
PCOMM_INLINE uint32_t pcomm_window_move(pcomm_window *window, const pcomm_shifts *shifts) {
  const int64_t shift = pcomm_shift_of(shifts, window);
  if (window->kind == PCOMM_WINDOW_ANY)
    window->plane_stride = shift;
  else
    window->base += (uint64_t)shift;
  return (uint32_t)shift;
}

/* Moves a tile's windows, and narrows its word to their new alignment. */
PCOMM_INLINE void pcomm_tile_move(pcomm_tile *tile, const pcomm_shifts *shifts) {
  uint32_t bits = tile->word | pcomm_window_move(&tile->user, shifts);
  if (tile->action == PCOMM_TILE_DIRECT) bits |= pcomm_window_move(&tile->target, shifts);
  tile->word = (uint8_t)(bits & (0 - bits));
}

/* ---- Counts ---- */

PCOMM_INLINE void pcomm_window_advance(pcomm_window *window, uint64_t position) {
  if (window->kind == PCOMM_WINDOW_ANY || pcomm_window_is_flat(window))
    window->base += position;
  else
    window->first += (uint32_t)position;
}

/* Cuts a counted tile down to its share of a round's `bytes`. False if it has none. */
PCOMM_INLINE bool pcomm_tile_take_share(pcomm_tile *tile, const pcomm_counted *counted,
                                        uint64_t bytes) {
  const bool packets = bytes <= counted->packet_bytes;
  const uint64_t share = pcomm_count_share(bytes, counted->tiles_shift,
                                           packets ? counted->packet_tile : counted->copy_tile);
  const uint64_t position = tile->bytes * share;
  tile->bytes = 0;
  if (position >= bytes) return false;
  if (counted->in_place) return true;
  tile->bytes = (uint32_t)(bytes - position < share ? bytes - position : share);
  const uint32_t bits = tile->word | tile->bytes;
  tile->word = (uint8_t)(bits & (0 - bits));
  pcomm_window_advance(&tile->user, position);
  if (tile->action == PCOMM_TILE_DIRECT) {
    pcomm_window_advance(&tile->target, position);
  } else if (packets) {
    tile->action = PCOMM_TILE_PACKETS;
    tile->slot.data += counted->packets + 2 * position;
  } else {
    tile->slot.data += position;
  }
  return true;
}

PCOMM_INLINE uint64_t *pcomm_tile_header(const pcomm_tile *tile, uint64_t round) {
  return (uint64_t *)(tile->slot.data + round % 2 * tile->slot.stride - PCOMM_HEADER_BYTES);
}

/* A packet that no count reaches would keep its flag, which comes round again after 2^32 rounds.
 * So each round renews one packet beyond its count, in turn. */
PCOMM_INLINE void pcomm_renew_packet(uint64_t *header, const pcomm_counted *counted, uint64_t bytes,
                                     uint64_t round) {
  const uint64_t position = round / 2 * 4 & (counted->packet_bytes - 1);
  if (position < bytes && bytes <= counted->packet_bytes) return;
  pcomm_store_relaxed(header + (PCOMM_HEADER_BYTES + counted->packets + 2 * position) / 8,
                      pcomm_packet(0, (uint32_t)round));
}

/* The first tile of a counted send does this, in one thread. */
PCOMM_INLINE void pcomm_send_header(const pcomm_tile *tile, const pcomm_counted *counted,
                                    uint64_t items, uint64_t round) {
  if (tile->action == PCOMM_TILE_DIRECT) {
    pcomm_count_received(&tile->counted->partner, items);
  } else if (counted->tiled) {
    uint64_t *header = pcomm_tile_header(tile, round);
    pcomm_packet_store_two(header, items, (uint32_t)round);
    if (counted->packet_bytes)
      pcomm_renew_packet(header, counted, pcomm_count_bytes(&counted->count, items), round);
  } else {
    *pcomm_tile_header(tile, round) = items;
  }
  pcomm_count_sent(&counted->count, items);
}

/* Waits for a counted receive's header, and reads it. False if the team gave up. */
PCOMM_INLINE bool pcomm_await_header(pcomm_tile *tile, const pcomm_counted *counted,
                                     pcomm_waiter *waiter, pcomm_team team, uint64_t *items) {
  const uint64_t *header = pcomm_tile_header(tile, waiter->cause.round);
  const uint64_t *flag = pcomm_slot_flag(&tile->slot, waiter->cause.round);
  waiter->cause.what = PCOMM_AWAIT_MESSAGE;
  waiter->cause.peer = tile->peer;
  waiter->cause.tag = tile->tag;
  if (counted->tiled) return pcomm_team_agrees(team, pcomm_packets_await(header, waiter, items));
  uint64_t hint = 0;
  const bool came =
      !flag || team.lane ||
      (counted->proxied ? pcomm_flag_await_beside(tile->slot.cache, flag, waiter, &hint)
                        : pcomm_flag_await(tile->slot.cache, flag, waiter));
  if (!pcomm_team_agrees(team, came)) return false;
  tile->slot.flag = NULL;
  hint = pcomm_team_take(team, hint, 0);
  *items = (uint32_t)hint;
  if (hint != pcomm_count_hint(*items, waiter->cause.round)) *items = *header;
  return true;
}

/* ---- Whole tiles. Each leaves in `moved` the bytes that commit could not count, for a trace. ----
 */

PCOMM_INLINE void pcomm_flexible_send(pcomm_tile tile, const pcomm_shifts *shifts,
                                      const pcomm_waiter *waiter, pcomm_team team,
                                      uint64_t *moved) {
  pcomm_tile_move(&tile, shifts);
  if (!waiter->uncounted && tile.handling == PCOMM_HANDLING_COUNTED) {
    const pcomm_counted counted = *tile.counted;
    const uint64_t items = tile.count ? *tile.count : counted.count.capacity;
    const uint64_t bytes = pcomm_count_bytes(&counted.count, items);
    const bool leads = !tile.bytes;
    if (leads) *moved = bytes;
    if (leads && !team.lane) pcomm_send_header(&tile, &counted, items, waiter->cause.round);
    /* Where one flag covers all, it waits for every tile. */
    const bool awaited = counted.proxied ? leads : !counted.tiled;
    if (!pcomm_tile_take_share(&tile, &counted, bytes) && !awaited) return;
  }
  pcomm_tile_send(&tile, waiter, team);
}

PCOMM_INLINE bool pcomm_flexible_receive(pcomm_tile tile, const pcomm_shifts *shifts,
                                         pcomm_waiter *waiter, pcomm_team team, uint64_t *moved) {
  pcomm_tile_move(&tile, shifts);
  if (!waiter->uncounted && tile.handling == PCOMM_HANDLING_COUNTED) {
    const pcomm_counted counted = *tile.counted;
    uint64_t items = 0;
    if (!pcomm_await_header(&tile, &counted, waiter, team, &items)) return false;
    const uint64_t bytes = pcomm_count_bytes(&counted.count, items);
    if (!tile.bytes) *moved = bytes;
    if (!tile.bytes && !team.lane) pcomm_count_received(&counted.count, items);
    if (!pcomm_tile_take_share(&tile, &counted, bytes)) return true;
  }
  return pcomm_tile_receive(&tile, waiter, team);
}

#endif
