/** pcomm: persistent communication channels, replayed on a CUDA stream.
 *
 *  Record sends and receives once, commit, then start and wait any number of rounds.
 *  docs/contract.md gives the rules in full. A call is local unless it says "collective". */
#ifndef PCOMM_PCOMM_H
#define PCOMM_PCOMM_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <pcomm/version.h>

/* Handles of another MPI ABI would crash the library. PCOMM_FOR_MPI comes from the flags of CMake
 * or pkg-config, or else from a header that is made for the installed tree. */
#if !defined(PCOMM_FOR_MPI) && defined(__has_include)
#if __has_include("detail/built_for.h")
#include "detail/built_for.h"
#endif
#endif
#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
#define PCOMM_MPI_IN_USE 3 /* the standard ABI of MPI 5 */
#elif defined(OPEN_MPI)
#define PCOMM_MPI_IN_USE 2
#else
#define PCOMM_MPI_IN_USE 1 /* MPICH and its kin */
#endif
#if defined(PCOMM_FOR_MPI) && PCOMM_FOR_MPI != PCOMM_MPI_IN_USE
#if PCOMM_FOR_MPI == 3
#error "this pcomm was built for another MPI: the standard ABI. Compile with mpicc_abi."
#elif PCOMM_FOR_MPI == 2
#error "this pcomm was built for another MPI: Open MPI, with its own ABI. Compile with that mpicc."
#else
#error "this pcomm was built for another MPI: MPICH, with its own ABI. Compile with that mpicc."
#endif
#endif

#define PCOMM_API __attribute__((visibility("default")))

/* Every public struct has a tag: in C++20, nvcc 13.0 crashes on a std::vector of one that lacks it.
 */

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pcomm_context pcomm_context;
typedef struct pcomm_channel pcomm_channel;
/** A cudaStream_t. NULL is the caller's default stream: the legacy one, or its thread's in code
 * that is built with --default-stream per-thread. */
typedef struct CUstream_st *pcomm_stream;
/** For channels in host memory: no kernel is using the buffers, so start waits for no stream. */
#define PCOMM_STREAM_NONE ((pcomm_stream)-1)

/* ---- Errors and versions ---- */

typedef enum {
  PCOMM_OK = 0,
  PCOMM_ERR_ARG,         /**< a bad argument or setting */
  PCOMM_ERR_STATE,       /**< a call out of order; nothing has changed */
  PCOMM_ERR_MATCH,       /**< sends and receives do not pair up */
  PCOMM_ERR_TIMEOUT,     /**< a peer did not answer; the context has failed */
  PCOMM_ERR_UNSUPPORTED, /**< a valid request that this build or machine cannot serve */
  PCOMM_ERR_NOMEM,
  PCOMM_ERR_MPI,
  PCOMM_ERR_CUDA,
  PCOMM_ERR_VERBS,
  PCOMM_ERR_SYSTEM,
  PCOMM_ERR_PLAN,    /**< an execution plan is malformed or unsafe */
  PCOMM_ERR_CAPACITY /**< a count was above its capacity, so that message was empty */
} pcomm_status;

/** The enumerator's name, such as "PCOMM_ERR_ARG". Never NULL. */
PCOMM_API const char *pcomm_status_name(pcomm_status status);

/** This thread's last failure, in full; "" if it has had none. Valid until its next pcomm call. */
PCOMM_API const char *pcomm_last_error(void);

/** The PCOMM_VERSION of the library in use. */
PCOMM_API int pcomm_version(void);

/* ---- Views ---- */

#define PCOMM_MAX_RANK 8

/** AUTO counts managed memory as device memory, and pinned memory as host memory. */
typedef enum { PCOMM_SPACE_AUTO = 0, PCOMM_SPACE_HOST, PCOMM_SPACE_DEVICE } pcomm_space;

/** STAR exchanges faces; BOX edges and corners too. */
typedef enum { PCOMM_STENCIL_STAR, PCOMM_STENCIL_BOX } pcomm_stencil;

/** A strided array, passed by value. It owns nothing. Strides count elements and may be negative.
 *  Elements are ordered with the last index fastest, whatever the strides.
 *  Make one with the functions below, or fill one in from {0}. */
typedef struct pcomm_view {
  void *data;
  size_t extent[PCOMM_MAX_RANK];
  ptrdiff_t stride[PCOMM_MAX_RANK];
  int rank;
  pcomm_space space;
  uint64_t reserved[4]; /**< zero in a good view */
  MPI_Datatype type;
} pcomm_view;

/* Given bad arguments, these three return a view that every init call refuses, naming the cause. */

/** A dense array in C order. */
PCOMM_API pcomm_view pcomm_view_right(void *data, MPI_Datatype type, int rank,
                                      const size_t extent[]);
/** A dense array in Fortran order. */
PCOMM_API pcomm_view pcomm_view_left(void *data, MPI_Datatype type, int rank,
                                     const size_t extent[]);
/** The indices [begin, end) of dimension `dim`. The rank stays the same. */
PCOMM_API pcomm_view pcomm_subview(pcomm_view view, int dim, size_t begin, size_t end);

/* ---- Contexts and channels ---- */

/** Makes a context on a private copy of the intracommunicator `comm`. Collective.
 *  Settings come from rank 0's `info` (which may be MPI_INFO_NULL) and environment. */
PCOMM_API pcomm_status pcomm_context_create(MPI_Comm comm, MPI_Info info, pcomm_context **context);

#define PCOMM_ID_BYTES 256

/** By this, processes that no mpiexec has started find each other. It holds an address and a random
 *  secret, and serves for one context. */
typedef struct pcomm_id {
  char text[PCOMM_ID_BYTES]; /**< one printable word, ended by a NUL */
} pcomm_id;

/** Makes an id, in the process that will be rank 0. The program passes it on to the others.
 *  Needs no MPI_Init. A TCP port of PCOMM_INTERFACE stays open until the id has been used. */
PCOMM_API pcomm_status pcomm_id_create(pcomm_id *id);

/** Makes a context of the `size` processes that call this with one id, each after an MPI_Init of
 *  its own. Collective. Settings are as for pcomm_context_create. Nothing in it travels by MPI, and
 *  it has no Cartesian halos. It fails on all ranks when one of them dies.
 *  @return PCOMM_ERR_ARG for an id that is damaged or used; PCOMM_ERR_MATCH if two processes give
 *  one rank, or different sizes; PCOMM_ERR_TIMEOUT, naming a rank that is missing or has died. */
PCOMM_API pcomm_status pcomm_context_create_by_id(const pcomm_id *id, int rank, int size,
                                                  MPI_Info info, pcomm_context **context);

/** This process's rank in a context of either kind, and the number of ranks. */
PCOMM_API pcomm_status pcomm_context_rank(const pcomm_context *context, int *rank);
PCOMM_API pcomm_status pcomm_context_size(const pcomm_context *context, int *size);

/** Frees a context and sets the handle to NULL. Collective, unless the context has failed.
 *  @return PCOMM_ERR_STATE while it has channels; PCOMM_ERR_TIMEOUT if a peer never joins, in
 *  which case it is freed all the same. With the handle still set, that status means what it does
 * in pcomm_channel_free, for the buffers of a pcomm_allreduce. */
PCOMM_API pcomm_status pcomm_context_free(pcomm_context **context);

/** Makes an empty channel. */
PCOMM_API pcomm_status pcomm_channel_create(pcomm_context *context, pcomm_channel **channel);

/** Frees a channel and sets the handle to NULL, after the rounds already enqueued have run.
 *  Collective once committed, unless the context has failed or others of its set are left. Graph
 * replays must have finished.
 *  @return PCOMM_ERR_STATE while a round is open; PCOMM_ERR_TIMEOUT if a peer never joins, or
 *  PCOMM_ERR_MATCH if messages were left unreceived, in which cases it is freed all the same.
 *  After a failure, PCOMM_ERR_TIMEOUT with the handle still set means that MPI, a peer or the GPU
 *  still holds the channel's buffers: keep them, and call it again. */
PCOMM_API pcomm_status pcomm_channel_free(pcomm_channel **channel);

/** Names a channel in this rank's messages and traces. The name is copied; at most 63 bytes. */
PCOMM_API pcomm_status pcomm_channel_set_name(pcomm_channel *channel, const char *name);

/* ---- Recording ----
 *
 * An init call copies its description and reads no data. The memory must outlive the channel.
 * One that fails records nothing. After commit they all return PCOMM_ERR_STATE. */

/** Records a send, as MPI_Send_init does. */
PCOMM_API pcomm_status pcomm_send_init(pcomm_channel *channel, const void *buf, size_t count,
                                       MPI_Datatype type, int dest, int tag);
/** Records a receive, as MPI_Recv_init does. Wildcards are refused. */
PCOMM_API pcomm_status pcomm_recv_init(pcomm_channel *channel, void *buf, size_t count,
                                       MPI_Datatype type, int source, int tag);
PCOMM_API pcomm_status pcomm_send_init_view(pcomm_channel *channel, const pcomm_view *view,
                                            int dest, int tag);
PCOMM_API pcomm_status pcomm_recv_init_view(pcomm_channel *channel, const pcomm_view *view,
                                            int source, int tag);

/** Records the messages that fill the ghosts of `field` from its neighbours.
 *  The context's d Cartesian dimensions are the view's first d, whose extents include `width[i]`
 *  ghosts on each side. Further dimensions travel whole. Ghosts at an open boundary are left. */
PCOMM_API pcomm_status pcomm_halo_init(pcomm_channel *channel, const pcomm_view *field,
                                       const int width[], pcomm_stencil stencil);

/** Records a receive that combines what arrives with what is there. Accumulates may overlap: they
 *  apply in the order recorded, and repeated indices in element order. */
PCOMM_API pcomm_status pcomm_accumulate_init(pcomm_channel *channel, void *buf, size_t count,
                                             MPI_Datatype type, MPI_Op op, int source, int tag);
PCOMM_API pcomm_status pcomm_accumulate_init_view(pcomm_channel *channel, const pcomm_view *view,
                                                  MPI_Op op, int source, int tag);

/** The reverse of pcomm_halo_init: combines ghosts into their owners, and leaves the ghosts. */
PCOMM_API pcomm_status pcomm_halo_accumulate_init(pcomm_channel *channel, const pcomm_view *field,
                                                  const int width[], pcomm_stencil stencil,
                                                  MPI_Op op);

/** Records an allreduce over all ranks of the context, which gives the same bits on each.
 *  `send` may be MPI_IN_PLACE or equal to `recv`. The channel's wait becomes a blocking
 *  collective. */
PCOMM_API pcomm_status pcomm_allreduce_init(pcomm_channel *channel, const void *send, void *recv,
                                            size_t count, MPI_Datatype type, MPI_Op op);
PCOMM_API pcomm_status pcomm_allreduce_init_view(pcomm_channel *channel, const pcomm_view *send,
                                                 const pcomm_view *recv, MPI_Op op);

/** Make committed datatypes for IEEE half precision and for bfloat16, which MPI lacks. pcomm
 * reduces them, and types built from them, as floats; to MPI they are 16-bit unsigned integers.
 * Free them with MPI_Type_free. */
PCOMM_API pcomm_status pcomm_type_float16(MPI_Datatype *type);
PCOMM_API pcomm_status pcomm_type_bfloat16(MPI_Datatype *type);

/* ---- Patterns: the program says which points it holds, and pcomm finds who has the others ----
 *
 * Elements with the same global index, or id, are copies of one point. They are ordered by rank,
 * then patch, then element, and the first interior one is the point's owner. */

typedef struct pcomm_pattern pcomm_pattern;

/** One array of a grid. It may be all ghosts. Entries beyond the grid's `dims` are ignored. */
typedef struct pcomm_patch {
  int64_t origin[PCOMM_MAX_RANK]; /**< the global index of the array's first element */
  size_t extent[PCOMM_MAX_RANK];  /**< the whole array's, ghosts included */
  size_t low[PCOMM_MAX_RANK], high[PCOMM_MAX_RANK]; /**< ghosts below and above the interior */
} pcomm_patch;

/** Finds the pattern of a grid, of which this rank has `count` patches. `period[d]` is the grid's
 *  extent where it is periodic, and 0 where it is open; NULL means that all are open.
 *  Collective, in order with commits. Blocks the host. Fails on every rank, with one status and
 *  message, or on none. The arrays are in host memory, and may be freed at once. */
PCOMM_API pcomm_status pcomm_pattern_create_grid(pcomm_context *context, int dims,
                                                 const int64_t period[],
                                                 const pcomm_patch patches[], size_t count,
                                                 pcomm_stencil stencil, pcomm_pattern **pattern);

/** The same for a mesh. Element i is the point `ids[i]`, or is skipped if that is negative. It is a
 *  ghost if `ghost[i]`; NULL means that none is.
 *  @return PCOMM_ERR_MATCH, naming the id, if a ghost has no owner. */
PCOMM_API pcomm_status pcomm_pattern_create_mesh(pcomm_context *context, const int64_t ids[],
                                                 const unsigned char ghost[], size_t count,
                                                 pcomm_pattern **pattern);

/** Frees a pattern and sets the handle to NULL: at any time after its inits, and before its
 *  context is freed. */
PCOMM_API pcomm_status pcomm_pattern_free(pcomm_pattern **pattern);

/** Records the messages that give each ghost its owner's value. There is one view for each of this
 *  rank's patches, or one for a mesh; its first extents are the patch's, or the number of ids.
 *  Further dimensions travel whole. All ranks make a channel's pattern inits in the same order. */
PCOMM_API pcomm_status pcomm_pattern_halo_init(pcomm_channel *channel, const pcomm_pattern *pattern,
                                               const pcomm_view views[]);

/** Records the messages that combine all copies of each point, and leave the same bits in every
 *  interior one. MPI_REPLACE gives the owner's value. Ghosts are left as they are. */
PCOMM_API pcomm_status pcomm_pattern_accumulate_init(pcomm_channel *channel,
                                                     const pcomm_pattern *pattern,
                                                     const pcomm_view views[], MPI_Op op);

/* ---- Counts that change ---- */

/** Record a send of the first `*count` items of `type`, and a receive that writes only those, and
 *  their number. A count is read and written as its data is; for device data it may lie in any
 *  memory that the device can reach. A counted send needs a counted receive of no smaller capacity.
 *  A count above the sender's capacity sends nothing. Both ends then get PCOMM_ERR_CAPACITY: for
 * host memory from that round's wait, and for device memory from the next fence or the free. */
PCOMM_API pcomm_status pcomm_send_init_counted(pcomm_channel *channel, const void *buf,
                                               size_t capacity, const size_t *count,
                                               MPI_Datatype type, int dest, int tag);
PCOMM_API pcomm_status pcomm_recv_init_counted(pcomm_channel *channel, void *buf, size_t capacity,
                                               size_t *count, MPI_Datatype type, int source,
                                               int tag);

/* ---- Slots that the program fills ---- */

/** Record a message whose memory is pcomm's: the receiver's inbox itself, where that is in reach.
 *  <pcomm/slot.h> gives its address. `space` is PCOMM_SPACE_HOST, or PCOMM_SPACE_DEVICE for the
 *  current device, and `type` has no gaps. With a `count` the message is a counted one; with NULL
 * it is a plain one of `capacity` items. The other end need not be a slot. */
PCOMM_API pcomm_status pcomm_send_init_slot(pcomm_channel *channel, size_t capacity,
                                            const size_t *count, MPI_Datatype type,
                                            pcomm_space space, int dest, int tag);
PCOMM_API pcomm_status pcomm_recv_init_slot(pcomm_channel *channel, size_t capacity, size_t *count,
                                            MPI_Datatype type, pcomm_space space, int source,
                                            int tag);

/* ---- Buffers that move ---- */

/** Declares memory that may move between rounds. Movables are numbered from 0, and a channel has at
 *  most 32. A buffer that any later init call records belongs to the last movable that holds all of
 *  it; if none does but one holds a part, that call gives PCOMM_ERR_ARG. The memory must exist
 * until commit returns, and then only for the rounds that use it. */
PCOMM_API pcomm_status pcomm_movable_init(pcomm_channel *channel, const void *base, size_t bytes);

/** Moves a committed channel's movable, with its buffers, to `base`: any address in the same kind
 *  of memory. Enqueues nothing, and peers call nothing. Rounds that are already enqueued or
 *  captured, and handles already taken, keep the old base.
 *  @return PCOMM_ERR_STATE while a round is open. */
PCOMM_API pcomm_status pcomm_rebind(pcomm_channel *channel, size_t movable, const void *base);

/* ---- Replaying ---- */

/** Pairs every send with its receive, chooses routes and builds all that rounds need.
 *  Collective. Blocks the host. Fails on every rank, with one status and message, or on none;
 *  after a failure the channel can only be freed. */
PCOMM_API pcomm_status pcomm_commit(pcomm_channel *channel);

/** One commit for a set of channels of one context, whose `count` may differ between ranks.
 *  Messages pair as if all had been recorded on one channel, in the array's order. Each channel
 *  then runs its own rounds, and the two ends of a message must run the same number.
 *  Collective, as is freeing the last of the set; the others' frees are local.
 *  @return PCOMM_ERR_ARG or PCOMM_ERR_STATE at once, on this rank only and with nothing changed, if
 *  the array is empty, or a channel is NULL, repeated, of another context or already committed. */
PCOMM_API pcomm_status pcomm_commit_all(pcomm_channel *const channels[], size_t count);

/** Begins a round: sends what the buffers hold once the work already in `stream` is done. Host
 *  memory is read from now on. Never waits for a peer. Blocks the host until `stream` is done on
 * the staged route, and if a kernel could be using a host buffer, such as a pinned one. Can be
 * captured in a CUDA graph, together with its wait, if the channel is capturable.
 *  @return PCOMM_ERR_STATE before commit, or while a round is open. */
PCOMM_API pcomm_status pcomm_start(pcomm_channel *channel, pcomm_stream stream);

/** Ends the round: work put into `stream` afterwards sees the received data. Blocks the host only
 *  if this rank's channel holds host memory or uses the staged route, or with PCOMM_GPU_WAIT=host.
 *  Otherwise PCOMM_OK means "enqueued". With no round open it returns at once, and orders `stream`
 *  after the last round, if both are in one capture or neither is in any. */
PCOMM_API pcomm_status pcomm_wait(pcomm_channel *channel, pcomm_stream stream);

/** pcomm_start and pcomm_wait, fused into one launch. */
PCOMM_API pcomm_status pcomm_exchange(pcomm_channel *channel, pcomm_stream stream);

/** Sets `ready` to 1 if wait would finish without waiting for a peer, or no round is open.
 *  Does not block. Makes progress, but never closes the round. On the device it reports what an
 *  earlier call saw, so call it in a loop. Such a loop has the deadlines of a wait. */
PCOMM_API pcomm_status pcomm_test(pcomm_channel *channel, int *ready);

/** Blocks the host until `stream` and the channel's enqueued work are done, keeping MPI
 *  progressing. Cannot be captured. @return what went wrong on the device, if anything. */
PCOMM_API pcomm_status pcomm_fence(pcomm_channel *channel, pcomm_stream stream);

/* ---- An allreduce with no channel ---- */

/** Replaces MPI_Allreduce, for a predefined `type`, and gives the bits of pcomm_allreduce_init.
 *  Collective, in order with the context's commits and frees; all ranks pass the same kinds of
 *  memory. `send` may be MPI_IN_PLACE or equal to `recv`. A device `send` is read after the work in
 *  `stream`. A device `recv` follows the stream; a host `recv` holds the result on return.
 *  The first call with a count, type, operation and kinds of memory may set them up as a commit
 *  does. Later ones on device memory can be captured, where a recorded one could.
 *  @return PCOMM_ERR_ARG or PCOMM_ERR_UNSUPPORTED with nothing done; any other failure fails the
 *  context. */
PCOMM_API pcomm_status pcomm_allreduce(pcomm_context *context, const void *send, void *recv,
                                       size_t count, MPI_Datatype type, MPI_Op op,
                                       pcomm_stream stream);

/* ---- Queries ---- */

/** The number of messages recorded, counting those that halos and allreduces made. */
PCOMM_API pcomm_status pcomm_channel_messages(const pcomm_channel *channel, size_t *count);

/** The route of a committed channel's message, in recorded order: "self", "memory", "port",
 *  "staged", "shm" or "mpi"; "none" if nothing travels. The string is static. */
PCOMM_API pcomm_status pcomm_channel_route(const pcomm_channel *channel, size_t message,
                                           const char **name);

/** Whether a committed channel can be captured in a CUDA graph. One answer for all ranks. */
PCOMM_API pcomm_status pcomm_channel_capturable(const pcomm_channel *channel, int *yes);

/** Writes a line for each message: peer, tag, bytes, and after commit the route and why. */
PCOMM_API pcomm_status pcomm_channel_print(const pcomm_channel *channel, FILE *out);

#ifdef __cplusplus
}
#endif

/* The library cannot see how its caller was built, so these name the thread's stream for it. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define PCOMM_WITH_THREAD_STREAM_(call, type)                                                      \
  static inline pcomm_status call##_per_thread(type *object, pcomm_stream stream) {                \
    return call(object, stream ? stream : (pcomm_stream)2 /* cudaStreamPerThread */);              \
  }
PCOMM_WITH_THREAD_STREAM_(pcomm_start, pcomm_channel)
PCOMM_WITH_THREAD_STREAM_(pcomm_wait, pcomm_channel)
PCOMM_WITH_THREAD_STREAM_(pcomm_exchange, pcomm_channel)
PCOMM_WITH_THREAD_STREAM_(pcomm_fence, pcomm_channel)
static inline pcomm_status pcomm_allreduce_per_thread(pcomm_context *context, const void *send,
                                                      void *recv, size_t count, MPI_Datatype type,
                                                      MPI_Op op, pcomm_stream stream) {
  return pcomm_allreduce(context, send, recv, count, type, op, stream ? stream : (pcomm_stream)2);
}
#define pcomm_allreduce pcomm_allreduce_per_thread
#define pcomm_start pcomm_start_per_thread
#define pcomm_wait pcomm_wait_per_thread
#define pcomm_exchange pcomm_exchange_per_thread
#define pcomm_fence pcomm_fence_per_thread
#endif

#endif
