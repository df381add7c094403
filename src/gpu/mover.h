/* The GPU's packer: one kernel serves all of a step's messages. A round's calls need the device
 * entered. */
#ifndef PCOMM_GPU_MOVER_H
#define PCOMM_GPU_MOVER_H

#include <pcomm/detail/round.h>

#include "link/link.h"

/* Loads the kernels, and opens the GPU's part of a trace, unless that has been done. */
pcomm_status pcomm_gpu_prepare(pcomm_gpu *gpu);

/* Decides how a channel's GPU waits for other ranks: sets its `sharers` and `gated`. */
void pcomm_gpu_choose_wait(pcomm_channel_info *info);

/* It sets `mover` before it can fail. */
pcomm_status pcomm_gpu_mover(pcomm_channel_info *info, const pcomm_links *links,
                             pcomm_mover **mover);

const pcomm_program *pcomm_gpu_program(const pcomm_mover *mover);

/* Small steps that follow each other can share one launch. */
bool pcomm_gpu_is_small_step(const pcomm_mover *mover);
/* Runs the mover's step whole, and then `next`, which is on the device, and the steps that follow
 * from that. All must be small. */
pcomm_status pcomm_gpu_run_steps(const pcomm_mover *mover, const pcomm_program *next,
                                 pcomm_stream stream);

#endif
