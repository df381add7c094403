#include "gpu/mover.h"

#include <stdlib.h>

#include "base/pause.h"
#include "bootstrap/nodes.h"
#include "cuda/watchdog.h"
#include "gpu/kernels.h"
#include "gpu/sizing.h"
#include "gpu/table.h"
#include "gpu/trace.h"

#define PROBE_NS 100000

/* What kernels tell the host. */
typedef struct {
  _Alignas(128) pcomm_gate_progress progress;
  _Alignas(128) pcomm_probe_answer answer;
} pinned_words;

typedef struct {
  pcomm_mover mover;
  pcomm_gpu *gpu;
  pcomm_program program;
  const pcomm_shifts *shifts; /* the channel's */
  const bool *aliased;        /* the channel's, if that can make it `separate`; else NULL */
  pcomm_sizing sizing;
  bool early;
  pinned_words *pinned;
  pcomm_gates gates;
  bool host_waits;  /* at the gates, in place of the stream */
  uint64_t round;   /* the last that the host has started; then there are no others */
  uint64_t probes;  /* launched so far */
  uint64_t expired; /* the probes up to this one belong to earlier rounds */
  pcomm_cause late; /* what the last of this round's probes has missed */
} gpu_mover;

pcomm_status pcomm_gpu_prepare(pcomm_gpu *gpu) {
  if (gpu->prepared) return PCOMM_OK;
  PCOMM_TRY(PCOMM_ON_GPU(gpu, pcomm_kernels_load(&gpu->kernels)));
  PCOMM_TRY(pcomm_gpu_trace_open(gpu));
  gpu->prepared = true;
  return PCOMM_OK;
}

/* CUDA may hold up a kernel behind one that is waiting for it, which no library can prevent. */
static const char *stall_advice(const pcomm_channel_info *info) {
  static const char *const advice[2][2] = {
      {NULL, "; if threads or a CUDA-aware MPI call CUDA while a wait is enqueued, set "
             "PCOMM_GPU_WAIT=host"},
      {"; if another rank's kernel needs all of this GPU, set PCOMM_GPU_WAIT=stream",
       "; if another rank's kernel needs all of this GPU, set PCOMM_GPU_WAIT=stream; if threads or "
       "a CUDA-aware MPI "
       "call CUDA while a wait is enqueued, PCOMM_GPU_WAIT=host"}};
  return advice[info->sharers > 1 && !info->gated][info->context->thread_level > MPI_THREAD_SINGLE];
}

void pcomm_gpu_choose_wait(pcomm_channel_info *info) {
  pcomm_gpu *gpu = info->gpu;
  const uint64_t wish = info->context->settings.gpu_wait;
  info->sharers = pcomm_local(info->context, info->context->rank)->sharers;
  /* Without MPS, a kernel that spins uses up a time slice that a peer could have had. */
  const bool time_sliced = info->sharers > 1 && !gpu->device.mps;
  const bool in_stream =
      wish == PCOMM_GPU_WAIT_STREAM || (wish == PCOMM_GPU_WAIT_AUTO && time_sliced);
  info->gated = wish == PCOMM_GPU_WAIT_HOST || (in_stream && gpu->device.stream_memory);
  if (info->sharers > 1) gpu->contended = true;
  if (wish != PCOMM_GPU_WAIT_HOST) gpu->listener.advice = stall_advice(info);
}

static pcomm_status launch(gpu_mover *self, pcomm_phases phases, uint32_t blocks,
                           pcomm_stream stream) {
  /* Fewer blocks take longer, so they give way early only if something may need their room. */
  if (self->gpu->contended) self->program.first_patience = self->sizing.short_patience;
  return pcomm_launch_round(&self->gpu->kernels, &self->program, self->shifts, phases, blocks,
                            self->early, stream);
}

static PCOMM_HOT pcomm_status start(pcomm_mover *mover, pcomm_stream stream) {
  gpu_mover *self = (gpu_mover *)mover;
  self->expired = self->probes;
  self->round++;
  return launch(self, PCOMM_PHASE_START, self->sizing.start_blocks, stream);
}

static pcomm_status await_gates(const gpu_mover *self) {
  pcomm_context *context = self->gpu->context;
  for (size_t i = 0; i < self->gates.count; i++) {
    pcomm_waiter waiter = pcomm_host_waiter(context, PCOMM_AWAIT_MESSAGE, 0, 0);
    waiter.cause = self->gates.cause[i];
    waiter.cause.round = self->round;
    if (!pcomm_counter_await(&self->gates.gate[i]->round, self->round, &waiter))
      return pcomm_gave_up(context);
  }
  return PCOMM_OK;
}

static PCOMM_HOT pcomm_status wait(pcomm_mover *mover, pcomm_stream stream) {
  gpu_mover *self = (gpu_mover *)mover;
  const pcomm_gates *gates = &self->gates;
  if (!self->sizing.wait_blocks) return PCOMM_OK;
  if (gates->count)
    PCOMM_TRY(self->host_waits ? await_gates(self)
              : self->program.tracer
                  ? pcomm_gpu_trace_gates(&self->program, gates, stream)
                  : pcomm_cuda_gate(&gates->progress->waiting, gates->gate, gates->count, stream));
  return launch(self, PCOMM_PHASE_WAIT, self->sizing.wait_blocks, stream);
}

static PCOMM_HOT pcomm_status exchange(pcomm_mover *mover, pcomm_stream stream) {
  gpu_mover *self = (gpu_mover *)mover;
  uint32_t blocks = self->sizing.most_blocks;
  if (self->aliased) self->program.separate = *self->aliased;
  if (!self->gates.count && !self->sizing.large && (blocks == 1 || !self->program.separate))
    return launch(self, PCOMM_PHASE_BOTH, blocks, stream);
  PCOMM_TRY(start(mover, stream));
  return wait(mover, stream);
}

/* Whether the last probe has answered. If it is of this round, it sets `late`. */
static bool hear_probe(gpu_mover *self) {
  const pcomm_probe_answer *answer = &self->pinned->answer;
  if (pcomm_load_acquire(&answer->number) != self->probes) return false;
  if (self->probes > self->expired) self->late = answer->late;
  return true;
}

/* The round's start has run. A probe answers in microseconds, unless the GPU is full. */
static pcomm_status test(pcomm_mover *mover, pcomm_stream stream, pcomm_cause *late) {
  gpu_mover *self = (gpu_mover *)mover;
  if (!self->program.inbox_count) return PCOMM_OK;
  if (self->probes == self->expired) self->late = PCOMM_LATE_UNKNOWN;
  if (hear_probe(self) && self->late.what) {
    PCOMM_TRY(pcomm_launch_probe(&self->program, &self->pinned->answer, self->probes + 1, stream));
    self->probes++;
    for (uint64_t until = pcomm_now() + PROBE_NS; !hear_probe(self) && pcomm_now() < until;)
      continue;
  }
  if (self->late.what) *late = self->late;
  return PCOMM_OK;
}

static void destroy(pcomm_mover *mover) {
  gpu_mover *self = (gpu_mover *)mover;
  pcomm_watchdog_remove(self->gpu->context, &self->gates);
  free(self->gates.gate);
  free(self->gates.cause);
  free(self);
}

static pcomm_status find_gates(gpu_mover *self, const pcomm_channel_info *info,
                               const pcomm_links *links) {
  pcomm_gates *gates = &self->gates;
  if (!info->gated) return PCOMM_OK;
  PCOMM_TRY(PCOMM_ALLOC(gates->gate, links->count));
  PCOMM_TRY(PCOMM_ALLOC(gates->cause, links->count));
  for (size_t l = 0; l < links->count; l++) {
    if (!links->at[l]->wire.gate) continue;
    gates->gate[gates->count] = links->at[l]->wire.gate;
    gates->cause[gates->count++] = pcomm_link_waiter(info, links->at[l], 0).cause;
  }
  self->host_waits = info->context->settings.gpu_wait == PCOMM_GPU_WAIT_HOST;
  if (!gates->count || self->host_waits) return PCOMM_OK;
  gates->progress = &self->pinned->progress;
  gates->progress->round = info->context->last_round;
  pcomm_watchdog_add(info->context, gates);
  return PCOMM_OK;
}

/* Commit lets an accumulate overlap a send, and a collective work in place. */
static bool may_write_sends(const pcomm_message *message) {
  return !message->is_send &&
         (message->op != PCOMM_OP_NONE || message->tag == PCOMM_TAG_COLLECTIVE);
}

static pcomm_status waits_write_sends(const pcomm_links *links, bool *found) {
  PCOMM_ARRAY(pcomm_access) accesses = {0};
  pcomm_conflict conflict = {0};
  pcomm_status status = PCOMM_OK;
  bool possible = false;
  for (size_t l = 0; l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count; m++)
      possible |= may_write_sends(links->at[l]->messages[m]);
  for (size_t l = 0; possible && l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count && status == PCOMM_OK; m++) {
      const pcomm_message *message = links->at[l]->messages[m];
      pcomm_use use = message->is_send ? PCOMM_USE_READ : PCOMM_USE_COMBINE;
      if (message->is_send || may_write_sends(message))
        status = PCOMM_APPEND(accesses, (pcomm_access){&message->buffer.layout, use, 0});
    }
  if (status == PCOMM_OK) status = pcomm_find_conflict(accesses.at, accesses.count, &conflict);
  free(accesses.at);
  /* Where they are too tangled to tell, assume so. */
  *found = conflict.found || status == PCOMM_ERR_UNSUPPORTED;
  return *found ? PCOMM_OK : status;
}

static bool sends_first_movable(const pcomm_links *links) {
  for (size_t l = 0; l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count && links->at[l]->is_send; m++)
      if (links->at[l]->messages[m]->buffer.movable == 1) return true;
  return false;
}

/* An accumulate reads the program's memory, so it stays behind the program's kernels. */
static bool only_overwrites(const pcomm_links *links) {
  for (size_t l = 0; l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count; m++)
      if (links->at[l]->messages[m]->op != PCOMM_OP_NONE) return false;
  return true;
}

static pcomm_status build(gpu_mover *self, pcomm_channel_info *info, const pcomm_links *links,
                          pcomm_table *table) {
  pcomm_program *program = &self->program;
  pcomm_arena *arena = &info->arena;
  pcomm_region pinned;
  PCOMM_TRY(pcomm_arena_alloc(arena, PCOMM_REGION_PRIVATE, PCOMM_ARENA_PINNED, sizeof(pinned_words),
                              &pinned));
  self->pinned = (pinned_words *)(void *)pinned.memory;
  PCOMM_TRY(find_gates(self, info, links));
  PCOMM_TRY(waits_write_sends(links, &program->separate));
  if (!program->separate && sends_first_movable(links)) self->aliased = &info->aliased;
  PCOMM_TRY(pcomm_table_build(table, links, self->gates.progress, program));
  PCOMM_TRY(pcomm_table_trace(table, links, program));
  self->early = info->context->settings.early_launch && self->gpu->kernels.early &&
                !self->gates.count && !program->tracer;
  program->eager = self->early && !program->separate && only_overwrites(links);
  self->sizing = pcomm_size_launches(info, links, table, program);
  program->first_patience = program->patience = self->sizing.long_patience;
  size_t words = pcomm_handover_words(self->sizing.most_blocks);
  const uint64_t taken = info->context->last_round * PCOMM_TICKETS_PER_ROUND;
  const uint64_t tickets[PCOMM_TICKETS_WORDS] = {
      [PCOMM_TICKETS_START] = taken, [PCOMM_TICKETS_WAIT] = taken};
  PCOMM_TRY(pcomm_arena_upload(arena, NULL, (words + 1) * sizeof(uint64_t), &program->handover));
  PCOMM_TRY(pcomm_arena_upload(arena, tickets, sizeof tickets, &program->tickets));
  program->gave_up = program->handover + words;
  return PCOMM_OK;
}

pcomm_status pcomm_gpu_mover(pcomm_channel_info *info, const pcomm_links *links,
                             pcomm_mover **mover) {
  static const pcomm_mover_ops ops = {
      .start = start, .wait = wait, .exchange = exchange, .test = test, .destroy = destroy};
  gpu_mover *self;
  PCOMM_TRY(PCOMM_ALLOC(self, 1));
  *self = (gpu_mover){.mover = {&ops},
                      .gpu = info->gpu,
                      .shifts = &info->shifts,
                      .round = info->context->last_round};
  *mover = &self->mover;
  self->program = (pcomm_program){.watch = info->gpu->watch, .object = info->number};
  pcomm_table table = {.gpu = info->gpu, .arena = &info->arena};
  pcomm_status status = build(self, info, links, &table);
  free(table.tiles.at);
  free(table.inboxes.at);
  return status;
}

const pcomm_program *pcomm_gpu_program(const pcomm_mover *mover) {
  return &((const gpu_mover *)mover)->program;
}

bool pcomm_gpu_is_small_step(const pcomm_mover *mover) {
  const gpu_mover *self = (const gpu_mover *)mover;
  return self->sizing.most_blocks == 1 && !self->gates.count && !self->program.tracer &&
         !self->program.counts;
}

pcomm_status pcomm_gpu_run_steps(const pcomm_mover *mover, const pcomm_program *next,
                                 pcomm_stream stream) {
  const gpu_mover *self = (const gpu_mover *)mover;
  pcomm_program first = self->program;
  first.next = next;
  return pcomm_launch_steps(&self->gpu->kernels, &first, self->shifts, self->early, stream);
}
