#include "cg.h"

#include <math.h>
#include <stdlib.h>

static cg solver_create(const cg_system *system) {
  size_t rows = (size_t)system->rows;
  return (cg){.system = system,
              .kernels = GPU_OR_CPU(&gpu_kernels, &cpu_kernels),
              .data = {.rows = system->rows,
                       .column = device_copy_of(system->column, ENTRIES * rows * sizeof(int)),
                       .value = device_copy_of(system->value, ENTRIES * rows * sizeof(float)),
                       .x = device.alloc(rows * sizeof(double)),
                       .r = device.alloc(rows * sizeof(double)),
                       .q = device.alloc(rows * sizeof(double)),
                       .p = device.alloc((rows + (size_t)system->ghosts) * sizeof(double))},
              .scratch = device.alloc(sizeof(cg_scratch))};
}

static void solver_free(const cg *s) {
  void *all[] = {s->data.column, s->data.value, s->data.x, s->data.r,
                 s->data.q,      s->data.p,     s->scratch};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    device.release(all[i]);
}

/* Solves in one of the two ways, checks the answer, and keeps the best time for an iteration. */
static bool run(cg s, double tolerance, bool with_pcomm, double *best) {
  const cg_system *system = s.system;
  size_t bytes = (size_t)system->rows * sizeof(double);
  double *x = allocate(bytes, 1), bb = 0;
  device.copy(s.data.x, x, bytes);
  device.copy(s.data.r, system->b, bytes);
  device.copy(s.data.p, system->b, bytes);
  for (int row = 0; row < system->rows; row++)
    bb += system->b[row] * system->b[row];
  MPI_Allreduce(MPI_IN_PLACE, &bb, 1, MPI_DOUBLE, MPI_SUM, system->block.comm);
  s.target = tolerance * tolerance * bb;

  cg_outcome outcome = with_pcomm ? solve_with_pcomm(s, bb, isinf(*best)) : solve_with_mpi(s, bb);
  *best = fmin(*best, outcome.seconds / outcome.iterations);

  double residual, error;
  device.copy(x, s.data.x, bytes);
  device.finish();
  system_check(system, x, &residual, &error);
  free(x);
  say("%-5s %4d iterations in %8.3f ms; true residual %.1e, largest error in x %.1e\n",
      with_pcomm ? "pcomm" : "MPI", outcome.iterations, outcome.seconds * 1e3, residual, error);

  /* The error is at most the residual over A's least eigenvalue. Rounding gets a factor of 2. */
  double product = 1;
  for (int d = 0; d < 3; d++)
    product *= 1 + 2 * cos(M_PI / (system->block.grid[d] + 1));
  return residual <= 2 * tolerance && error <= 2 * tolerance * sqrt(bb) / (27 - product);
}

int main(int argc, char **argv) {
  int grid[3] = {0}, digits = 10, check_every = 10, most = 10000, repeats = 3;
  const example_option options[] = {
      {"--grid", "rows along each side, or NXxNYxNZ (default: 32^3 a rank)", grid, 1, 1 << 16,
       true},
      {"--digits", "stop at a relative residual of 10^-N (default: 10)", &digits, 1, 12, false},
      {"--check-every", "iterations between pcomm's looks at the residual (default: 10)",
       &check_every, 1, 1000, false},
      {"--iterations", "give up after this many (default: 10000)", &most, 1, 1 << 30, false},
      {"--repeats", "runs of each form; the fastest counts (default: 3)", &repeats, 1, 1000, false},
      graph_option,
      {0},
  };
  example_begin(argc, argv, options,
                "Solves a sparse system by conjugate gradients, with MPI and with pcomm.");
  cg_system system = system_create(grid);
  cg s = solver_create(&system);
  s.check_every = check_every;
  s.most_iterations = most;

  double tolerance = pow(10, -digits), mpi_best = INFINITY, pcomm_best = INFINITY;
  bool passed = true;
  for (int repeat = 0; repeat < repeats && passed; repeat++) {
    passed = run(s, tolerance, false, &mpi_best);
    passed &= run(s, tolerance, true, &pcomm_best);
  }
  say_times("an iteration", mpi_best, pcomm_best);
  solver_free(&s);
  system_free(&system);
  return example_end(passed);
}
