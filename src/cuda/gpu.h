/* What a context keeps for each GPU that it uses, or for each CUDA context on one: a deadline and a
 * private stream. Unless noted these are set-up calls: one at a time on a context. They enter the
 * device themselves. */
#ifndef PCOMM_CUDA_GPU_H
#define PCOMM_CUDA_GPU_H

#include "base/array.h"
#include "base/context.h"
#include "cuda/driver.h"

typedef struct pcomm_gpu {
  pcomm_context *context;
  pcomm_device device;
  pcomm_stream stream;    /* for set-up and tests; nothing that waits for a peer may go here */
  pcomm_stream abandoned; /* an earlier one, or NULL */
  pcomm_watch *watch;     /* device memory */
  pcomm_listener listener;
  bool alarm_pinned;
  PCOMM_ARRAY(pcomm_event) spare_events;
  /* Whether a kernel that waits may keep out others that are needed: those of other ranks under
   * MPS, or of this rank's other threads and streams. `user` stands for the first of those. */
  atomic_bool contended;
  atomic_uintptr_t user;
  /* For gpu/, which fills them in when a channel first needs them. */
  pcomm_kernels kernels;
  bool prepared;
  struct pcomm_trace_side *trace; /* NULL unless the context is traced */
  struct pcomm_gpu *next;
} pcomm_gpu;

/* The status of `call`, made with the device entered. */
#define PCOMM_ON_GPU(gpu, call)                                                                    \
  __extension__({                                                                                  \
    pcomm_cuda_context gpu_before;                                                                 \
    pcomm_status gpu_status = pcomm_cuda_enter(&(gpu)->device, &gpu_before);                       \
    if (gpu_status == PCOMM_OK) {                                                                  \
      gpu_status = (call);                                                                         \
      pcomm_cuda_leave(&(gpu)->device, gpu_before);                                                \
    }                                                                                              \
    gpu_status;                                                                                    \
  })

/* The same for teardown, which can only leave undone what it cannot do. */
#define PCOMM_TIDY_GPU(gpu, call) (void)PCOMM_ON_GPU(gpu, ((call), PCOMM_OK))

/* Finds or opens a GPU, which lasts as long as the context. With `ordinal` -1 it is the current
 * one. With no `owner` it is in the current CUDA context if that is on the device, or else in the
 * primary one. */
pcomm_status pcomm_gpu_get(pcomm_context *context, int ordinal, pcomm_cuda_context owner,
                           pcomm_gpu **gpu);
/* Once no kernel of the context's is left, and its pools are empty. */
void pcomm_gpus_close(pcomm_context *context);

/* A number for the device, the same in every process. Never 0. */
static inline uint64_t pcomm_gpu_id(const pcomm_gpu *gpu) {
  return pcomm_hash(0, gpu->device.uuid, sizeof gpu->device.uuid) | 1;
}

/* A rank's share of the GPU, in blocks of which each multiprocessor is to hold `each`. A limit set
 * through MPS has already divided the GPU, in part or wholly. */
static inline uint64_t pcomm_gpu_share(const pcomm_gpu *gpu, uint32_t sharers, uint32_t each) {
  uint64_t claimed = pcomm_max(100, (uint64_t)sharers * (uint64_t)gpu->device.percentage);
  return (uint64_t)each * (uint64_t)gpu->device.multiprocessors * 100 / claimed;
}

/* Copies between any two kinds of memory, and waits until it is done. */
pcomm_status pcomm_gpu_copy(pcomm_gpu *gpu, void *to, const void *from, size_t bytes);

/* Replaces the GPU's stream, whose work does not finish. With the device entered. */
pcomm_status pcomm_gpu_abandon_stream(pcomm_gpu *gpu);

/* If it returns false the pages must stay mapped: CUDA would take whatever is mapped there next for
 * the pages that it has pinned. */
bool pcomm_gpu_unpin(pcomm_gpu *gpu, void *memory);

/* Waits for a stream or an event, keeping MPI progressing. Any thread, with the device entered.
 * There is no deadline, since pcomm's kernels have their own; it gives up if the context fails. */
pcomm_status pcomm_gpu_await_stream(pcomm_context *context, pcomm_stream stream);
pcomm_status pcomm_gpu_await_event(pcomm_context *context, pcomm_event event);

/* The same for a stream that the program has given, with no device entered. `gpu` may be NULL.
 * It refuses a stream that is being captured, in the name of `call`. */
pcomm_status pcomm_gpu_fence(pcomm_context *context, pcomm_gpu *gpu, pcomm_stream stream,
                             const char *call);

#endif
