#include "heat.h"

#include <math.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int grid[3] = {0}, steps = 500, repeats = 3, overlap = 1, fused = 0;
  const example_option options[] = {
      {"--grid", "points along each side, or NXxNYxNZ (default: 64^3 a rank)", grid, 4, 1 << 16,
       true},
      {"--steps", "time steps (default: 500)", &steps, 1, 1 << 30, false},
      {"--repeats", "runs of each form; the fastest counts (default: 3)", &repeats, 1, 1000, false},
      {"--overlap", "1 updates the interior while the halo travels; 0 does not (default: 1)",
       &overlap, 0, 1, false},
      {"--fused", "1 has the stencil kernel fill and read the messages itself (default: 0)", &fused,
       0, 1, false},
      graph_option,
      {0},
  };
  example_begin(argc, argv, options,
                "Solves 3-D heat diffusion with MPI persistent requests and with pcomm.");
  heat h = heat_create(grid, steps, overlap, fused);

  double mpi_best = INFINITY, pcomm_best = INFINITY;
  bool passed = true;
  for (int run = 1; run <= repeats && passed; run++) {
    heat_reset(&h);
    double mpi_time = solve_with_mpi(&h), *by_mpi = heat_result(&h);
    heat_reset(&h);
    double pcomm_time = fused ? solve_with_slots(&h, run == 1) : solve_with_pcomm(&h, run == 1);
    double *by_pcomm = heat_result(&h);
    mpi_best = fmin(mpi_best, mpi_time);
    pcomm_best = fmin(pcomm_best, pcomm_time);

    say("run %d, %d steps: MPI %.3g s, pcomm %.3g s; ", run, steps, mpi_time, pcomm_time);
    passed = heat_identical(&h, by_mpi, by_pcomm);
    if (run == repeats || !passed) passed &= heat_accurate(&h, by_pcomm);
    free(by_mpi);
    free(by_pcomm);
  }
  say_times("a step", mpi_best / steps, pcomm_best / steps);
  heat_free(&h);
  return example_end(passed);
}
