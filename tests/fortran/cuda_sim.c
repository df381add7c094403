/* What cuda.f90 calls, on the simulated GPU. Each gives 0 for success, as CUDA's do. */
#include <stdlib.h>
#include <string.h>

#include <pcomm/slot.h>

#include "sim/internal.h"
#include "support/harness.h"

/* The simulator's assertions end here, since this program lacks the C harness. */
void test_fail(const char *file, int line, const char *format, ...) {
  fprintf(stderr, "%s:%d: FAILED: %s\n", file, line, format);
  abort();
}

int cudaGetDeviceCount(int *count) {
  *count = 1;
  return 0;
}

int cudaMalloc(void **memory, size_t bytes) {
  return sim_alloc(bytes, memory);
}

int cudaFree(void *memory) {
  pcomm_cuda_free(memory);
  return 0;
}

int cudaStreamCreateWithFlags(pcomm_stream *stream, unsigned flags) {
  (void)flags;
  sim_create_context();
  *stream = sim_stream_create();
  return 0;
}

int cudaStreamSynchronize(pcomm_stream stream) {
  sim_stream_await(stream);
  return 0;
}

int cudaStreamDestroy(pcomm_stream stream) {
  pcomm_cuda_stream_destroy(stream);
  return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, pcomm_stream stream) {
  (void)kind;
  PCOMM_TRY(sim_copy(to, from, bytes, stream));
  return cudaStreamSynchronize(stream); /* one end is pageable, and may be a temporary */
}

typedef struct {
  pcomm_slot_handle slot;
  int *array;
  size_t bytes;
  bool into_slot;
} slot_job;

static void copy_kernel(void *arguments) {
  const slot_job *job = arguments;
  void *data = pcomm_slot_data(&job->slot);
  memcpy(job->into_slot ? data : job->array, job->into_slot ? job->array : data, job->bytes);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes the array
int copy_slot(const pcomm_slot_handle *slot, int *array, int count, bool into_slot,
              pcomm_stream stream) {
  const slot_job job = {*slot, array, (size_t)count * sizeof *array, into_slot};
  return sim_launch(stream, copy_kernel, &job, sizeof job);
}
