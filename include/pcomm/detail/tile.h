/* Tiles: the pieces of a round on a GPU. One team does one tile, with no help from any other.
 * Everything here also compiles for the host, where the tests run it. */
#ifndef PCOMM_DETAIL_TILE_H
#define PCOMM_DETAIL_TILE_H

#include <pcomm/detail/count.h>
#include <pcomm/detail/fifo.h>
#include <pcomm/detail/flag_cache.h>
#include <pcomm/detail/gate.h>
#include <pcomm/detail/layout.h>
#include <pcomm/detail/packet.h>

/* Accesses that each thread keeps in flight. */
#define PCOMM_BATCH 4
/* What a warp moves in one batch of 8-byte words. */
#define PCOMM_QUICK_BYTES (32 * PCOMM_BATCH * 8)

typedef enum {
  PCOMM_TILE_DIRECT,  /* copies `user` to `target` */
  PCOMM_TILE_PACKETS, /* between `user` and packets in the slot */
  PCOMM_TILE_COPY,    /* between `user` and the slot, under `flag`; with no bytes, just the flag */
  PCOMM_TILE_OPEN,    /* in a start: opens the gate that begins at `flag` */
  PCOMM_TILE_CLOSE,   /* in a wait: closes it */
  PCOMM_TILE_MARK,    /* in a wait: stores the round in `flag`, and 0 in the word after it */
  PCOMM_TILE_SIGNAL,  /* in a start: `data` is a list of `bytes` signals */
  PCOMM_TILE_ACCUMULATE, /* accumulates; see accumulate.h */
  PCOMM_TILE_REDUCE      /* the same, into one element */
} pcomm_tile_action;

typedef enum {
  PCOMM_HANDLING_PLAIN,
  PCOMM_HANDLING_QUICK, /* see pcomm_tile_is_quick */
  /* The rest are flexible: see flexible.h. */
  PCOMM_HANDLING_MOVING,
  PCOMM_HANDLING_MOVING_QUICK, /* it is quick wherever its words stay aligned */
  PCOMM_HANDLING_COUNTED,      /* its windows cover the whole message, and `bytes` is its number */
  PCOMM_HANDLING_FEW /* a kernel's own copy of such a tile, made quick for a count of few items */
} pcomm_handling;

/* Shared by the tiles of a link: the last of them to finish sets the flag and pushes a trigger. */
typedef struct pcomm_completion {
  uint64_t finished, tiles;
  pcomm_fifo_ring ring; /* no trigger unless `ring.slots` is set */
  uint64_t descriptor;
} pcomm_completion;

/* A flag that is all that a start has to do for a slot of the program's. One tile sets them all,
 * since a GPU's fences take turns. Odd rounds add `stride` to `flag` and `header`. */
typedef struct {
  char *flag, *header; /* the second is NULL unless it is counted */
  uint64_t stride;
  pcomm_count count;
} pcomm_signal;

/* Up to `most` items, a counted tile's share is the PCOMM_QUICK_BYTES from `position`, as packets.
 * They lie `packets` bytes after the slot's data. All is zero if that is never quick. */
typedef struct {
  uint32_t most, item, position, packets;
} pcomm_few;

/* A tile's part of an inbox or outbox. Odd rounds add `stride` to `data` and `flag`. */
typedef struct {
  char *data;
  uint64_t *flag; /* may be NULL */
  uint64_t stride;
  union {                         /* either may be NULL */
    pcomm_completion *completion; /* in a start */
    pcomm_flag_cache *cache;      /* in a wait */
  };
  pcomm_few few;
} pcomm_slot;

typedef struct {
  const struct pcomm_piece *pieces;
  const struct pcomm_source *sources;
  uint32_t elements;
  bool spread; /* all lie in the first piece; otherwise each has its own */
} pcomm_accumulation;

typedef struct {
  char *to;
  const struct pcomm_operand *operands;
  uint32_t count;
} pcomm_tile_reduction;

typedef struct {
  pcomm_window user;
  union {
    pcomm_window target;
    pcomm_slot slot;
    pcomm_accumulation accumulation;
    pcomm_tile_reduction reduction;
  };
  uint32_t bytes;
  uint8_t action;   /* a pcomm_tile_action */
  uint8_t word;     /* accesses this wide are aligned and whole, at both ends */
  uint8_t what;     /* a pcomm_await */
  uint8_t handling; /* a pcomm_handling */
  int32_t peer, tag;
  /* If COUNTED. `count` repeats the program's pointer, which saves a trip to memory. */
  const pcomm_counted *counted;
  size_t *count;
} pcomm_tile;

#ifdef __CUDA_ARCH__
#define PCOMM_IN_GLOBAL_MEMORY(pointer) __builtin_assume(__isGlobal(pointer))
#else
#define PCOMM_IN_GLOBAL_MEMORY(pointer) (void)0
#endif

typedef uint64_t __attribute__((may_alias)) pcomm_word8;
typedef uint32_t __attribute__((may_alias)) pcomm_word4;
typedef uint16_t __attribute__((may_alias)) pcomm_word2;

PCOMM_INLINE pcomm_pair pcomm_word_load(const char *at, uint32_t word) {
  PCOMM_IN_GLOBAL_MEMORY(at);
  pcomm_pair value = {0, 0};
  if (word == 16) return *(const pcomm_pair *)at;
  value.low = word == 8   ? *(const pcomm_word8 *)at
              : word == 4 ? *(const pcomm_word4 *)at
              : word == 2 ? *(const pcomm_word2 *)at
                          : *(const uint8_t *)at;
  return value;
}

PCOMM_INLINE void pcomm_word_store(char *at, uint32_t word, pcomm_pair value) {
  PCOMM_IN_GLOBAL_MEMORY(at);
  switch (word) {
  case 16: *(pcomm_pair *)at = value; break;
  case 8: *(pcomm_word8 *)at = value.low; break;
  case 4: *(pcomm_word4 *)at = (uint32_t)value.low; break;
  case 2: *(pcomm_word2 *)at = (uint16_t)value.low; break;
  default: *(uint8_t *)at = (uint8_t)value.low;
  }
}

/* A team covers a tile in batches. In one, a lane's i-th word lies at `at + i * step`. Arrays that
 * a batch fills are zeroed first, or they would hold registers from one batch to the next. */
#define PCOMM_FOR_BATCH(i, position, count, at, step, bytes)                                       \
  PCOMM_UNROLL for (uint32_t i = 0, position = (at); i < (count);                                  \
                    i++, position += (step)) if (position < (bytes))

/* The addresses of a batch, for any kind of window but ANY. There is no branch between them, so
 * that they are worked out side by side. */
PCOMM_INLINE void pcomm_window_batch(const pcomm_window *window, uint32_t at, uint32_t step,
                                     uint32_t bytes, char *place[PCOMM_BATCH]) {
  if (window->kind == PCOMM_WINDOW_LIST) {
    PCOMM_UNROLL
    for (uint32_t i = 0; i < PCOMM_BATCH; i++)
      place[i] = pcomm_list_at(window, at + i * step < bytes ? at + i * step : at);
  } else {
    PCOMM_UNROLL
    for (uint32_t i = 0; i < PCOMM_BATCH; i++)
      place[i] = pcomm_box_at(window, at + i * step);
  }
}

/* ---- Copies ---- */

PCOMM_INLINE void pcomm_copy_flat(char *to, const char *from, uint32_t bytes, pcomm_team team) {
  const uint32_t step = team.lanes * 16;
  PCOMM_ROLLED
  for (uint32_t at = team.lane * 16; at < bytes; at += 2 * PCOMM_BATCH * step) {
    pcomm_pair value[2 * PCOMM_BATCH] = {{0, 0}};
    PCOMM_FOR_BATCH (i, position, 2 * PCOMM_BATCH, at, step, bytes)
      value[i] = pcomm_word_load(from + position, 16);
    PCOMM_FOR_BATCH (i, position, 2 * PCOMM_BATCH, at, step, bytes)
      pcomm_word_store(to + position, 16, value[i]);
  }
}

PCOMM_INLINE void pcomm_copy_words(const pcomm_window *to, const pcomm_window *from, uint32_t bytes,
                                   uint32_t word, pcomm_team team) {
  const uint32_t step = team.lanes * word;
  PCOMM_ROLLED
  for (uint32_t at = team.lane * word; at < bytes; at += PCOMM_BATCH * step) {
    pcomm_pair value[PCOMM_BATCH] = {{0, 0}};
    char *place[PCOMM_BATCH];
    pcomm_window_batch(from, at, step, bytes, place);
    PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, at, step, bytes)
      value[i] = pcomm_word_load(place[i], word);
    pcomm_window_batch(to, at, step, bytes, place);
    PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, at, step, bytes)
      pcomm_word_store(place[i], word, value[i]);
  }
}

PCOMM_INLINE void pcomm_copy_window(const pcomm_window *to, const pcomm_window *from,
                                    uint32_t bytes, uint32_t word, pcomm_team team) {
  if (word < 4 || to->kind == PCOMM_WINDOW_ANY || from->kind == PCOMM_WINDOW_ANY) {
    PCOMM_ROLLED
    for (uint32_t at = team.lane * word; at < bytes; at += team.lanes * word)
      pcomm_word_store(pcomm_window_at(to, at), word,
                       pcomm_word_load(pcomm_window_at(from, at), word));
  } else if (word == 16 && pcomm_window_is_flat(to) && pcomm_window_is_flat(from)) {
    pcomm_copy_flat((char *)to->base, (const char *)from->base, bytes, team);
  } else if (word >= 8) {
    pcomm_copy_words(to, from, bytes, 8, team);
  } else {
    pcomm_copy_words(to, from, bytes, 4, team);
  }
}

/* ---- Packets. A word of 8 bytes travels as two, and one of 4 as one. ---- */

PCOMM_INLINE void pcomm_put_words(uint64_t *packets, const pcomm_window *from, uint32_t bytes,
                                  uint32_t word, uint32_t flag, pcomm_team team) {
  const uint32_t step = team.lanes * word;
  PCOMM_ROLLED
  for (uint32_t at = team.lane * word; at < bytes; at += PCOMM_BATCH * step) {
    uint64_t value[PCOMM_BATCH] = {0};
    char *place[PCOMM_BATCH];
    pcomm_window_batch(from, at, step, bytes, place);
    PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, at, step, bytes)
      value[i] = pcomm_word_load(place[i], word).low;
    PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, at, step, bytes) {
      if (word == 8)
        pcomm_packet_store_two(packets + position / 4, value[i], flag);
      else
        pcomm_store_relaxed(packets + position / 4, pcomm_packet((uint32_t)value[i], flag));
    }
  }
}

PCOMM_INLINE bool pcomm_get_words(const pcomm_window *to, const uint64_t *packets, uint32_t bytes,
                                  uint32_t word, pcomm_waiter *waiter, pcomm_team team) {
  const uint32_t step = team.lanes * word, flag = (uint32_t)waiter->cause.round;
  PCOMM_ROLLED
  for (uint32_t at = team.lane * word; at < bytes; at += PCOMM_BATCH * step) {
    char *place[PCOMM_BATCH];
    pcomm_pair got[PCOMM_BATCH] = {{0, 0}};
    /* The places first, while the packets are on their way. */
    pcomm_window_batch(to, at, step, bytes, place);
    for (;;) {
      bool all = true;
      PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, at, step, bytes) {
        if (word == 8)
          got[i] = pcomm_load_pair(packets + position / 4);
        else
          got[i].low = got[i].high = pcomm_load_relaxed(packets + position / 4);
      }
      PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, at, step, bytes)
        all &= pcomm_packets_have(got[i], flag);
      if (all) break;
      if (!pcomm_keep_waiting(waiter)) return false;
    }
    PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, at, step, bytes) {
      got[i].low = pcomm_packets_data(got[i]);
      pcomm_word_store(place[i], word, got[i]);
    }
  }
  return true;
}

PCOMM_INLINE bool pcomm_packet_await(const uint64_t *at, pcomm_waiter *waiter, uint32_t *data) {
  uint64_t packet;
  while (!pcomm_packet_has(packet = pcomm_load_relaxed(at), (uint32_t)waiter->cause.round))
    if (!pcomm_keep_waiting(waiter)) return false;
  *data = (uint32_t)packet;
  return true;
}

PCOMM_INLINE bool pcomm_packets_await(const uint64_t *at, pcomm_waiter *waiter, uint64_t *data) {
  pcomm_pair packets;
  while (!pcomm_packets_have(packets = pcomm_load_pair(at), (uint32_t)waiter->cause.round))
    if (!pcomm_keep_waiting(waiter)) return false;
  *data = pcomm_packets_data(packets);
  return true;
}

PCOMM_INLINE void pcomm_tile_put_packets(const pcomm_tile *tile, uint64_t *packets, uint32_t flag,
                                         pcomm_team team) {
  const pcomm_window user = tile->user;
  const uint32_t bytes = tile->bytes, word = tile->word < 4 ? tile->word : 4;
  if (word < 4 || user.kind == PCOMM_WINDOW_ANY) {
    PCOMM_ROLLED
    for (uint32_t at = team.lane * 4; at < bytes; at += team.lanes * 4) {
      uint64_t data = 0;
      PCOMM_ROLLED
      for (uint32_t part = 0; part < 4 && at + part < bytes; part += word)
        data |= pcomm_word_load(pcomm_window_at(&user, at + part), word).low << 8 * part;
      pcomm_store_relaxed(packets + at / 4, pcomm_packet((uint32_t)data, flag));
    }
  } else if (tile->word >= 8) {
    pcomm_put_words(packets, &user, bytes, 8, flag, team);
  } else {
    pcomm_put_words(packets, &user, bytes, 4, flag, team);
  }
}

PCOMM_INLINE bool pcomm_tile_get_packets(const pcomm_tile *tile, const uint64_t *packets,
                                         pcomm_waiter *waiter, pcomm_team team) {
  const pcomm_window user = tile->user;
  const uint32_t bytes = tile->bytes, word = tile->word < 4 ? tile->word : 4;
  if (word == 4 && user.kind != PCOMM_WINDOW_ANY)
    return tile->word >= 8 ? pcomm_get_words(&user, packets, bytes, 8, waiter, team)
                           : pcomm_get_words(&user, packets, bytes, 4, waiter, team);
  PCOMM_ROLLED
  for (uint32_t at = team.lane * 4, data; at < bytes; at += team.lanes * 4) {
    if (!pcomm_packet_await(packets + at / 4, waiter, &data)) return false;
    PCOMM_ROLLED
    for (uint32_t part = 0; part < 4 && at + part < bytes; part += word) {
      pcomm_pair value = {data >> 8 * part, 0};
      pcomm_word_store(pcomm_window_at(&user, at + part), word, value);
    }
  }
  return true;
}

/* ---- Whole tiles ---- */

/* Whether it is one batch of 8-byte words, and needs no table and no signal. */
PCOMM_INLINE bool pcomm_tile_is_quick(const pcomm_tile *tile) {
  if (tile->word < 8 || tile->bytes > PCOMM_QUICK_BYTES || tile->user.kind != PCOMM_WINDOW_BOX)
    return false;
  return tile->action == PCOMM_TILE_DIRECT
             ? tile->target.kind == PCOMM_WINDOW_BOX
             : tile->action == PCOMM_TILE_PACKETS && !tile->slot.completion;
}

PCOMM_INLINE uint64_t *pcomm_slot_flag(const pcomm_slot *slot, uint64_t round) {
  return slot->flag ? (uint64_t *)((char *)slot->flag + round % 2 * slot->stride) : NULL;
}

/* Tells the receiver, or the proxy, that a tile has been sent. For one thread. */
PCOMM_INLINE void pcomm_tile_announce(const pcomm_tile *tile, const pcomm_waiter *waiter) {
  const uint64_t round = waiter->cause.round;
  pcomm_completion *completion = tile->slot.completion;
  uint64_t *flag = pcomm_slot_flag(&tile->slot, round);
  if (!completion) {
    if (flag) pcomm_store_release(flag, round); /* the peer must see the payload first */
    return;
  }
  if (completion->tiles > 1) {
    pcomm_memory_fence_near(); /* the last tile's fence then carries this one's data further */
    if (pcomm_fetch_add(&completion->finished, 1) + 1 < completion->tiles) return;
    pcomm_store_relaxed(&completion->finished, 0);
  }
  /* The host must see the payload before the round number, and before the trigger. */
  if (flag) pcomm_publish(flag, round);
  if (!completion->ring.slots) return;
  pcomm_trigger trigger = {{completion->descriptor, round, 0, 0}};
  (void)pcomm_fifo_ring_push(completion->ring, trigger,
                             *waiter); /* a failure has halted the context */
}

PCOMM_INLINE void pcomm_tile_signal(const pcomm_tile *tile, uint64_t round, pcomm_team team) {
  PCOMM_ROLLED
  for (uint32_t i = team.lane; i < tile->bytes; i += team.lanes) {
    const pcomm_signal *signal = (const pcomm_signal *)tile->slot.data + i;
    const uint64_t turn = round % 2 * signal->stride;
    uint64_t *flag = (uint64_t *)(signal->flag + turn);
    if (signal->header)
      pcomm_count_sent(&signal->count,
                       *(uint64_t *)(signal->header + turn) = pcomm_count_read(&signal->count));
    pcomm_store_release(flag, round); /* the peer must see what the program wrote first */
  }
}

PCOMM_INLINE void pcomm_tile_send(const pcomm_tile *tile, const pcomm_waiter *waiter,
                                  pcomm_team team) {
  const uint64_t round = waiter->cause.round;
  const uint32_t action = tile->action;
  if (action == PCOMM_TILE_PACKETS) {
    char *data = tile->slot.data + round % 2 * tile->slot.stride;
    pcomm_tile_put_packets(tile, (uint64_t *)data, (uint32_t)round, team);
    return;
  }
  if (__builtin_expect(action >= PCOMM_TILE_OPEN, 0)) {
    if (action == PCOMM_TILE_SIGNAL)
      pcomm_tile_signal(tile, round, team);
    else if (!team.lane)
      pcomm_gate_open((pcomm_gate *)tile->slot.flag, round);
    return;
  }
  const pcomm_window from = tile->user;
  const pcomm_window to =
      action == PCOMM_TILE_DIRECT
          ? tile->target
          : pcomm_window_flat((uintptr_t)tile->slot.data + round % 2 * tile->slot.stride);
  pcomm_copy_window(&to, &from, tile->bytes, tile->word, team);
  if (action == PCOMM_TILE_DIRECT) return;
  (void)pcomm_team_agrees(team, true);
  if (!team.lane) pcomm_tile_announce(tile, waiter);
}

/* CLOSE and MARK, for one thread. Inline, they make the copies beside them a tenth slower. Given
 * the tile's address, they would keep a flexible tile's copy out of the registers. */
PCOMM_RARE bool pcomm_tile_end_gate(uint32_t action, uint64_t *flag, pcomm_waiter waiter) {
  const uint64_t round = waiter.cause.round;
  if (action == PCOMM_TILE_MARK) {
    pcomm_store_pair(flag, round, 0);
    return true;
  }
  if (!pcomm_counter_await(flag, round, &waiter)) return false;
  pcomm_gate_close((pcomm_gate *)flag, round);
  return true;
}

/* For any action but ACCUMULATE and REDUCE. False if the team gave up; it can then do the whole
 * tile again. */
PCOMM_INLINE bool pcomm_tile_receive(const pcomm_tile *tile, pcomm_waiter *waiter,
                                     pcomm_team team) {
  const uint64_t round = waiter->cause.round;
  const uintptr_t data = (uintptr_t)tile->slot.data + round % 2 * tile->slot.stride;
  waiter->cause.what = tile->what;
  waiter->cause.peer = tile->peer;
  waiter->cause.tag = tile->tag;
  if (tile->action == PCOMM_TILE_PACKETS)
    return pcomm_team_agrees(team,
                             pcomm_tile_get_packets(tile, (const uint64_t *)data, waiter, team));
  uint64_t *flag = pcomm_slot_flag(&tile->slot, round);
  if (tile->action != PCOMM_TILE_COPY)
    return pcomm_team_agrees(team, team.lane ||
                                       pcomm_tile_end_gate(tile->action, tile->slot.flag, *waiter));
  if (flag &&
      !pcomm_team_agrees(team, team.lane || pcomm_flag_await(tile->slot.cache, flag, waiter)))
    return false;
  const pcomm_window to = tile->user, from = pcomm_window_flat(data);
  pcomm_copy_window(&to, &from, tile->bytes, tile->word, team);
  return true;
}

#endif
