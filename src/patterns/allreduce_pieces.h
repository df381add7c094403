/* Reduces any buffers through recorded channels, which are rebound for each piece of a call. All
 * ranks make the same calls, so they keep the same channels. Zero is an empty table. */
#ifndef PCOMM_PATTERNS_ALLREDUCE_PIECES_H
#define PCOMM_PATTERNS_ALLREDUCE_PIECES_H

#include "channel/channel.h"
#include "gpu/dots_mover.h"
#include "shm/reduce.h"

typedef struct {
  uint64_t key;
  pcomm_channel *channel;
  pcomm_dots_mover *dots; /* if not NULL, it runs the channel's rounds */
  bool lends;             /* another process, or MPI, may copy straight from or to the buffers */
} pcomm_piece_channel;

typedef struct {
  PCOMM_ARRAY(pcomm_piece_channel) all;
  size_t exact;         /* those whose size is not a power of two */
  uint64_t exact_bytes; /* and their sizes together */
  size_t freed;
  char *copy; /* of a piece in host memory that no other process can reach; NULL until needed */
} pcomm_pieces;

/* In these, `gpu` is NULL for host memory. */

/* PCOMM_OK if there are channels for the job, and they can be captured. */
pcomm_status pcomm_pieces_capturable(const pcomm_pieces *pieces, const pcomm_reduce_job *job);
/* Commits the channels that the job lacks. `local` is this rank's status so far: the peers hear of
 * a failure if there is a commit. */
pcomm_status pcomm_pieces_prepare(pcomm_pieces *pieces, pcomm_context *context,
                                  const pcomm_reduce_job *job, bool on_device, pcomm_gpu *gpu,
                                  pcomm_status local);
/* The caller keeps the launches in order, and has entered the device. */
pcomm_status pcomm_pieces_run(pcomm_pieces *pieces, const pcomm_reduce_job *job, bool on_device,
                              pcomm_stream stream, uint64_t capture);
/* One collective. As pcomm_channel_free, it may fail and leave channels for a later call. */
pcomm_status pcomm_pieces_free(pcomm_pieces *pieces);

/* ---- allreduce.c ---- */

/* Checks that an allreduce can do `op` on the element. */
pcomm_status pcomm_allreduce_op(MPI_Op op, pcomm_element element, pcomm_op *out);
/* Records an allreduce of two located buffers; `send` is `recv` in place. If `uniform`, every
 * rank's are in this kind of memory. */
pcomm_status pcomm_allreduce_record(pcomm_channel *channel, const pcomm_buffer *send,
                                    const pcomm_buffer *recv, pcomm_op op, bool uniform);

#endif
