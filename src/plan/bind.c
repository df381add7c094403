/* Finds a plan its memory and its port channels.
 *
 * On one node a block does a port channel's work itself, through mapped memory: it keeps every
 * order that the queue would, and needs no proxy. */
#include <stdlib.h>

#include "base/trace.h"
#include "bootstrap/nodes.h"
#include "plan/host.h"
#include "plan/task.h"
#include "primitives/switch.h"

#define BYTES_PER_STAGING_CTA (128 << 10)

/* Where the memory that peers touch lies. Each is tried in turn, until all ranks can map it. */
typedef enum { IN_USER_MEMORY, IN_DEVICE_MEMORY, IN_HOST_MEMORY } placement;

typedef struct {
  plan_task *task;
  plan_binding binding;
  pcomm_port_channel **ports;
  bool has_peers; /* this rank touches another's memory, or another touches its */
  bool crosses;   /* some step of this rank's leaves the node */
} binder;

static plan_peer *self_of(const binder *bind) {
  return &bind->binding.peers[bind->task->rank];
}

/* Collective. Gives the size to the ranks that have no buffers to tell it by, and compares the
 * others'. `*local` is this rank's status. */
static pcomm_status share_size(plan_task *task, pcomm_status *local) {
  const pcomm_plan *plan = task->plan;
  plan_unrolled *unrolled = &task->unrolled;
  struct {
    uint64_t bytes[2], units, chunks;
  } size = {0};
  if (task->rank == plan->sized_rank) {
    memcpy(size.bytes, unrolled->layouts[task->rank].bytes, sizeof size.bytes);
    size.units = unrolled->units;
    size.chunks = unrolled->chunks;
  }
  PCOMM_TRY(pcomm_bootstrap_broadcast(task->context, (int)plan->sized_rank, &size, sizeof size));
  if (*local == PCOMM_OK && plan_lacks_size(task))
    *local = pcomm_unrolled_admit(plan, plan->sized_rank, size.bytes,
                                  pcomm_number_bytes(task->code.number), unrolled);
  if (*local == PCOMM_OK && (unrolled->units != size.units || unrolled->chunks != size.chunks))
    *local =
        PCOMM_FAIL(PCOMM_ERR_MATCH, "ranks %u and %u recorded plan \"%s\" with different sizes",
                   plan->sized_rank, task->rank, plan->name);
  return PCOMM_OK;
}

/* ---- Who needs what ---- */

/* Notes that the step's rank touches a region of rank `to`. */
static pcomm_status note(binder *bind, const plan_step *step, uint32_t to, unsigned region) {
  uint32_t from = step->op->origin.rank, me = bind->task->rank;
  if (from == to || (from != me && to != me)) return PCOMM_OK;
  plan_peer *peer = &bind->binding.peers[from == me ? to : from];
  uint8_t bit = (uint8_t)(1 << region);
  if (!peer->near && plan_step_kind(&bind->task->unrolled, step) != PLAN_PORT)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED,
                      "plan \"%s\": %s uses a memory or switch channel to rank %u, which is on "
                      "another node; only port channels reach there",
                      bind->task->plan->name, pcomm_plan_describe_op(step->op).text, to);
  bind->has_peers = true;
  bind->crosses |= !peer->near;
  /* On a node, any access may come to need a handshake. */
  uint8_t bits = peer->near ? bit | 1 << PLAN_FLAGS : bit & (uint8_t) ~(1 << PLAN_FLAGS);
  *(from == me ? &peer->uses : &peer->offers) |= bits;
  *(from == me ? &peer->offers : &peer->uses) |= bits & 1 << PLAN_FLAGS;
  if (to == me) bind->binding.shared |= bit;
  if (to == me && !peer->near) bind->binding.on_ports |= bits;
  return PCOMM_OK;
}

static pcomm_status survey(binder *bind) {
  plan_task *task = bind->task;
  plan_binding *binding = &bind->binding;
  const plan_unrolled *unrolled = &task->unrolled;
  const pcomm_plan *plan = task->plan;
  PCOMM_TRY(PCOMM_ALLOC(binding->peers, plan->ranks.count));
  PCOMM_TRY(PCOMM_ALLOC(binding->carries, plan->counters.count));
  for (int rank = 0; rank < task->context->size; rank++)
    binding->peers[rank].near = pcomm_is_near(task->context, rank);
  for (size_t i = 0; i < unrolled->steps.count; i++) {
    const plan_step *step = &unrolled->steps.at[i];
    const plan_op *op = step->op;
    for (uint32_t k = 0; k < step->sources + step->targets; k++) {
      const plan_location *location = &unrolled->locations.at[step->first + k];
      PCOMM_TRY(note(bind, step, location->rank, location->buffer));
    }
    if (op->action != PLAN_POST && op->action != PLAN_PUT) continue;
    uint32_t to = plan->counters.at[op->counter].to;
    PCOMM_TRY(note(bind, step, to, PLAN_FLAGS));
    if (op->action != PLAN_PUT) continue;
    binding->carries[op->counter] = true;
    if (op->origin.rank == task->rank && !binding->peers[to].near)
      binding->on_ports |= (uint8_t)(1 << unrolled->locations.at[step->first].buffer);
  }
  return PCOMM_OK;
}

/* Every rank numbers the flags of all, and so knows where its own posts go. */
static pcomm_status number_flags(binder *bind) {
  plan_binding *binding = &bind->binding;
  const plan_unrolled *unrolled = &bind->task->unrolled;
  const pcomm_plan *plan = unrolled->plan;
  uint32_t me = bind->task->rank;
  PCOMM_TRY(PCOMM_ALLOC(binding->flag, unrolled->steps.count));
  PCOMM_TRY(PCOMM_ALLOC(binding->order_flag, unrolled->steps.count));
  PCOMM_TRY(PCOMM_ALLOC(binding->port, plan->counters.count));
  binding->private_flags = PLAN_OWN_BARRIERS;
  for (size_t rank = 0; rank < plan->ranks.count; rank++)
    binding->peers[rank].flags = 2 * (uint32_t)plan->ranks.count;
  for (size_t i = 0; i < unrolled->steps.count; i++) {
    const plan_step *step = &unrolled->steps.at[i];
    bool mine = step->op->origin.rank == me;
    if (mine && step->after != PLAN_NONE)
      binding->order_flag[step->after] = binding->private_flags++;
    if (step->op->action != PLAN_POST) continue;
    const plan_counter *counter = &plan->counters.at[step->op->counter];
    if (counter->from != counter->to)
      binding->flag[i] = binding->peers[counter->to].flags++;
    else if (mine)
      binding->flag[i] = binding->private_flags++;
  }
  for (size_t i = 0; i < plan->counters.count; i++) {
    const plan_counter *counter = &plan->counters.at[i];
    if (counter->kind == PLAN_PORT && counter->from == me && !binding->peers[counter->to].near)
      binding->port[i] = ++binding->ports;
  }
  return PCOMM_ALLOC(bind->ports, binding->ports);
}

/* Numbers the signals that come in from other nodes, from 1 in each launch. */
static pcomm_status number_signals(binder *bind) {
  plan_binding *binding = &bind->binding;
  const plan_unrolled *unrolled = &bind->task->unrolled;
  const plan_counter *counters = unrolled->plan->counters.at;
  size_t count = unrolled->plan->counters.count;
  PCOMM_TRY(PCOMM_ALLOC(binding->signals, count));
  for (size_t i = 0; i < count && unrolled->additions & PLAN_ADD_OPENING; i++)
    binding->signals[i] = binding->carries[counters[i].reverse];
  for (size_t i = 0; i < unrolled->steps.count; i++) {
    const plan_step *step = &unrolled->steps.at[unrolled->order[i]];
    if (step->op->action != PLAN_POST && !plan_puts_packets(unrolled, step)) continue;
    if (binding->port[counters[step->op->counter].reverse])
      binding->flag[unrolled->order[i]] = ++binding->signals[step->op->counter];
  }
  for (size_t i = 0; i < count && unrolled->additions & PLAN_ADD_CLOSING; i++)
    binding->signals[i] += binding->carries[i];
  return PCOMM_OK;
}

/* The check at init assumed that a flush waits for delivery. Between nodes it does not. */
static pcomm_status check_again(plan_task *task) {
  PCOMM_TRY(pcomm_unrolled_check(&task->unrolled, true));
  if (pcomm_unrolled_verdict(&task->unrolled) == PCOMM_OK) return PCOMM_OK;
  return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED,
                    "between nodes a flush waits only until its puts have read their sources, "
                    "which is too little for %s",
                    pcomm_error_text());
}

static uint64_t region_bytes(const binder *bind, uint32_t rank, unsigned region) {
  const plan_unrolled *unrolled = &bind->task->unrolled;
  const plan_layout *layout = &unrolled->layouts[rank];
  if (region == PLAN_FLAGS) return bind->binding.peers[rank].flags * (uint64_t)PLAN_FLAG_BYTES;
  if (region == PLAN_PRIVATE)
    return PLAN_LAUNCH_BYTES + bind->binding.private_flags * (uint64_t)PLAN_FLAG_BYTES;
  return layout->backing[region] == region
             ? plan_half(unrolled, rank, region) + layout->bytes[region]
             : 0;
}

/* ---- Multicast ---- */

/* Whether a buffer has switch channels, all of them over every rank. */
static bool suits_multicast(const plan_unrolled *unrolled, unsigned backing) {
  const pcomm_plan *plan = unrolled->plan;
  bool found = false;
  for (size_t i = 0; i < plan->groups.count; i++) {
    const plan_group *group = &plan->groups.at[i];
    if (unrolled->layouts->backing[group->buffer] != backing) continue;
    if (group->count != plan->ranks.count) return false;
    for (size_t rank = 0; rank < plan->ranks.count; rank++)
      if (unrolled->layouts[rank].backing[group->buffer] != backing ||
          unrolled->layouts[rank].shift[group->buffer])
        return false;
    found = true;
  }
  return found;
}

/* Collective. Moves those buffers into switch channels. */
static pcomm_status open_switches(binder *bind) {
  plan_task *task = bind->task;
  int ranks[PLAN_MAX_RANKS], count = task->context->size;
  for (unsigned backing = 0; backing < PLAN_BUFFERS; backing++) {
    if (!suits_multicast(&task->unrolled, backing)) continue;
    uint64_t bytes = 0;
    for (int rank = 0; rank < count; rank++) {
      ranks[rank] = rank;
      bytes = pcomm_max(bytes, region_bytes(bind, (uint32_t)rank, backing));
    }
    pcomm_switch_channel_handle handle;
    PCOMM_TRY(pcomm_switch_channel_create(task->context, ranks, count, bytes, PCOMM_SPACE_DEVICE,
                                          &task->switches[backing]));
    PCOMM_TRY(pcomm_switch_channel_get_handle(task->switches[backing], &handle));
    bind->binding.multicast[backing] = handle.multicast;
    for (int rank = 0; rank < count; rank++)
      bind->binding.peers[rank].base[backing] = pcomm_switch_buffers(task->switches[backing])[rank];
  }
  return PCOMM_OK;
}

/* ---- The bundle ---- */

static bool in_switch(const binder *bind, unsigned region) {
  return region < PLAN_BUFFERS && bind->task->switches[region];
}

static pcomm_status make_region(binder *bind, unsigned region, placement where) {
  plan_task *task = bind->task;
  plan_binding *binding = &bind->binding;
  plan_peer *self = self_of(bind);
  uint64_t bytes = region_bytes(bind, task->rank, region);
  bool shared = region == PLAN_FLAGS || binding->shared >> region & 1;
  /* Every transport carries host memory, and kernels can use it too. */
  bool on_host = binding->on_ports >> region & 1 || (shared && where == IN_HOST_MEMORY);
  if (!bytes) return PCOMM_OK;
  if (region < PLAN_SCRATCH) {
    char *data = task->user[region].data;
    bool usable = !(task->separate >> region & 1) && (uintptr_t)data % 8 == 0 && !on_host &&
                  !in_switch(bind, region) && (!shared || where == IN_USER_MEMORY);
    if (usable) {
      self->base[region] = data;
      return shared ? pcomm_memory_register(task->bundle, data, bytes, &self->memory[region])
                    : PCOMM_OK;
    }
    binding->staged |= (uint8_t)(1 << region);
  }
  if (in_switch(bind, region)) return PCOMM_OK;
  void *data = NULL;
  pcomm_status status =
      pcomm_memory_alloc(task->bundle, bytes, on_host ? PCOMM_SPACE_HOST : plan_task_space(task),
                         &data, &self->memory[region]);
  self->base[region] = data;
  return status;
}

static pcomm_status fill_bundle(binder *bind, placement where) {
  plan_task *task = bind->task;
  const pcomm_plan *plan = task->plan;
  PCOMM_TRY(pcomm_bundle_create(task->context, &task->bundle));
  bind->binding.staged = 0;
  memset(self_of(bind)->memory, 0, sizeof self_of(bind)->memory);
  for (unsigned region = 0; region < PLAN_REGIONS; region++)
    PCOMM_TRY(make_region(bind, region, where));
  for (int rank = 0; rank < task->context->size; rank++) {
    plan_peer *peer = &bind->binding.peers[rank];
    for (unsigned region = 0; region < PLAN_REGIONS; region++) {
      bool uses = peer->uses >> region & 1, offers = peer->offers >> region & 1;
      if ((uses || offers) && !in_switch(bind, region))
        PCOMM_TRY(pcomm_memory_exchange(task->bundle, offers ? self_of(bind)->memory[region] : NULL,
                                        rank, (int)region, uses ? &peer->memory[region] : NULL));
    }
  }
  for (size_t i = 0; i < plan->counters.count; i++)
    if (bind->binding.port[i])
      PCOMM_TRY(pcomm_port_channel_create(
          task->bundle, plan_task_space(task), (int)plan->counters.at[i].to,
          (int)plan->counters.at[i].number, NULL, NULL, &bind->ports[bind->binding.port[i] - 1]));
  return PCOMM_OK;
}

static pcomm_status find_peers(binder *bind) {
  const plan_task *task = bind->task;
  for (int rank = 0; rank < task->context->size; rank++) {
    plan_peer *peer = &bind->binding.peers[rank];
    for (unsigned region = 0; region < PLAN_REGIONS && peer->near; region++) {
      pcomm_memory_handle memory;
      if (!(peer->uses >> region & 1) || in_switch(bind, region)) continue;
      PCOMM_TRY(pcomm_memory_get_handle(peer->memory[region], &memory));
      if (!memory.data || !(memory.sides & plan_task_space(task)))
        return PCOMM_FAIL(
            PCOMM_ERR_UNSUPPORTED,
            "plan \"%s\" needs shared memory with rank %d, which cannot be mapped; is "
            "/dev/shm full?",
            task->plan->name, rank);
      peer->base[region] = memory.data;
    }
  }
  return PCOMM_OK;
}

/* Collective. */
static pcomm_status connect(binder *bind, placement where) {
  plan_task *task = bind->task;
  for (;; where++) {
    PCOMM_TRY(pcomm_agree(task->context, fill_bundle(bind, where)));
    PCOMM_TRY(pcomm_bundle_commit(task->bundle));
    pcomm_status status = pcomm_agree(task->context, find_peers(bind));
    if (status != PCOMM_ERR_UNSUPPORTED || where == IN_HOST_MEMORY) return status;
    PCOMM_TRY(pcomm_bundle_free(&task->bundle));
  }
}

/* ---- The code ---- */

static pcomm_status make_handles(binder *bind) {
  plan_task *task = bind->task;
  const size_t pairs = (size_t)PLAN_BUFFERS * PLAN_BUFFERS, count = bind->binding.ports * pairs;
  PCOMM_TRY(PCOMM_ALLOC(task->handles, count));
  for (size_t i = 0; i < count; i++) {
    pcomm_port_channel_handle *handle = &task->handles[i];
    PCOMM_TRY(pcomm_port_channel_get_handle(bind->ports[i / pairs], handle));
    const plan_peer *peer = &bind->binding.peers[handle->signals.peer];
    const pcomm_memory *local = self_of(bind)->memory[i % pairs / PLAN_BUFFERS];
    const pcomm_memory *remote = peer->memory[i % PLAN_BUFFERS];
    if (!local || !remote) continue;
    PCOMM_TRY(pcomm_memory_get_handle(local, &handle->local));
    PCOMM_TRY(pcomm_memory_get_handle(remote, &handle->remote));
  }
  bind->binding.handles = task->handles;
  if (!task->gpu || !count) return PCOMM_OK;
  return pcomm_arena_upload(&task->arena, task->handles, count * sizeof *task->handles,
                            &bind->binding.handles);
}

/* A CTA takes a multiprocessor, and all must be resident at once. Half of a rank's share is left
 * for the kernels of other channels. */
static uint32_t count_ctas(const binder *bind, const pcomm_channel_info *info) {
  const plan_task *task = bind->task;
  if (!task->gpu) return 1;
  uint64_t wanted = task->plan->ranks.at[task->rank].count,
           setting = task->context->settings.blocks;
  uint64_t share = pcomm_gpu_share(task->gpu, info->sharers, 1);
  for (unsigned backing = 0; backing < PLAN_SCRATCH; backing++)
    if (bind->binding.staged >> backing & 1)
      wanted = pcomm_max(wanted, region_bytes(bind, task->rank, backing) / BYTES_PER_STAGING_CTA);
  uint64_t most = pcomm_min(setting ? pcomm_min(setting, share) : share / 2, PLAN_MAX_CTAS);
  return (uint32_t)pcomm_max(pcomm_min(wanted, most), 1);
}

static pcomm_status make_code(binder *bind, const pcomm_channel_info *info) {
  plan_task *task = bind->task;
  plan_code *code = &task->code;
  code->launches = (uint64_t *)(void *)self_of(bind)->base[PLAN_PRIVATE];
  code->watch = task->gpu ? task->gpu->watch : &task->context->monitor.watch;
  code->object = info->number;
  if (task->context->trace)
    code->log = (task->gpu ? task->gpu->trace : task->context->trace->host)->log;
  code->ctas = count_ctas(bind, info);
  code->threads = (uint32_t)pcomm_round_up(task->plan->threads, 32);
  PCOMM_TRY(make_handles(bind));
  PCOMM_TRY(pcomm_plan_emit(task, &bind->binding));
  code->words = task->words.at;
  if (!task->gpu) return PCOMM_OK;
  PCOMM_TRY(pcomm_arena_upload(&task->arena, task->words.at, task->words.count * sizeof(plan_word),
                               &code->words));
  return pcomm_arena_flush(&task->arena);
}

/* Says for pcomm_channel_print what was chosen. */
static void describe(const binder *bind) {
  plan_task *task = bind->task;
  char where[48] = "on the host";
  if (task->gpu)
    (void)snprintf(where, sizeof where, "in %u block%s", task->code.ctas,
                   task->code.ctas > 1 ? "s" : "");
  (void)snprintf(task->name, sizeof task->name, "plan \"%s\", %s, %s%s%s", task->plan->name, where,
                 bind->binding.staged ? "staged" : "in the program's buffers",
                 task->unrolled.additions ? ", with " : "",
                 pcomm_plan_describe_additions(task->unrolled.additions).text);
}

static pcomm_status build(binder *bind, const pcomm_channel_info *info, pcomm_status status) {
  plan_task *task = bind->task;
  pcomm_context *context = task->context;
  if (task->plan->sized_at_commit) PCOMM_TRY(share_size(task, &status));
  if (status == PCOMM_OK) status = survey(bind);
  bool surveyed = status == PCOMM_OK;
  enum { CROSSES, ON_HOST, SHARES_FROM_HOST, ON_DEVICE };
  pcomm_totals any = {
      .max = {bind->crosses, !task->gpu, !task->gpu && bind->has_peers, !!task->gpu}};
  PCOMM_TRY(pcomm_agree_on(context, status, &any));
  if (surveyed && any.max[CROSSES]) status = check_again(task);
  if (status == PCOMM_OK) status = number_flags(bind);
  if (status == PCOMM_OK) status = number_signals(bind);
  PCOMM_TRY(pcomm_agree(context, status));
  PCOMM_TRY(status);
  if (!any.max[ON_DEVICE]) task->run = pcomm_plan_run_bytes(&task->unrolled);
  if (context->settings.multicast && context->nodes->leaders.count == 1 && !any.max[ON_HOST])
    PCOMM_TRY(open_switches(bind));
  PCOMM_TRY(connect(bind, any.max[SHARES_FROM_HOST] ? IN_HOST_MEMORY : IN_USER_MEMORY));
  PCOMM_TRY(pcomm_agree(context, make_code(bind, info)));
  describe(bind);
  return PCOMM_OK;
}

pcomm_status pcomm_plan_bind(plan_task *task, const pcomm_channel_info *info, pcomm_status status) {
  binder bind = {.task = task};
  status = build(&bind, info, status);
  pcomm_bootstrap_begin(task->context, PCOMM_AWAIT_COMMIT, info->commit);
  free(bind.binding.peers);
  free(bind.binding.flag);
  free(bind.binding.order_flag);
  free(bind.binding.port);
  free(bind.binding.carries);
  free(bind.binding.signals);
  free(bind.ports);
  return status;
}

/* A free that fails has failed the context, which the channel then reports. */
void pcomm_plan_unbind(plan_task *task) {
  (void)pcomm_bundle_free(&task->bundle);
  for (int i = 0; i < PLAN_BUFFERS; i++)
    (void)pcomm_switch_channel_free(&task->switches[i]);
  pcomm_arena_free(&task->arena);
  free(task->handles);
  free(task->words.at);
  task->handles = NULL;
  task->words = (plan_words){0};
}
