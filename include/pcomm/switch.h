/** Switch channels: a buffer on each rank of a group, which any member can reduce over or broadcast
 *  to. They are used as the primitives of <pcomm/primitives.h> are; see docs/plans.md.
 *
 *  With PCOMM_MULTICAST=on, and GPUs that have it, NVLink multicast does the work. Otherwise the
 *  calling threads load and store each member's buffer. */
#ifndef PCOMM_SWITCH_H
#define PCOMM_SWITCH_H

#include <pcomm/detail/reduce.h>
#include <pcomm/primitives.h>

typedef enum {
  PCOMM_INT32,
  PCOMM_UINT32,
  PCOMM_INT64,
  PCOMM_UINT64,
  PCOMM_FLOAT,
  PCOMM_DOUBLE,
  PCOMM_FLOAT16,
  PCOMM_BFLOAT16
} pcomm_number;

typedef enum {
  PCOMM_SUM = PCOMM_OP_SUM,
  PCOMM_MIN = PCOMM_OP_MIN,
  PCOMM_MAX = PCOMM_OP_MAX
} pcomm_reduction;

typedef struct pcomm_switch_channel pcomm_switch_channel;

/** Only the members with a comment are an interface. */
typedef struct pcomm_switch_channel_handle {
  pcomm_memory_handle local; /**< this rank's buffer */
  char *multicast;           /**< NULL unless NVLink multicast is in use */
  uint32_t count;            /**< of members */
  uint32_t member;           /**< this rank's place among them, in the order of their ranks */
  char *const *buffers;
  uint64_t flags;
  pcomm_watch *watch;
} pcomm_switch_channel_handle;

#ifdef __cplusplus
extern "C" {
#endif

/** Gives each member a zeroed, 256-byte aligned buffer of `bytes`, in host memory or on the current
 *  GPU; `side` also says who may use the handle. Collective over the context, whose ranks may form
 *  several groups. Each passes its own group, itself included, in any order; a rank in none passes
 *  a `count` of 0. Fails on every rank or on none.
 *  @return PCOMM_ERR_MATCH if members differ in their arguments; PCOMM_ERR_UNSUPPORTED if they
 *  cannot map each other's memory. */
PCOMM_API pcomm_status pcomm_switch_channel_create(pcomm_context *context, const int ranks[],
                                                   int count, size_t bytes, pcomm_space side,
                                                   pcomm_switch_channel **channel);

/** As pcomm_bundle_fence. */
PCOMM_API pcomm_status pcomm_switch_channel_fence(pcomm_switch_channel *channel,
                                                  pcomm_stream stream);

/** Frees it and sets it to NULL. Collective over the context, unless that has failed. Its kernels
 *  must have finished. */
PCOMM_API pcomm_status pcomm_switch_channel_free(pcomm_switch_channel **channel);

#ifdef __cplusplus
}
#endif

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
PCOMM_WITH_THREAD_STREAM_(pcomm_switch_channel_fence, pcomm_switch_channel)
#define pcomm_switch_channel_fence pcomm_switch_channel_fence_per_thread
#endif

/** The handle lasts as long as the channel. @return PCOMM_ERR_STATE on a rank in no group. */
static inline pcomm_status pcomm_switch_channel_get_handle(const pcomm_switch_channel *channel,
                                                           pcomm_switch_channel_handle *handle);

/* Threads 0 to `threads` - 1 each make the same call, and do their share of it. They do not
 * synchronise. Offsets and sizes count bytes; in a reduction they and `to` are aligned to the size
 * of a number. Multiples of 16 are fastest. A source and a destination are the same bytes, or do
 * not overlap. False means that the context has failed. */

/** Combines the bytes at `from` in all members' buffers, into the caller's own memory. Without
 *  multicast, members are combined in the order of their ranks. */
PCOMM_INLINE bool pcomm_switch_reduce(const pcomm_switch_channel_handle *channel, void *to,
                                      uint64_t from, uint64_t bytes, pcomm_number number,
                                      pcomm_reduction reduction, uint32_t thread, uint32_t threads);
/** Copies the caller's own memory to `to` in all members' buffers, its own included. */
PCOMM_INLINE bool pcomm_switch_broadcast(const pcomm_switch_channel_handle *channel, uint64_t to,
                                         const void *from, uint64_t bytes, uint32_t thread,
                                         uint32_t threads);

/** One thread of each member calls it. It waits for them all, and then sees what they wrote before,
 *  and what other threads wrote before they synchronised with them. */
PCOMM_INLINE bool pcomm_switch_barrier(const pcomm_switch_channel_handle *channel);

#include <pcomm/detail/switch.h>

#endif
