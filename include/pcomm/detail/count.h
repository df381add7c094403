/* Messages whose count changes. The sender's count travels as it is, in a header before the data.
 * Both ends know the sender's capacity, so both can tell when a count is above it. */
#ifndef PCOMM_DETAIL_COUNT_H
#define PCOMM_DETAIL_COUNT_H

#include <pcomm/detail/atomic.h>

/* The count fills 8 of them, or all as packets. */
#define PCOMM_HEADER_BYTES 16

/* One end's view. */
typedef struct {
  size_t *at;        /* the program's count; NULL for a plain send, which fills its capacity */
  uint64_t capacity; /* the sender's */
  uint64_t item;     /* its size in bytes */
  uint64_t *excess;  /* in host memory: a count above the capacity that is still to be reported */
} pcomm_count;

PCOMM_INLINE uint64_t pcomm_count_read(const pcomm_count *count) {
  return count->at ? *count->at : count->capacity;
}

/* The bytes that travel with a header of `items`. */
PCOMM_INLINE uint64_t pcomm_count_bytes(const pcomm_count *count, uint64_t items) {
  return items > count->capacity ? 0 : items * count->item;
}

/* Each end calls one of these in a round, from one thread. */

PCOMM_INLINE void pcomm_count_sent(const pcomm_count *count, uint64_t items) {
  if (items > count->capacity) pcomm_store_relaxed(count->excess, items);
}

PCOMM_INLINE void pcomm_count_received(const pcomm_count *count, uint64_t items) {
  *count->at = items > count->capacity ? 0 : items;
  pcomm_count_sent(count, items);
}

/* The proxy puts this word beside a slot's flag, so that the GPU need not cross PCIe again for the
 * header. It is 0 for a count that does not fit. Its highest bit is always set otherwise, and the
 * next 31 tell the round. */
PCOMM_INLINE uint64_t pcomm_count_hint(uint64_t items, uint64_t round) {
  return items >> 32 ? 0 : UINT64_C(1) << 63 | round << 32 | items;
}

/* A tile's share is a multiple of this, which keeps its alignment. */
#define PCOMM_SHARE_BYTES 128

/* How many of a round's bytes each of a message's first tiles takes. */
PCOMM_INLINE uint64_t pcomm_count_share(uint64_t bytes, uint32_t tiles_shift, uint64_t least) {
  const uint64_t even = ((bytes - 1) >> tiles_shift | (PCOMM_SHARE_BYTES - 1)) + 1;
  return even > least ? even : least;
}

/* How a GPU moves such a message. It has a fixed number of tiles, and each round shares its bytes
 * among the first of them, so that a small count costs no more than a small message. */
typedef struct pcomm_counted {
  pcomm_count count;
  uint32_t tiles_shift;            /* there are 2 to this power */
  uint32_t packet_tile, copy_tile; /* the least that a tile takes, of packets or as a copy */
  /* If `tiled`, the header is two packets; up to `packet_bytes` go as packets too, in an area of
   * their own; and a copy has a flag for each tile. Otherwise one flag covers header and data. */
  bool tiled;
  /* A proxy carries it. A send's first tile has a flag, and so has each other that has a share. A
   * receive's flag has a hint beside it. */
  bool proxied;
  bool in_place;         /* the program reads the slot itself */
  uint64_t packet_bytes; /* 0 or a power of two */
  uint64_t packets;      /* where their area begins, from the data */
  pcomm_count partner;   /* for a direct copy, the receiver's */
} pcomm_counted;

#endif
