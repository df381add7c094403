/* The loop with pcomm. One channel serves both arrays, and the norm comes straight to the host. */
#include "jacobi.h"

#include <math.h>

outcome solve_with_pcomm(const jacobi *j) {
  double *u = j->u, *next = j->next, norm = INFINITY;
  size_t extent[2] = {(size_t)j->band.rows + 2, (size_t)j->band.width};
  pcomm_view field = pcomm_view_right(next, MPI_DOUBLE, 2, extent);
  pcomm_context *context;
  pcomm_channel *halo;
  CHECK(pcomm_context_create(j->comm, MPI_INFO_NULL, &context));
  CHECK(pcomm_channel_create(context, &halo));
  CHECK(pcomm_movable_init(halo, next, j->bytes));
  CHECK(pcomm_halo_init(halo, &field, (int[]){1}, PCOMM_STENCIL_STAR));
  CHECK(pcomm_commit(halo));
  /* The first call of a kind sets it up, so that one is not timed. */
  CHECK(pcomm_allreduce(context, j->sums, &(double){0}, 1, MPI_DOUBLE, MPI_SUM, device.stream));

  int step = 0;
  double started = clock_start();
  for (; step < j->most_steps && norm > TOLERANCE; step++) {
    double *part = &j->sums[step % 2], sum;
    j->kernels->sweep(j->band, u, next, j->sums, step % 2);
    CHECK(pcomm_rebind(halo, 0, next));
    if (j->overlap) { /* one more launch, which pays between nodes */
      CHECK(pcomm_start(halo, device.stream));
      CHECK(pcomm_allreduce(context, part, &sum, 1, MPI_DOUBLE, MPI_SUM, device.stream));
      CHECK(pcomm_wait(halo, device.stream));
    } else {
      CHECK(pcomm_exchange(halo, device.stream));
      CHECK(pcomm_allreduce(context, part, &sum, 1, MPI_DOUBLE, MPI_SUM, device.stream));
    }
    norm = sqrt(sum);
    double *old = u;
    u = next;
    next = old;
  }
  double seconds = clock_stop(started);

  CHECK(pcomm_channel_free(&halo));
  CHECK(pcomm_context_free(&context));
  return (outcome){u, step, norm, seconds};
}
