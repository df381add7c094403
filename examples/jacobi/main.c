/* The problem and its checks. The first guess is one sine wave, which decays at a known rate. */
#include "jacobi.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Sets the first guess, ghosts included. This rank's first row is row `first` of `n`. */
static void reset(const jacobi *j, int n, int first) {
  double *u = allocate(j->bytes, 1);
  device.copy(j->sums, u, 2 * sizeof *u);
  device.copy(j->next, u, j->bytes);
  device.finish();
  for (int row = 0; row < j->band.rows + 2; row++)
    for (int column = 1; column <= n; column++)
      u[row * j->band.width + column] =
          sin(M_PI * column / (n + 1)) * sin(2 * M_PI * (first + row - 1) / n + 1);
  device.copy(j->u, u, j->bytes);
  device.finish();
  free(u);
}

/* A host copy, for the caller to free. */
static double *fetch(const jacobi *j, outcome result) {
  double *u = allocate(j->bytes, 1);
  device.copy(u, result.u, j->bytes);
  device.finish();
  return u;
}

/* Each step multiplies the wave by `gain`. */
static bool norm_is_right(outcome result, int n) {
  double gain = (cos(M_PI / (n + 1)) + cos(2 * M_PI / n)) / 2;
  double exact = (1 - gain) * pow(gain, result.steps - 1) * sqrt(n * (n + 1.0)) / 2;
  return fabs(result.norm - exact) <= 1e-6 * exact;
}

int main(int argc, char **argv) {
  int n = 512, steps = 2000, repeats = 3, overlap = 0, rank, ranks;
  const example_option options[] = {
      {"--grid", "points along each side (default: 512)", &n, 4, 1 << 15, false},
      {"--steps", "the most steps (default: 2000)", &steps, 1, 1 << 30, false},
      {"--repeats", "runs of each form; the fastest counts (default: 3)", &repeats, 1, 1000, false},
      {"--overlap", "1 has pcomm sum the norm while the halo travels (default: 0)", &overlap, 0, 1,
       false},
      {0},
  };
  example_begin(argc, argv, options,
                "Runs a 2-D Jacobi iteration that reads its norm in every step, with MPI and with "
                "pcomm.");
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (n < ranks) quit(EXIT_USAGE, "cannot split %d rows over %d ranks", n, ranks);
  say("%d x %d points on %d ranks, on %s\n", n, n, ranks, device.name);
  int first = n * rank / ranks;
  jacobi j = {
      .band = {n * (rank + 1) / ranks - first, n + 2}, .most_steps = steps, .overlap = overlap};
  MPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, (int[]){1}, 0, &j.comm);
  j.bytes = (size_t)(j.band.rows + 2) * (size_t)j.band.width * sizeof(double);
  j.u = device.alloc(j.bytes);
  j.next = device.alloc(j.bytes);
  j.sums = device.alloc(2 * sizeof(double));
  j.kernels = GPU_OR_CPU(&gpu_kernels, &cpu_kernels);

  double mpi_best = INFINITY, pcomm_best = INFINITY;
  int passed = 1;
  for (int run = 1; run <= repeats && passed; run++) {
    reset(&j, n, first);
    outcome mpi = solve_with_mpi(&j);
    double *by_mpi = fetch(&j, mpi);
    reset(&j, n, first);
    outcome pcomm = solve_with_pcomm(&j);
    double *by_pcomm = fetch(&j, pcomm);
    mpi_best = fmin(mpi_best, mpi.seconds / mpi.steps);
    pcomm_best = fmin(pcomm_best, pcomm.seconds / pcomm.steps);

    passed = !memcmp(by_mpi, by_pcomm, j.bytes) && norm_is_right(mpi, n) && norm_is_right(pcomm, n);
    MPI_Allreduce(MPI_IN_PLACE, &passed, 1, MPI_INT, MPI_LAND, j.comm);
    say("run %d, %d steps to a norm of %.3e: MPI %.3g s, pcomm %.3g s; %s\n", run, pcomm.steps,
        pcomm.norm, mpi.seconds, pcomm.seconds,
        passed ? "the fields are bit-identical, and the norms as predicted"
               : "the results are WRONG");
    free(by_mpi);
    free(by_pcomm);
  }
  say_times("a step", mpi_best, pcomm_best);
  device.release(j.u);
  device.release(j.next);
  device.release(j.sums);
  MPI_Comm_free(&j.comm);
  return example_end(passed);
}
