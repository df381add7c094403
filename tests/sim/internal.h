/* What the simulator's files need of each other. */
#ifndef TEST_SIM_INTERNAL_H
#define TEST_SIM_INTERNAL_H

#include "base/error.h"
#include "sim/sim.h"

#define SIM_REFUSE(format, ...) PCOMM_FAIL(PCOMM_ERR_CUDA, "simulated GPU: " format, __VA_ARGS__)

/* ---- driver.c ---- */

/* sim_call, for calls that need no device entered. */
pcomm_status sim_chance(const char *call);
void sim_count_object(int change);
/* pcomm_cuda_enter, where it cannot fail. */
void sim_enter(const pcomm_device *device);
void sim_create_context(void);
bool sim_context_exists(void);

/* ---- memory.c ---- */

/* Device memory that can be exported; pcomm_cuda_free frees it. */
pcomm_status sim_alloc(size_t bytes, void **memory);
void sim_region_add(void *memory, size_t bytes, pcomm_memory_kind kind);
void sim_region_remove(void *memory);
size_t sim_bytes_used(void);
pcomm_status sim_copy(void *to, const void *from, size_t bytes, pcomm_stream stream);
pcomm_status sim_set(void *memory, int value, size_t bytes, pcomm_stream stream);

/* ---- stream.c ---- */

typedef struct {
  sim_kernel *run;
  void *arguments;
  size_t bytes;
  bool is_kernel;
} sim_node;

struct device_graph {
  sim_node *nodes; /* in an order that their dependencies allow */
  size_t count;
  uint64_t number;
  bool broken; /* a call was made that the capture forbids */
};

pcomm_status sim_enqueue(pcomm_stream stream, sim_node node);
pcomm_stream sim_stream_create(void);
pcomm_status sim_stream_done(pcomm_stream stream, bool *done);
void sim_stream_await(pcomm_stream stream);
void sim_synchronize(void);
/* Fails, and breaks the captures, if there are any. */
pcomm_status sim_outside_capture(const char *call);
void sim_capture_begin(pcomm_stream stream, struct device_graph *graph);
pcomm_status sim_capture_end(pcomm_stream stream, struct device_graph **graph);

#endif
