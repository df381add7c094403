/* All that pcomm asks of CUDA. driver_cuda.c calls it, and driver_none.c stands in for it in builds
 * that have none. Unless noted, a call needs the device entered, and acts on that device. */
#ifndef PCOMM_CUDA_DRIVER_H
#define PCOMM_CUDA_DRIVER_H

#include <stdbool.h>

#include <pcomm/detail/gate.h>
#include <pcomm/pcomm.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CUevent_st *pcomm_event;

typedef enum {
  PCOMM_MEMORY_PAGEABLE, /* unknown to CUDA */
  PCOMM_MEMORY_PINNED,
  PCOMM_MEMORY_MANAGED,
  PCOMM_MEMORY_DEVICE
} pcomm_memory_kind;

typedef struct CUctx_st *pcomm_cuda_context;

/* What lies at an address. */
typedef struct {
  pcomm_memory_kind kind;
  int ordinal;                /* for DEVICE memory */
  pcomm_cuda_context context; /* that allocated DEVICE memory; NULL if it belongs to none */
  uintptr_t begin;            /* of its allocation */
  size_t bytes;               /* 0 if that is unknown */
  bool partly;                /* see pcomm_classify */
} pcomm_pointer;

/* A device, in one CUDA context. */
typedef struct {
  int ordinal;
  pcomm_cuda_context context;
  bool retained; /* it is the primary context, and pcomm holds a reference */
  /* A context that is reset keeps its handle, but not its id or its allocations. */
  uint64_t context_id, marker_id;
  void *marker; /* a small allocation */
  unsigned char uuid[16];
  char bus[16];        /* its PCI address; "" if unknown */
  int multiprocessors; /* that this process may use */
  int percentage;      /* of the GPU that those are, or more: MPS may limit a process */
  bool mps;            /* this process reaches it through MPS */
  bool pageable;       /* kernels can use memory that is unknown to CUDA */
  bool stream_memory;  /* it has stream memory operations */
} pcomm_device;

/* A device's kernels for rounds: see gpu/kernels.h. */
typedef struct {
  struct CUfunc_st *round[12]; /* as gpu/kernels.cu lists them */
  bool early;                  /* they can use programmatic dependent launch */
} pcomm_kernels;

typedef struct {
  char bytes[64];
} pcomm_ipc_handle;

/* How two GPUs are joined, from worst to best. NVLINK stands for any wire with native atomics. */
typedef enum {
  PCOMM_WIRING_HIDDEN, /* this process does not see the other GPU, so it cannot tell */
  PCOMM_WIRING_NONE,
  PCOMM_WIRING_PCIE,
  PCOMM_WIRING_NVLINK,
  PCOMM_WIRING_SAME
} pcomm_wiring;

/* ---- These need no device entered, and create no CUDA context ---- */

/* Whether the program has loaded the driver. Until it has, all memory is pageable. */
bool pcomm_cuda_in_use(void);
pcomm_status pcomm_cuda_classify(const void *address, pcomm_pointer *pointer);
/* Whether any device can use pageable memory. False until the program has initialised CUDA. */
bool pcomm_cuda_reaches_pageable(void);
/* The calling thread's current device. */
pcomm_status pcomm_cuda_current(int *ordinal);
/* Its current CUDA context if that is on this device; else NULL. */
pcomm_cuda_context pcomm_cuda_current_context(int ordinal);
/* The number of the capture that `stream` is in, or 0. */
pcomm_status pcomm_cuda_capture(pcomm_stream stream, uint64_t *capture);
/* Whether the stream's work is done. */
pcomm_status pcomm_cuda_stream_done(pcomm_stream stream, bool *done);

/* ---- Devices ---- */

/* Fills in all but the context, and creates none. */
pcomm_status pcomm_cuda_describe(int ordinal, pcomm_device *device);
/* To the GPU with this UUID. It needs no device entered. */
pcomm_wiring pcomm_cuda_wiring(const pcomm_device *device, const unsigned char uuid[16]);
/* With no `context` it takes the primary one. Closing accepts a half-opened device. */
pcomm_status pcomm_cuda_open(int ordinal, pcomm_cuda_context context, pcomm_device *device);
void pcomm_cuda_close(const pcomm_device *device);
/* Whether the program has reset or destroyed the context, and with it all that pcomm made there. */
bool pcomm_cuda_gone(const pcomm_device *device);
/* Makes a device current for this thread, unless it has gone; `leave` restores what was. */
pcomm_status pcomm_cuda_enter(const pcomm_device *device, pcomm_cuda_context *before);
/* A quicker `enter` for a stream that was used before, and had this id. It succeeds only if the
 * device's context is already current, so that is the `before` to leave with. Not in a capture. */
bool pcomm_cuda_reenter(const pcomm_device *device, pcomm_stream stream, uint64_t id);
void pcomm_cuda_leave(const pcomm_device *device, pcomm_cuda_context before);

/* ---- Memory. Allocating and freeing may synchronise the device. ---- */

pcomm_status pcomm_cuda_alloc(size_t bytes, void **memory);
void pcomm_cuda_free(void *memory);
/* Makes page-aligned host memory usable by every device, at the same address. */
pcomm_status pcomm_cuda_pin(void *memory, size_t bytes);
void pcomm_cuda_unpin(void *memory);
pcomm_status pcomm_cuda_export(void *memory, pcomm_ipc_handle *handle);
pcomm_status pcomm_cuda_import(const pcomm_ipc_handle *handle, void **memory);
void pcomm_cuda_unimport(void *memory);
/* Enqueued. The copy is between any two kinds of memory. */
pcomm_status pcomm_cuda_copy(void *to, const void *from, size_t bytes, pcomm_stream stream);
pcomm_status pcomm_cuda_zero(void *memory, size_t bytes, pcomm_stream stream);
/* Enqueues a kernel that stores the first `words` of a seed's pattern. */
pcomm_status pcomm_cuda_store_pattern(void *memory, size_t words, uint64_t seed,
                                      pcomm_stream stream);

PCOMM_INLINE uint64_t pcomm_cuda_pattern_word(uint64_t seed, uint64_t index) {
  return (seed + index) * UINT64_C(0x9e3779b97f4a7c15);
}

/* Prepares device memory for an RDMA device. `buffer` is a dma-buf, to be closed, of the `bytes` of
 * whole pages that begin `lead` bytes before `memory`; or -1. `flush` says whether kernels see what
 * the device writes only after pcomm_cuda_flush_rdma. */
pcomm_status pcomm_cuda_expose(void *memory, size_t lead, size_t bytes, int *buffer, bool *flush);
pcomm_status pcomm_cuda_flush_rdma(void);

/* ---- Streams and events ---- */

/* A stream that does not synchronise with the legacy default stream. */
pcomm_status pcomm_cuda_stream_create(pcomm_stream *stream);
void pcomm_cuda_stream_destroy(pcomm_stream stream);
/* A number that no other stream ever has, unlike a handle. Not during a capture. */
pcomm_status pcomm_cuda_stream_id(pcomm_stream stream, uint64_t *id);
/* The CUDA context of a stream that the program has given, if it is not the device's; else NULL.
 * `before` is from pcomm_cuda_enter: a default stream is that context's, if it is on this device.
 */
pcomm_status pcomm_cuda_stream_owner(const pcomm_device *device, pcomm_cuda_context before,
                                     pcomm_stream stream, pcomm_cuda_context *owner);
/* Makes stream `to` wait for the work now in `from`. Each is in a context of its own. */
pcomm_status pcomm_cuda_join(pcomm_cuda_context from_context, pcomm_stream from,
                             pcomm_cuda_context to_context, pcomm_stream to);
pcomm_status pcomm_cuda_event_create(pcomm_event *event);
void pcomm_cuda_event_destroy(pcomm_event event);
pcomm_status pcomm_cuda_event_record(pcomm_event event, pcomm_stream stream);
pcomm_status pcomm_cuda_event_await(pcomm_event event, pcomm_stream stream);
pcomm_status pcomm_cuda_event_done(pcomm_event event, bool *done);
/* Enqueues, with no kernel: set `*mark` to 1; then wait until each gate is open. All lie in pinned
 * memory. */
pcomm_status pcomm_cuda_gate(uint64_t *mark, pcomm_gate *const *gates, size_t count,
                             pcomm_stream stream);

#ifdef __cplusplus
}
#endif
#endif
