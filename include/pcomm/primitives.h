/** The parts that pcomm's routes are made of, for programs that write their own protocols.
 *
 *  Create primitives in a bundle, commit it, and take their handles. A handle is plain data: pass
 *  it to a kernel by value. Its operations are inline, and the same on the host and the device.
 *  docs/primitives.md is the guide. A call is local unless it says "collective". */
#ifndef PCOMM_PRIMITIVES_H
#define PCOMM_PRIMITIVES_H

#include <pcomm/detail/fifo.h>
#include <pcomm/pcomm.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Bundles ----
 *
 * A bundle owns its primitives: they are connected together and freed together. It uses at most one
 * GPU, the one that is current when it first needs one. Calls that create, commit and free are made
 * one at a time on a context, as a channel's commit is. */

typedef struct pcomm_bundle pcomm_bundle;
typedef struct pcomm_memory pcomm_memory;
typedef struct pcomm_semaphore pcomm_semaphore;
typedef struct pcomm_memory_channel pcomm_memory_channel;
typedef struct pcomm_port_channel pcomm_port_channel;
typedef struct pcomm_fifo pcomm_fifo;
typedef struct pcomm_barrier pcomm_barrier;

PCOMM_API pcomm_status pcomm_bundle_create(pcomm_context *context, pcomm_bundle **bundle);

/** Pairs and connects all that the bundle holds. Collective. Blocks the host. Fails on every rank
 *  or on none; after a failure the bundle can only be freed.
 *  @return PCOMM_ERR_MATCH if something has no partner; PCOMM_ERR_UNSUPPORTED, with the reason, if
 *  two partners cannot reach each other or their memory. */
PCOMM_API pcomm_status pcomm_bundle_commit(pcomm_bundle *bundle);

/** Blocks the host until `stream` is done, if the bundle has a GPU, keeping MPI progressing.
 *  @return why an operation on a handle has returned false, on the host or the device. */
PCOMM_API pcomm_status pcomm_bundle_fence(pcomm_bundle *bundle, pcomm_stream stream);

/** Finishes the triggers already pushed, frees all that the bundle holds and sets it to NULL.
 *  Collective once committed, unless the context has failed. Its kernels must have finished.
 *  @return PCOMM_ERR_TIMEOUT, with the handle still set, if the context has failed and MPI still
 *  holds registered memory: as for pcomm_channel_free. */
PCOMM_API pcomm_status pcomm_bundle_free(pcomm_bundle **bundle);

/* ---- Creating, before commit ----
 *
 * `side` says who will use the handle: PCOMM_SPACE_HOST or PCOMM_SPACE_DEVICE. The two ends of a
 * pair may differ. The n-th primitive of a kind that A makes for B with a tag pairs with the n-th
 * that B makes for A with that tag. Those that a rank makes for itself pair first with second,
 * third with fourth, and an odd last one with itself. */

/** Allocates zeroed, 256-byte aligned memory that peers on this node can map. Kernels can use host
 *  memory too, after commit, if the bundle has a GPU. `data` may be NULL. */
PCOMM_API pcomm_status pcomm_memory_alloc(pcomm_bundle *bundle, size_t bytes, pcomm_space space,
                                          void **data, pcomm_memory **memory);

/** Registers the program's own memory, which must outlive the bundle. Other processes can map it
 *  only if it comes from cudaMalloc. */
PCOMM_API pcomm_status pcomm_memory_register(pcomm_bundle *bundle, void *data, size_t bytes,
                                             pcomm_memory **memory);

/** Offers `mine` to a peer. After commit, `theirs` stands for what the peer has offered.
 *  Either may be NULL. */
PCOMM_API pcomm_status pcomm_memory_exchange(pcomm_bundle *bundle, pcomm_memory *mine, int peer,
                                             int tag, pcomm_memory **theirs);

/** One end of a semaphore with a peer on this node. The two directions count separately. */
PCOMM_API pcomm_status pcomm_semaphore_create(pcomm_bundle *bundle, pcomm_space side, int peer,
                                              int tag, pcomm_semaphore **semaphore);

/** One end of a channel whose own threads load and store the memory of a peer on this node.
 *  `remote` comes from an exchange with that peer. Either memory may be NULL. */
PCOMM_API pcomm_status pcomm_memory_channel_create(pcomm_bundle *bundle, pcomm_space side, int peer,
                                                   int tag, pcomm_memory *local,
                                                   pcomm_memory *remote,
                                                   pcomm_memory_channel **channel);

/** The same for a channel whose data the proxy moves, to a peer anywhere. Every transport carries
 *  host memory; docs/network.md says which carry device memory. */
PCOMM_API pcomm_status pcomm_port_channel_create(pcomm_bundle *bundle, pcomm_space side, int peer,
                                                 int tag, pcomm_memory *local, pcomm_memory *remote,
                                                 pcomm_port_channel **channel);

/** After commit: "copy", "verbs", "libfabric" or "mpi". The string is static. */
PCOMM_API pcomm_status pcomm_port_channel_transport(const pcomm_port_channel *channel,
                                                    const char **name);

/** Runs on a thread of the FIFO's own, for each trigger in order. A pcomm_trigger is `word[4]`, of
 *  63 bits each. Anything but PCOMM_OK fails the context. A handler that calls CUDA while a kernel
 *  waits for it can deadlock. */
typedef pcomm_status (*pcomm_fifo_handler)(void *user, pcomm_trigger trigger);

/** A queue of triggers from any number of threads to a handler. `capacity` is a power of two, at
 *  most 2^24. */
PCOMM_API pcomm_status pcomm_fifo_create(pcomm_bundle *bundle, pcomm_space side, size_t capacity,
                                         pcomm_fifo_handler handler, void *user, pcomm_fifo **fifo);

/** A barrier among `parties` thread blocks, which must all be resident at once, or host threads. */
PCOMM_API pcomm_status pcomm_barrier_create(pcomm_bundle *bundle, pcomm_space side, size_t parties,
                                            pcomm_barrier **barrier);

#ifdef __cplusplus
}
#endif

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
PCOMM_WITH_THREAD_STREAM_(pcomm_bundle_fence, pcomm_bundle)
#define pcomm_bundle_fence pcomm_bundle_fence_per_thread
#endif

/* ---- Handles. Only the members with a comment are an interface. ---- */

typedef struct pcomm_memory_handle {
  char *data;     /**< NULL if this process cannot map it */
  uint64_t bytes; /**< its size */
  int32_t rank;   /**< its owner */
  uint32_t number, sides;
} pcomm_memory_handle;

typedef struct pcomm_semaphore_handle {
  pcomm_watch *watch;
  const uint64_t *inbound;
  uint64_t *outbound, *taken;
  int32_t peer, tag;
  uint32_t number, side;
} pcomm_semaphore_handle;

/* In a copy of a channel's handle, `local` and `remote` may be replaced by other memory of the same
 * bundle and the same two ranks. */

typedef struct pcomm_memory_channel_handle {
  pcomm_semaphore_handle semaphore; /**< for signal, wait and poll */
  pcomm_memory_handle local;        /**< this rank's */
  pcomm_memory_handle remote;       /**< the peer's */
} pcomm_memory_channel_handle;

typedef struct pcomm_port_channel_handle {
  pcomm_memory_handle local;  /**< this rank's */
  pcomm_memory_handle remote; /**< the peer's */
  pcomm_semaphore_handle signals, flushes;
  pcomm_fifo_ring ring;
} pcomm_port_channel_handle;

typedef struct pcomm_fifo_handle {
  pcomm_watch *watch;
  pcomm_fifo_ring ring;
} pcomm_fifo_handle;

typedef struct pcomm_barrier_handle {
  pcomm_watch *watch;
  uint64_t *arrivals;
  uint64_t parties;
} pcomm_barrier_handle;

/* These fail before commit, and with PCOMM_ERR_UNSUPPORTED if the library is of another version
 * than this header. A handle lasts as long as its bundle. */
static inline pcomm_status pcomm_memory_get_handle(const pcomm_memory *memory,
                                                   pcomm_memory_handle *handle);
static inline pcomm_status pcomm_semaphore_get_handle(const pcomm_semaphore *semaphore,
                                                      pcomm_semaphore_handle *handle);
static inline pcomm_status pcomm_memory_channel_get_handle(const pcomm_memory_channel *channel,
                                                           pcomm_memory_channel_handle *handle);
static inline pcomm_status pcomm_port_channel_get_handle(const pcomm_port_channel *channel,
                                                         pcomm_port_channel_handle *handle);
static inline pcomm_status pcomm_fifo_get_handle(const pcomm_fifo *fifo, pcomm_fifo_handle *handle);
static inline pcomm_status pcomm_barrier_get_handle(const pcomm_barrier *barrier,
                                                    pcomm_barrier_handle *handle);

/* ---- Operations ----
 *
 * Use a handle only on its own side, from any number of threads. False means that the context has
 * failed: a wait has reached PCOMM_TIMEOUT, or an access was out of bounds and was not made. Stop
 * then, and pcomm_bundle_fence gives the cause. Offsets and sizes count bytes. */

/** Adds one to the peer's count. The thread that takes it sees what this thread wrote before, and
 *  what other threads wrote before they synchronised with this one. */
PCOMM_INLINE bool pcomm_semaphore_signal(const pcomm_semaphore_handle *semaphore);
/** Takes one signal, once there is one. */
PCOMM_INLINE bool pcomm_semaphore_wait(const pcomm_semaphore_handle *semaphore);
/** Takes one signal if there is one. Here, false means only that there is none. */
PCOMM_INLINE bool pcomm_semaphore_poll(const pcomm_semaphore_handle *semaphore);
/* These two count like the others, but order no memory. */
PCOMM_INLINE bool pcomm_semaphore_signal_relaxed(const pcomm_semaphore_handle *semaphore);
PCOMM_INLINE bool pcomm_semaphore_wait_relaxed(const pcomm_semaphore_handle *semaphore);

/* Threads 0 to `threads` - 1 each make the same call, and do their share of it. They do not
 * synchronise. Any size and alignment will do, but source and destination must not overlap. */

/** Copies from `local` to `remote`. */
PCOMM_INLINE bool pcomm_memory_put(const pcomm_memory_channel_handle *channel, uint64_t to,
                                   uint64_t from, uint64_t bytes, uint32_t thread,
                                   uint32_t threads);
/** Copies from `remote` to `local`. */
PCOMM_INLINE bool pcomm_memory_get(const pcomm_memory_channel_handle *channel, uint64_t to,
                                   uint64_t from, uint64_t bytes, uint32_t thread,
                                   uint32_t threads);

/** The room that `bytes` take as packets: 8 for each 4, or part of 4. */
PCOMM_INLINE uint64_t pcomm_packet_bytes(uint64_t bytes);
/** Copies from `local` into packets in `remote`, which need no signal. Packets lie on an 8-byte
 *  boundary; on a 16-byte one they move as 16-byte packets. `flag` must differ from that of the
 *  packets last there, if any were; 0 counts as 0x9e3779b9. */
PCOMM_INLINE bool pcomm_memory_put_packets(const pcomm_memory_channel_handle *channel, uint64_t to,
                                           uint64_t from, uint64_t bytes, uint32_t flag,
                                           uint32_t thread, uint32_t threads);
/** Waits for packets with `flag` at `from`, and copies their data to `to`. Both are in `local`. */
PCOMM_INLINE bool pcomm_memory_take_packets(const pcomm_memory_channel_handle *channel, uint64_t to,
                                            uint64_t from, uint64_t bytes, uint32_t flag,
                                            uint32_t thread, uint32_t threads);

/* One thread makes each of these calls. A channel's puts and signals take effect in order. */

/** Queues a copy from `local` to `remote`. Leave the source alone until a flush has returned, or
 *  the peer has answered a later signal. */
PCOMM_INLINE bool pcomm_port_put(const pcomm_port_channel_handle *channel, uint64_t to,
                                 uint64_t from, uint64_t bytes);
PCOMM_INLINE bool pcomm_port_signal(const pcomm_port_channel_handle *channel);
/** Both, in one trigger. */
PCOMM_INLINE bool pcomm_port_put_signal(const pcomm_port_channel_handle *channel, uint64_t to,
                                        uint64_t from, uint64_t bytes);
/** Waits until the puts queued so far have read their sources. */
PCOMM_INLINE bool pcomm_port_flush(const pcomm_port_channel_handle *channel);
/* As for a semaphore. The thread then sees the puts that came before the signal. */
PCOMM_INLINE bool pcomm_port_wait(const pcomm_port_channel_handle *channel);
PCOMM_INLINE bool pcomm_port_poll(const pcomm_port_channel_handle *channel);

/** Appends a trigger, once there is room. The handler sees what this thread wrote before. */
PCOMM_INLINE bool pcomm_fifo_push(const pcomm_fifo_handle *fifo, pcomm_trigger trigger);
/** The same, but it orders no memory. */
PCOMM_INLINE bool pcomm_fifo_push_relaxed(const pcomm_fifo_handle *fifo, pcomm_trigger trigger);
/** Waits until the handler has returned from every trigger pushed so far. */
PCOMM_INLINE bool pcomm_fifo_flush(const pcomm_fifo_handle *fifo);

/** Waits for all parties, and then sees what they wrote before. Every thread of a block calls it.
 */
PCOMM_INLINE bool pcomm_barrier_wait(const pcomm_barrier_handle *barrier);

#include <pcomm/detail/primitives.h>

#endif
