/* A team's first tile, if pcomm_tile_is_quick, in straight-line code. A launch fetches its
 * instructions afresh, so in a small round each far jump costs about as much as the data's trip. */
#ifndef PCOMM_GPU_QUICK_CUH
#define PCOMM_GPU_QUICK_CUH

#include <pcomm/detail/flexible.h>

/* `aligned` says that every movable has moved by whole words. */
static __device__ __forceinline__ bool quick_now(const pcomm_tile *tile, bool aligned) {
  return tile->handling == PCOMM_HANDLING_QUICK ||
         (aligned && tile->handling == PCOMM_HANDLING_MOVING_QUICK);
}

/* A lane's words of a send. It has three stages, so that the kernel can wait between them. */
typedef struct {
  uint32_t at, bytes; /* no bytes if the tile is not quick */
  char *place[PCOMM_BATCH];
  uint64_t value[PCOMM_BATCH];
} quick_send;

#define FOR_QUICK_WORDS(i, position, send)                                                         \
  PCOMM_FOR_BATCH (i, position, PCOMM_BATCH, (send).at, PCOMM_QUICK_BYTES / PCOMM_BATCH,           \
                   (send).bytes)

static __device__ __forceinline__ quick_send quick_locate(const pcomm_tile *tile,
                                                          const pcomm_shifts *shifts, bool quick,
                                                          pcomm_team team) {
  quick_send send = {team.lane * 8, quick ? tile->bytes : 0, {NULL}, {0}};
  if (!quick) return send;
  const int64_t shift = pcomm_shift_of(shifts, &tile->user);
  PCOMM_UNROLL
  for (uint32_t i = 0; i < PCOMM_BATCH; i++)
    send.place[i] =
        pcomm_box_at(&tile->user, send.at + i * (PCOMM_QUICK_BYTES / PCOMM_BATCH)) + shift;
  return send;
}

static __device__ __forceinline__ void quick_gather(quick_send *send) {
  FOR_QUICK_WORDS(i, position, *send)
  send->value[i] = pcomm_word_load(send->place[i], 8).low;
}

static __device__ __forceinline__ void quick_put(const quick_send *send, const pcomm_tile *tile,
                                                 const pcomm_shifts *shifts, uint64_t round) {
  if (tile->action == PCOMM_TILE_PACKETS) {
    uint64_t *packets = (uint64_t *)(tile->slot.data + round % 2 * tile->slot.stride);
    FOR_QUICK_WORDS(i, position, *send)
    pcomm_packet_store_two(packets + position / 4, send->value[i], (uint32_t)round);
  } else {
    const int64_t shift = pcomm_shift_of(shifts, &tile->target);
    FOR_QUICK_WORDS(i, position, *send)
    pcomm_word_store(pcomm_box_at(&tile->target, position) + shift, 8, {send->value[i], 0});
  }
}

/* As pcomm_tile_receive. */
static __device__ __forceinline__ bool quick_receive(const pcomm_tile *tile,
                                                     const pcomm_shifts *shifts, uint32_t bytes,
                                                     pcomm_waiter *waiter, pcomm_team team) {
  pcomm_window user = tile->user;
  user.base += pcomm_shift_of(shifts, &user);
  const char *data = tile->slot.data + waiter->cause.round % 2 * tile->slot.stride;
  __builtin_assume(user.kind == PCOMM_WINDOW_BOX);
  __builtin_assume(bytes <= PCOMM_QUICK_BYTES);
  waiter->cause.peer = tile->peer;
  waiter->cause.tag = tile->tag;
  return pcomm_team_agrees(team,
                           pcomm_get_words(&user, (const uint64_t *)data, bytes, 8, waiter, team));
}

/* ---- Counted tiles ---- */

/* For one lane. Makes a team's copy of a counted tile ready for a count of few items, with its
 * header's address in place of its flag. If there are more, the team goes back to the table. */
static __device__ __forceinline__ void quick_count(pcomm_tile *tile, const pcomm_shifts *shifts) {
  if (tile->handling != PCOMM_HANDLING_COUNTED || tile->action == PCOMM_TILE_DIRECT) return;
  const pcomm_few few = tile->slot.few;
  if (!few.most || pcomm_shift_of(shifts, &tile->user) % 8) return;
  tile->user.first += few.position;
  tile->slot.flag = (uint64_t *)(tile->slot.data - PCOMM_HEADER_BYTES);
  tile->slot.data += few.packets;
  tile->action = PCOMM_TILE_PACKETS;
  tile->handling = PCOMM_HANDLING_FEW;
  tile->bytes =
      min(few.most * few.item - min(few.most * few.item, few.position), PCOMM_QUICK_BYTES);
}

/* The bytes that are a FEW tile's, of no more items than its most. */
static __device__ __forceinline__ uint32_t quick_share(const pcomm_tile *tile, uint64_t items) {
  const uint32_t bytes = (uint32_t)items * tile->slot.few.item;
  return min(bytes - min(bytes, tile->slot.few.position), PCOMM_QUICK_BYTES);
}

/* Whether this thread sends, or stores, a FEW tile's count. */
static __device__ __forceinline__ bool quick_leads(const pcomm_tile *tile, pcomm_team team) {
  return !(tile->slot.few.position | team.lane);
}

#endif
