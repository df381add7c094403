/* Stands in for the kernels in a build without CUDA, where no device opens to call them. */
#include "gpu/kernels.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

pcomm_status pcomm_kernels_load(pcomm_kernels *kernels) {
  return PCOMM_ERR_UNSUPPORTED;
}

pcomm_status pcomm_launch_round(const pcomm_kernels *kernels, const pcomm_program *program,
                                const pcomm_shifts *shifts, pcomm_phases phases, uint32_t blocks,
                                bool early, pcomm_stream stream) {
  return PCOMM_ERR_UNSUPPORTED;
}

pcomm_status pcomm_launch_steps(const pcomm_kernels *kernels, const pcomm_program *first,
                                const pcomm_shifts *shifts, bool early, pcomm_stream stream) {
  return PCOMM_ERR_UNSUPPORTED;
}

pcomm_status pcomm_launch_probe(const pcomm_program *program, pcomm_probe_answer *answer,
                                uint64_t number, pcomm_stream stream) {
  return PCOMM_ERR_UNSUPPORTED;
}

pcomm_status pcomm_launch_clock(uint64_t *answer, pcomm_stream stream) {
  return PCOMM_ERR_UNSUPPORTED;
}

pcomm_status pcomm_launch_stamp(const pcomm_program *program, pcomm_cause cause,
                                pcomm_stream stream) {
  return PCOMM_ERR_UNSUPPORTED;
}

/* NOLINTEND(misc-unused-parameters) */
