/* A plan in a channel. init.c records it, bind.c finds its memory, emit.c makes this rank's code,
 * and task.c runs that. */
#ifndef PCOMM_PLAN_TASK_H
#define PCOMM_PLAN_TASK_H

#include "channel/record.h"
#include "plan/code.h"
#include "plan/unrolled.h"

/* Besides its buffers, a rank has flags that peers set, and words that only it touches. */
enum { PLAN_FLAGS = PLAN_BUFFERS, PLAN_PRIVATE, PLAN_REGIONS };

/* Flags lie this far apart. A rank's private words begin with its CTAs' launch counts and its own
 * barriers, and its flags with two for each rank's handshakes. */
#define PLAN_FLAG_BYTES 32
#define PLAN_OWN_BARRIERS 4
#define PLAN_LAUNCH_BYTES (PLAN_MAX_CTAS * sizeof(uint64_t))

typedef struct {
  char *data; /* NULL unless the plan uses it */
  uint64_t bytes;
} plan_user_buffer;

/* What this rank has to do with another. */
typedef struct {
  bool near;
  uint8_t uses, offers; /* a bit for each of its regions that this rank touches; and the reverse */
  pcomm_memory *memory[PLAN_REGIONS];
  char *base[PLAN_REGIONS];
  uint32_t flags; /* of its flags, how many are taken */
} plan_peer;

/* Where everything is. It is needed only during commit. */
typedef struct {
  plan_peer *peers; /* this rank among them */
  uint32_t *flag;   /* by step: its flag, in the waiting rank; between nodes, its signal's number */
  uint32_t *order_flag;   /* by step: a private flag for the step that comes `after` it, or 0 */
  uint32_t private_flags; /* how many private flags are taken */
  uint32_t *port;         /* by counter: for this rank's ends between nodes, their number from 1 */
  bool *carries;          /* by counter: whether it has puts */
  uint32_t *signals;      /* by counter: between nodes, how many it carries in a launch */
  uint32_t ports;
  uint8_t shared, on_ports; /* bits for this rank's regions: peers touch them; ports carry them */
  uint8_t staged;           /* the plan works in a copy of them */
  char *multicast[PLAN_BUFFERS];
  /* For each port, a handle for each pair of a local and a remote buffer; on the task's side. */
  const pcomm_port_channel_handle *handles;
} plan_binding;

typedef PCOMM_ARRAY(plan_word) plan_words;

typedef struct {
  pcomm_task task;
  pcomm_mover mover;
  char name[384];
  pcomm_context *context;
  uint32_t rank;
  /* Until it is bound. */
  pcomm_plan *plan;
  plan_unrolled unrolled;
  plan_user_buffer user[2];
  /* Each has a bit for each backing buffer. */
  uint8_t separate; /* the caller's input and output do not overlap as the plan's do */
  uint8_t written;  /* the plan writes it */
  /* Once it is bound. */
  pcomm_gpu *gpu;
  pcomm_bundle *bundle;
  pcomm_switch_channel *switches[PLAN_BUFFERS];
  pcomm_port_channel_handle *handles;
  plan_words words;
  pcomm_arena arena; /* their copies on the device */
  plan_code code;
  uint64_t run; /* the bytes in a run of packets, or 0: see host.h */
  /* The open round: on the host its next instruction; on the device, whether test launched it. */
  const plan_word *next;
  uint32_t traced_step; /* its number, if traced */
  bool launched;
  pcomm_stream stream;
  pcomm_event event;
} plan_task;

static inline pcomm_space plan_task_space(const plan_task *task) {
  return task->task.side == PCOMM_SIDE_DEVICE ? PCOMM_SPACE_DEVICE : PCOMM_SPACE_HOST;
}

/* Whether this rank learns the size only at commit. */
static inline bool plan_lacks_size(const plan_task *task) {
  return task->plan->sized_at_commit && !plan_has_buffers(task->plan, task->rank);
}

/* From the beginning of a rank's scratch to its second half, or 0. */
static inline uint64_t plan_half(const plan_unrolled *unrolled, uint32_t rank, uint32_t buffer) {
  if (buffer != PLAN_SCRATCH || !unrolled->plan->halves) return 0;
  return pcomm_round_up(unrolled->layouts[rank].bytes[PLAN_SCRATCH], 256);
}

/* Whether a step is a put of packets. Between nodes a signal follows it, and their readers wait for
 * that first: neither MPI nor verbs promises to store a packet whole. */
static inline bool plan_puts_packets(const plan_unrolled *unrolled, const plan_step *step) {
  return step->op->action == PLAN_PUT && unrolled->locations.at[step->first].packets;
}

/* ---- datatype.c ---- */

/* The pcomm_number that a datatype stands for. */
pcomm_status pcomm_plan_number_of(MPI_Datatype type, uint32_t *number);

/* ---- buffers.c ---- */

/* Checks the caller's input and output, sets the task's side, and claims them in the channel. */
pcomm_status pcomm_plan_record_buffers(pcomm_channel *channel, plan_task *task, void *const data[2],
                                       const size_t counts[2]);

/* ---- task.c ---- */

/* An empty task that holds the plan. Its `release` frees it. */
pcomm_status pcomm_plan_task_create(pcomm_context *context, const pcomm_plan *plan,
                                    plan_task **task);

/* ---- bind.c. Both are collective. ---- */

/* Builds the task's memory, channels and `words`, with the device entered. It agrees on `status`.
 */
pcomm_status pcomm_plan_bind(plan_task *task, const pcomm_channel_info *info, pcomm_status status);
void pcomm_plan_unbind(plan_task *task);

/* ---- emit.c ---- */

/* Fills in the task's `words`, and where each of its code's CTAs begins. */
pcomm_status pcomm_plan_emit(plan_task *task, const plan_binding *binding);

#endif
