/** Rounds driven from inside a kernel. docs/graphs-and-kernels.md is the guide.
 *
 *  A `group` is cooperative_groups::this_thread_block(), or this_grid() in a cooperative launch.
 *  All its threads make the call, and each call synchronises it. One group drives a round from
 *  beginning to end, within one kernel. Such rounds mix with pcomm_start's; the program orders them
 *  against each other, as it does graph replays, and finishes them before it frees the channel.
 *
 *  The calls that return bool give every thread the same answer. False means that the context has
 *  failed: leave the kernel, and pcomm_fence says why. The host part of this header is plain C.
 *
 *  PCOMM_TRACE sees these rounds only in kernels that are compiled with -DPCOMM_DEVICE_TRACE. */
#ifndef PCOMM_DEVICE_CUH
#define PCOMM_DEVICE_CUH

#include <pcomm/detail/round.h>
#include <pcomm/pcomm.h>

/** Plain data: pass it to a kernel by value. It is valid until the channel is freed, and keeps
 *  the bases that the movables had when it was taken. */
typedef struct pcomm_channel_handle {
  size_t messages; /**< as pcomm_channel_messages counts them; the rest is not an interface */
  pcomm_part *parts;
  pcomm_program program;
  pcomm_shifts shifts;
} pcomm_channel_handle;

#ifdef __cplusplus
extern "C"
#endif
    PCOMM_API pcomm_status
    pcomm_channel_handle_for(const pcomm_channel *channel, int version, size_t size,
                             pcomm_channel_handle *handle);

/** The handle of a committed channel. Local.
 *  @return PCOMM_ERR_UNSUPPORTED, on every rank, if the channel is not capturable or holds a plan;
 *  or if this header is not the library's own. */
static inline pcomm_status pcomm_channel_get_handle(const pcomm_channel *channel,
                                                    pcomm_channel_handle *handle) {
  return pcomm_channel_handle_for(channel, PCOMM_VERSION, sizeof *handle, handle);
}

#ifdef __CUDACC__
#include <pcomm/detail/group.cuh>

/* ---- Whole rounds ---- */

/** Begins a round: sends what the group has written so far. */
template <class Group>
__device__ __forceinline__ void pcomm_device_start(const pcomm_channel_handle &channel,
                                                   const Group &group) {
  (void)pcomm_group_begin(channel.program, channel.shifts, channel.program.receives, group);
}

/** Ends the round. Afterwards every thread of the group sees the received data. */
template <class Group>
__device__ __forceinline__ bool pcomm_device_wait(const pcomm_channel_handle &channel,
                                                  const Group &group) {
  return pcomm_group_end(channel.program, channel.shifts, channel.program.receives,
                         pcomm_group_round(channel.program), group);
}

template <class Group>
__device__ __forceinline__ bool pcomm_device_exchange(const pcomm_channel_handle &channel,
                                                      const Group &group) {
  uint64_t round =
      pcomm_group_begin(channel.program, channel.shifts, channel.program.receives, group);
  return pcomm_group_end(channel.program, channel.shifts, channel.program.receives, round, group);
}

/* ---- One message at a time ----
 *
 * Between begin and end, each send and each plain receive is done once, by any one block of the
 * group. Accumulates, allreduces and slots are left to begin and end. Messages are numbered in
 * recorded order. A block that waits for one must not hold back a send on which that one depends.
 */

/** Begins a round, and sends none of the program's messages. */
template <class Group>
__device__ __forceinline__ void pcomm_device_begin(const pcomm_channel_handle &channel,
                                                   const Group &group) {
  (void)pcomm_group_begin(channel.program, channel.shifts, channel.program.sends, group);
}

/** Whether a message is one for pcomm_device_send, or for pcomm_device_recv. Any thread. */
__device__ __forceinline__ bool pcomm_device_is_send(const pcomm_channel_handle &channel,
                                                     size_t message) {
  return pcomm_part_is(channel.parts, channel.messages, message, PCOMM_PART_SEND);
}

__device__ __forceinline__ bool pcomm_device_is_recv(const pcomm_channel_handle &channel,
                                                     size_t message) {
  return pcomm_part_is(channel.parts, channel.messages, message, PCOMM_PART_RECEIVE);
}

/** Sends one message, as this block has left its buffer. Never waits for a peer. */
__device__ __forceinline__ void pcomm_device_send(const pcomm_channel_handle &channel,
                                                  size_t message,
                                                  const cooperative_groups::thread_block &block) {
  if (pcomm_part_check(channel.program, pcomm_device_is_send(channel, message), message))
    pcomm_block_send(channel.program, channel.shifts, &channel.parts[message], block);
}

/** Receives one message. Afterwards this block sees it, and after end the whole group does. */
__device__ __forceinline__ bool pcomm_device_recv(const pcomm_channel_handle &channel,
                                                  size_t message,
                                                  const cooperative_groups::thread_block &block) {
  if (!channel.program.watch) return true;
  return pcomm_part_check(channel.program, pcomm_device_is_recv(channel, message), message) &&
         pcomm_block_receive(channel.program, channel.shifts, channel.parts, message, block);
}

/** Ends the round that pcomm_device_begin began. */
template <class Group>
__device__ __forceinline__ bool pcomm_device_end(const pcomm_channel_handle &channel,
                                                 const Group &group) {
  return pcomm_group_end(channel.program, channel.shifts, channel.program.rest,
                         pcomm_group_round(channel.program), group);
}

#endif
#endif
