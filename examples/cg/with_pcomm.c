/* The solver with pcomm. The dot products never leave the device, so neither does an iteration. */
#include "cg.h"

#include <stdlib.h>
#include <string.h>

/* The columns that are not this rank's rows are ghosts. pcomm finds the ranks that have them. */
static void record_halo(const cg *s, pcomm_context *context, pcomm_channel *channel) {
  const size_t rows = (size_t)s->system->rows, columns = rows + (size_t)s->system->ghosts;
  unsigned char *ghost = allocate(columns, 1);
  memset(ghost + rows, 1, columns - rows);
  pcomm_pattern *pattern;
  pcomm_view p = pcomm_view_right(s->data.p, MPI_DOUBLE, 1, &columns);
  CHECK(pcomm_pattern_create_mesh(context, s->system->ids, ghost, columns, &pattern));
  CHECK(pcomm_pattern_halo_init(channel, pattern, &p));
  CHECK(pcomm_pattern_free(&pattern));
  free(ghost);
}

static void sum(pcomm_context *context, double *dot) {
  CHECK(pcomm_allreduce(context, MPI_IN_PLACE, dot, 1, MPI_DOUBLE, MPI_SUM, device.stream));
}

/* The iterations between two looks at the residual. */
static void iterate(const cg *s, pcomm_context *context, pcomm_channel *halo, cg_dots *seen) {
  for (int i = 0; i < s->check_every; i++) {
    CHECK(pcomm_exchange(halo, device.stream));
    s->kernels->multiply(s);
    sum(context, &s->dots->pq);
    s->kernels->advance(s);
    sum(context, &s->dots->rr);
    s->kernels->turn(s);
  }
  device.copy(seen, s->dots, sizeof *seen);
}

cg_outcome solve_with_pcomm(cg s, double bb, bool describe) {
  cg_dots *seen = device.alloc_pinned(sizeof *seen);
  *seen = (cg_dots){.rr = bb};
  s.dots = device.alloc(sizeof *s.dots);
  device.copy(s.dots, seen, sizeof *seen);

  pcomm_context *context;
  pcomm_channel *halo;
  int capturable;
  void *graph = NULL;
  CHECK(pcomm_context_create(s.system->block.comm, MPI_INFO_NULL, &context));
  CHECK(pcomm_channel_create(context, &halo));
  record_halo(&s, context, halo);
  CHECK(pcomm_commit(halo));
  CHECK(pcomm_channel_capturable(halo, &capturable));
  sum(context, &s.dots->pq); /* the first sum of a kind sets it up, and cannot be captured */
  if (device.is_gpu && graph_wanted && capturable) {
    device.begin_graph();
    iterate(&s, context, halo, seen);
    graph = device.end_graph();
  }
  if (describe) say_routes(graph ? "halo, in a CUDA graph" : "halo", halo);

  int iterations = 0;
  double started = clock_start();
  for (; seen->rr > s.target && iterations < s.most_iterations; iterations += s.check_every) {
    if (graph)
      device.launch_graph(graph);
    else
      iterate(&s, context, halo, seen);
    CHECK(pcomm_fence(halo, device.stream));
  }
  double seconds = clock_stop(started);

  if (graph) device.free_graph(graph);
  CHECK(pcomm_channel_free(&halo));
  CHECK(pcomm_context_free(&context));
  device.release(s.dots);
  device.release(seen);
  return (cg_outcome){iterations, seconds};
}
