/* What patterns use to record. A pattern takes a mark, records, and settles: if anything failed,
 * the channel is as it was at the mark. */
#ifndef PCOMM_CHANNEL_RECORD_H
#define PCOMM_CHANNEL_RECORD_H

#include "channel/movable.h"
#include "route/route.h"

typedef struct {
  size_t messages, claims, scratch, tasks, schedule;
  pcomm_whereabouts memory;
} pcomm_mark;

/* Fails unless the channel can still record. */
pcomm_status pcomm_record_begin(pcomm_channel *channel, const char *call, pcomm_mark *mark);
/* Returns `status`. */
pcomm_status pcomm_record_end(pcomm_channel *channel, pcomm_mark mark, pcomm_status status);

/* Forgets all that was recorded after the mark. */
void pcomm_record_discard(pcomm_channel *channel, pcomm_mark mark);

pcomm_context *pcomm_channel_context(const pcomm_channel *channel);

/* Resolves a buffer's space to HOST or DEVICE (an empty one stays as it is), and checks that it
 * lies on the channel's device. It also finds its movable. Recording does this itself. */
pcomm_status pcomm_record_locate(pcomm_channel *channel, pcomm_buffer *buffer);

/* Records a message, of which the "Recorded" fields but `side` are set. It takes over the layout,
 * even if it fails. Within a step, accumulates apply in the order recorded, and only after every
 * send has been read. Messages tagged PCOMM_TAG_COLLECTIVE are exempt from commit's overlap check:
 * their pattern claims the program's buffers instead. */
pcomm_status pcomm_record_message(pcomm_channel *channel, pcomm_message *message);

/* Records a view. `op` is an accumulate's, and otherwise MPI_OP_NULL. Of `message`, set `is_send`,
 * `peer`, `tag` and, if wanted, `exact`; and `buffer.movable` if the view is part of a larger one.
 */
pcomm_status pcomm_record_view(pcomm_channel *channel, const pcomm_view *view, MPI_Op op,
                               pcomm_message *message);

/* A `group` that none of the messages so far has. */
uint32_t pcomm_record_new_group(const pcomm_channel *channel);

/* Enters a buffer into commit's overlap check. It takes over the layout, even if it fails.
 * `what` is static text, such as "the result of an allreduce". */
pcomm_status pcomm_record_claim(pcomm_channel *channel, pcomm_buffer *buffer, pcomm_use use,
                                const char *what);

/* Sets aside zeroed memory that lives as long as the channel. Commit allocates it, and adds its
 * address to the base of each message whose `scratch` is `*number`. */
pcomm_status pcomm_record_scratch(pcomm_channel *channel, pcomm_space space, uint64_t bytes,
                                  uint32_t *number);

/* Every pattern may put messages into the shared steps; later ones must be scheduled. */
/* The first number above all that have been scheduled, if each number in use has been. */
uint32_t pcomm_record_next_step(const pcomm_channel *channel);
pcomm_status pcomm_record_schedule(pcomm_channel *channel, uint32_t step);

/* A collective with a protocol of its own, such as a plan. It runs as a step after the channel's
 * messages: so in the wait, unless the channel holds nothing else. */
typedef struct pcomm_task pcomm_task;
struct pcomm_task {
  pcomm_side side; /* of its buffers: a DEVICE task's mover only enqueues; a HOST task's blocks */
  uint64_t signature; /* commit fails with PCOMM_ERR_MATCH unless all ranks' are equal */
  const char *name;   /* for messages and pcomm_channel_print */
  /* Collective; it must fail on every rank or none. The mover belongs to the task, and its
   * `destroy` is not called. */
  pcomm_status (*bind)(pcomm_task *task, const pcomm_channel_info *info, pcomm_mover **mover);
  /* The first undoes `bind`, and is collective if that has run. The second frees the task. */
  void (*disconnect)(pcomm_task *task);
  void (*release)(pcomm_task *task);
};

/* It takes over the task, even if it fails. */
pcomm_status pcomm_record_task(pcomm_channel *channel, pcomm_task *task);

#endif
