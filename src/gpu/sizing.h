/* How a step's kernels share the GPU: how many blocks they have, and how long those may wait. */
#ifndef PCOMM_GPU_SIZING_H
#define PCOMM_GPU_SIZING_H

#include "gpu/table.h"

typedef struct {
  uint32_t start_blocks, wait_blocks, most_blocks;
  /* Nanoseconds for which a block waits in vain before it leaves its work to others: see
   * gpu/handover.cuh. The short one applies if something else may need its room. */
  uint32_t short_patience, long_patience;
  bool large; /* an exchange is quicker as a start and a wait */
} pcomm_sizing;

pcomm_sizing pcomm_size_launches(const pcomm_channel_info *info, const pcomm_links *links,
                                 const pcomm_table *table, const pcomm_program *program);

#endif
