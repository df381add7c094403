/* The kernels of a round, from the same inline code as the GPU's. Teams have one lane, and take
 * turns: forwards in even rounds and backwards in odd ones, since a GPU promises no order. */
#include "gpu/kernels.h"

#include "sim/internal.h"
#include "support/device.h"

typedef struct {
  pcomm_program program;
  pcomm_shifts shifts;
  pcomm_phases phases;
  uint32_t blocks;
  bool early; /* only recorded: the kernels of a stream never overlap here */
} round_job;

typedef struct {
  pcomm_program program;
  pcomm_probe_answer *answer;
  uint64_t number;
} probe_job;

typedef struct {
  pcomm_program program;
  pcomm_cause cause;
} stamp_job;

static const pcomm_team one_lane = {0, 1};

static const pcomm_shifts *shifts_of(const round_job *job) {
  const bool moved = job->program.flexible && pcomm_shift_bits(&job->shifts);
  return pcomm_takes_shifts(&job->program, moved, job->phases) ? &job->shifts : NULL;
}

/* A team that runs out of patience goes on from its cursor, as the block that stays would. */
static void receive(const round_job *job, uint32_t team, uint32_t teams, pcomm_waiter waiter) {
  const pcomm_program *program = &job->program;
  pcomm_cursor cursor = {program->receives + team, 0};
  pcomm_waiter hasty = waiter;
  hasty.patience = job->blocks > 1 ? program->first_patience : 0;
  if (pcomm_run_receives(program, shifts_of(job), &cursor, program->end, teams, NULL, &hasty,
                         one_lane))
    return;
  pcomm_run_receives(program, shifts_of(job), &cursor, program->end, teams, NULL, &waiter,
                     one_lane);
}

static void round_kernel(void *arguments) {
  const round_job *job = arguments;
  const pcomm_program *program = &job->program;
  const uint32_t teams = job->blocks * PCOMM_BLOCK_TEAMS;
  const bool starts = job->phases & PCOMM_PHASE_START, waits = job->phases & PCOMM_PHASE_WAIT;
  uint64_t round = 0;
  for (uint32_t block = 0; block < job->blocks; block++)
    round = pcomm_round_take(program, starts ? PCOMM_TICKETS_START : PCOMM_TICKETS_WAIT, block,
                             job->blocks);
  if (starts && waits) pcomm_round_take_all(program, PCOMM_TICKETS_WAIT, round);
  if (pcomm_halted(program->watch)) return;
  pcomm_waiter waiter =
      pcomm_waiter_for(program->watch, PCOMM_AWAIT_MESSAGE, program->object, round);
  waiter.traced = program->tracer != NULL;
  waiter.uncounted = !program->counts;
  for (uint32_t turn = 0; starts && turn < teams; turn++)
    pcomm_run_sends(program, shifts_of(job), round % 2 ? teams - 1 - turn : turn, program->receives,
                    teams, NULL, &waiter, one_lane);
  for (uint32_t turn = 0; waits && turn < teams; turn++)
    receive(job, round % 2 ? teams - 1 - turn : turn, teams, waiter);
}

static void steps_kernel(void *arguments) {
  round_job job = *(const round_job *)arguments;
  for (round_kernel(&job); job.program.next; round_kernel(&job))
    job.program = *job.program.next;
}

static void probe_kernel(void *arguments) {
  const probe_job *job = arguments;
  pcomm_round_answer(&job->program, pcomm_round_first_late(&job->program, 0, 1), job->number,
                     job->answer);
}

static void clock_kernel(void *arguments) {
  pcomm_store_relaxed(*(uint64_t **)arguments, pcomm_trace_clock());
}

static void stamp_kernel(void *arguments) {
  stamp_job job = *(stamp_job *)arguments;
  job.cause.round = pcomm_round_last(&job.program);
  pcomm_trace_gate(job.program.tracer, job.cause);
}

pcomm_status pcomm_kernels_load(pcomm_kernels *kernels) {
  kernels->early = true;
  return sim_call(__func__);
}

pcomm_status pcomm_launch_round(const pcomm_kernels *kernels, const pcomm_program *program,
                                const pcomm_shifts *shifts, pcomm_phases phases, uint32_t blocks,
                                bool early, pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  if (!blocks) return SIM_REFUSE("%s was given an empty grid", __func__);
  if (early && !kernels->early) return SIM_REFUSE("%s cannot launch early here", __func__);
  round_job job = {*program, *shifts, phases, blocks, early};
  return sim_launch(stream, round_kernel, &job, sizeof job);
}

pcomm_status pcomm_launch_steps(const pcomm_kernels *kernels, const pcomm_program *first,
                                const pcomm_shifts *shifts, bool early, pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  if (early && !kernels->early) return SIM_REFUSE("%s cannot launch early here", __func__);
  round_job job = {*first, *shifts, PCOMM_PHASE_BOTH, 1, early};
  return sim_launch(stream, steps_kernel, &job, sizeof job);
}

pcomm_status pcomm_launch_probe(const pcomm_program *program, pcomm_probe_answer *answer,
                                uint64_t number, pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  probe_job job = {*program, answer, number};
  return sim_launch(stream, probe_kernel, &job, sizeof job);
}

pcomm_status pcomm_launch_clock(uint64_t *answer, pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  return sim_launch(stream, clock_kernel, &answer, sizeof answer);
}

pcomm_status pcomm_launch_stamp(const pcomm_program *program, pcomm_cause cause,
                                pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  stamp_job job = {*program, cause};
  return sim_launch(stream, stamp_kernel, &job, sizeof job);
}

/* Only the kernels of a round have a grid here, or launch early. */
static const round_job *round_of(const sim_node *node) {
  return node->run == round_kernel || node->run == steps_kernel ? node->arguments : NULL;
}

size_t device_graph_most_blocks(const device_graph *graph) {
  size_t most = 0;
  for (size_t i = 0; i < graph->count; i++) {
    const round_job *job = round_of(&graph->nodes[i]);
    if (job && job->blocks > most) most = job->blocks;
  }
  return most;
}

size_t device_graph_early_kernels(const device_graph *graph) {
  size_t early = 0;
  for (size_t i = 1; i < graph->count; i++) {
    const round_job *job = round_of(&graph->nodes[i]);
    early += job && job->early;
  }
  return early;
}

bool device_can_launch_early(void) {
  return true;
}
