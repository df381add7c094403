/* What every layer knows of a context: its ranks, settings and health. context/ builds it. */
#ifndef PCOMM_BASE_CONTEXT_H
#define PCOMM_BASE_CONTEXT_H

#include <stdatomic.h>

#include "base/monitor.h"
#include "base/settings.h"

/* Things that pcomm says only once for each context. */
typedef enum {
  PCOMM_NOTICE_STAGED = 1,
  PCOMM_NOTICE_NO_MPS = 2,
  PCOMM_NOTICE_NO_GPU_DIRECT = 4,
  PCOMM_NOTICE_NO_MULTICAST = 8,
  PCOMM_NOTICE_KERNEL_TRACE = 16,
  PCOMM_NOTICE_NO_PEER_STORES = 32,
  PCOMM_NOTICE_NO_SHM = 64,
  PCOMM_NOTICE_NO_SPARE_CORE = 1024
} pcomm_notice;

/* The tags of a context's communicator. */
enum {
  PCOMM_MPI_TAG_BLOB,       /* and the next: exchanges of blobs use them by turns */
  PCOMM_MPI_TAG_DIRECT = 2, /* other set-up traffic, whose receiver knows the sender */
  PCOMM_MPI_TAG_GAVE_UP,    /* the sender has failed while MPI still had its buffers */
  PCOMM_MPI_TAG_DEPARTED,   /* the sender has failed, and has unmapped its peers' memory */
  PCOMM_MPI_TAG_UNUSED,     /* so that a probe for it always reaches MPI's progress engine */
  PCOMM_MPI_TAG_DATA        /* from here up, links take them: see bootstrap/tags.h */
};

/* What a higher layer keeps in a context. `detach` frees it, as the first part of the context's
 * free; if it fails, the context is kept. */
typedef struct pcomm_attachment {
  pcomm_status (*detach)(struct pcomm_attachment *attachment);
} pcomm_attachment;

struct pcomm_context {
  MPI_Comm comm; /* private; it keeps the program's topology */
  int rank, size;
  bool by_id; /* then `comm` is MPI_COMM_NULL, and `thread_level` this rank's own */
  char interface[PCOMM_SETTING_TEXT]; /* by id: the network interface for libfabric's tcp */
  int thread_level;                   /* the lowest of any rank */
  int tag_limit;                      /* the largest tag that a program may use */
  bool crowded;                       /* the machine has more ranks than cores */
  bool observed;                      /* its calls are traced, or a profiler listens */
  struct pcomm_trace *trace;          /* NULL unless it is traced */
  pcomm_settings settings;
  pcomm_monitor monitor;
  atomic_size_t objects;   /* channels and other things that must be freed before the context */
  uint32_t commits;        /* so far; a channel's number is its commit's, from 1 */
  uint32_t bundle_commits; /* the same, for bundles */
  uint32_t patterns;       /* the same, for the creates of patterns */
  uint64_t last_round;     /* a new channel's first round is the one after this */
  atomic_uint noticed;
  pcomm_attachment *reducer; /* pcomm_allreduce's; NULL until its first call */
  /* What the floor keeps. All but the first two are NULL until they are needed. */
  struct pcomm_bootstrap *bootstrap;
  struct pcomm_nodes *nodes;
  struct pcomm_tags *tags;
  struct pcomm_leftovers *leftovers;
  struct pcomm_watchdog *watchdog;
  struct pcomm_gpu *gpus;
  struct pcomm_pools *pools;
  struct pcomm_endpoint *endpoint;
  _Atomic(struct pcomm_driver *) driver; /* while the endpoint's proxy runs */
  struct pcomm_dispatcher *dispatchers;  /* the port route's */
};

/* Cheap enough for every round. */
static inline bool pcomm_context_failed(pcomm_context *context) {
  return pcomm_monitor_failed(&context->monitor);
}

/* Prints the warnings that are due. Returns the context's status; a failure also becomes this
 * thread's last error. On a failure it may call CUDA, so the proxy must not call it. */
static inline pcomm_status pcomm_context_poll(pcomm_context *context) {
  return pcomm_monitor_poll(&context->monitor);
}

/* The same status, at the cost of pcomm_context_failed while all is well. */
static inline pcomm_status pcomm_context_status(pcomm_context *context) {
  return pcomm_context_failed(context) ? pcomm_context_poll(context) : PCOMM_OK;
}

/* Fails the context with `status` and this thread's last error, unless it has already failed.
 * Calls neither CUDA nor MPI. Returns the context's status. */
static inline pcomm_status pcomm_context_fail(pcomm_context *context, pcomm_status status) {
  return pcomm_monitor_set_failed(&context->monitor, status);
}

/* True only the first time it is asked. */
static inline bool pcomm_context_notice(pcomm_context *context, pcomm_notice notice) {
  return !(atomic_fetch_or(&context->noticed, notice) & notice);
}

#endif
