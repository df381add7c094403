/** The memory of a message from pcomm_send_init_slot or pcomm_recv_init_slot. For C, C++ and CUDA.
 *
 *  Slots are the program's between rounds: work that touches one, or calls pcomm_slot_data, follows
 *  the commit or the wait, precedes the next start, and has finished before the channel is freed.
 */
#ifndef PCOMM_SLOT_H
#define PCOMM_SLOT_H

#include <pcomm/pcomm.h>

/** Plain data: pass it to a kernel by value. It is valid until the channel is freed. Its members
 *  are not an interface. */
typedef struct pcomm_slot_handle {
  void *after_even, *after_odd;
  const uint64_t *last_round; /* NULL if the two are the same */
} pcomm_slot_handle;

#ifdef __cplusplus
extern "C"
#endif
    PCOMM_API pcomm_status
    pcomm_slot_handle_for(const pcomm_channel *channel, size_t message, int version, size_t size,
                          pcomm_slot_handle *handle);

/** The handle of a committed channel's slot. Messages are numbered in recorded order. Local.
 *  @return PCOMM_ERR_ARG if the message is not a slot; PCOMM_ERR_UNSUPPORTED if this header is not
 *  the library's own. */
static inline pcomm_status pcomm_slot_get_handle(const pcomm_channel *channel, size_t message,
                                                 pcomm_slot_handle *handle) {
  return pcomm_slot_handle_for(channel, message, PCOMM_VERSION, sizeof *handle, handle);
}

/** Where to write what the next round sends, or to read what the last one received. It is 16-byte
 *  aligned, and may change with each round. Call it on the slot's own side: for a slot on the
 * device, in each kernel that uses it. */
#ifdef __CUDACC__
__host__ __device__
#endif
    static inline void *
    pcomm_slot_data(const pcomm_slot_handle *handle) {
  /* Both are read first, or a GPU would fetch the chosen one only after the round number. */
  void *const even = handle->after_even, *const odd = handle->after_odd;
  uint64_t round = 0;
#ifdef __CUDA_ARCH__
  /* With no branch, the round number travels beside the kernel's own data. */
  asm volatile("{ .reg .pred has; setp.ne.u64 has, %1, 0; @has ld.global.u64 %0, [%1]; }"
               : "+l"(round)
               : "l"(handle->last_round)
               : "memory");
#else
  if (handle->last_round) round = *handle->last_round;
#endif
  return round % 2 ? odd : even;
}

#endif
