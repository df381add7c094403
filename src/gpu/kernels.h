/* The kernels of a round. Launch them with the device entered.
 *
 * Their work is the inline code in <pcomm/detail/round.h>. One host thread does the same with:
 * nothing if pcomm_halted; else pcomm_round_take for each block, from the count of each phase;
 * pcomm_run_sends over [0, receives) (START); pcomm_run_receives over [receives, end) (WAIT). */
#ifndef PCOMM_GPU_KERNELS_H
#define PCOMM_GPU_KERNELS_H

#include <pcomm/detail/round.h>

#include "cuda/driver.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PCOMM_BLOCK_TEAMS 8 /* warps in a block */

typedef enum { PCOMM_PHASE_START = 1, PCOMM_PHASE_WAIT = 2, PCOMM_PHASE_BOTH = 3 } pcomm_phases;

/* The bits that are set in any of the shifts. */
static inline uint64_t pcomm_shift_bits(const pcomm_shifts *shifts) {
  uint64_t bits = 0;
  for (int i = 0; i < PCOMM_MOST_MOVABLES; i++)
    bits |= (uint64_t)shifts->by[i];
  return bits;
}

/* A start or a wait is quicker without shifts while nothing has `moved`. An exchange that took
 * turns with two kernels would lose more than that. */
static inline bool pcomm_takes_shifts(const pcomm_program *program, bool moved,
                                      pcomm_phases phases) {
  return moved || program->counts || (program->flexible && phases == PCOMM_PHASE_BOTH);
}

/* When blocks first give way, one in this many stays to do the others' work. */
#define PCOMM_ADOPTER_EVERY 4

/* The 64-bit words that a program's `handover` needs. */
static inline size_t pcomm_handover_words(uint32_t blocks) {
  return 1 + (size_t)blocks * (1 + PCOMM_BLOCK_TEAMS);
}

/* Loads them now: loading one lazily could wait for a kernel that is waiting for a peer. */
pcomm_status pcomm_kernels_load(pcomm_kernels *kernels);

pcomm_status pcomm_launch_round(const pcomm_kernels *kernels, const pcomm_program *program,
                                const pcomm_shifts *shifts, pcomm_phases phases, uint32_t blocks,
                                bool early, pcomm_stream stream);

/* Both phases of `first` and of each step that follows from it, in one block. None may be traced or
 * counted. */
pcomm_status pcomm_launch_steps(const pcomm_kernels *kernels, const pcomm_program *first,
                                const pcomm_shifts *shifts, bool early, pcomm_stream stream);

/* Finds out what the open round still waits for. `answer` is pinned. */
pcomm_status pcomm_launch_probe(const pcomm_program *program, pcomm_probe_answer *answer,
                                uint64_t number, pcomm_stream stream);

/* ---- stamps.cu ---- */

/* Stores the GPU's time in `answer`, which is pinned. It also loads the other one. */
pcomm_status pcomm_launch_clock(uint64_t *answer, pcomm_stream stream);
/* Runs pcomm_trace_gate, in the round that is open. */
pcomm_status pcomm_launch_stamp(const pcomm_program *program, pcomm_cause cause,
                                pcomm_stream stream);

#ifdef __cplusplus
}
#endif
#endif
