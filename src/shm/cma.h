/* The shm route's second way: large contiguous messages in one copy, from the sender's buffer
 * straight into the receiver's.
 *
 * A link's bytes are cut into batches. Once both ends have started a round, either may claim the
 * next batch and copy it. So a wait needs no more of its peer than a start, as on other routes.
 * A counted message has a link to itself, and its last batch that holds data stands for the rest.
 *
 * Data that the program has just written is quicker in two copies, as long as they stay in the
 * caches: see route.c for why. So the links of a small channel have slots too, and a sender fills
 * one in each round in which it finds its data changed. That stands for all the round's batches.
 */
#ifndef PCOMM_SHM_CMA_H
#define PCOMM_SHM_CMA_H

#include "link/link.h"
#include "shm/process.h"

extern const pcomm_route pcomm_route_cma;

/* In `claimed`: one end has given up. Nothing more is claimed or counted, though a copy that has
 * begun goes on. */
#define PCOMM_CMA_CLOSED (UINT64_C(1) << 63)

/* What the two ends of a link share. Arrays of two go by `is_send`. Counts only grow. */
typedef struct {
  struct {
    _Alignas(128) uint64_t round;
    pcomm_process process;
    uint64_t items[2]; /* a counted sender's, by the round's parity */
    bool in_slot[2];   /* likewise: a sender has put the round's data in the slot */
  } started[2];
  _Alignas(128) uint64_t claimed; /* batches, over all rounds */
  uint64_t copying[2];            /* 1 from before an end claims a batch until it has copied it */
  _Alignas(128) uint64_t copied;
  _Alignas(128) uint64_t address[][2]; /* of each message */
} pcomm_cma_shared;

/* Carries those of `links` that go this way; the `state` of each is its pcomm_cma_shared. It sets
 * `mover`, to NULL if there are none, before it can fail. */
pcomm_status pcomm_cma_mover(const pcomm_channel_info *info, const pcomm_links *links,
                             pcomm_mover **mover);

#endif
