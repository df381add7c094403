/* Jacobi iteration for Laplace's equation on a square. It is periodic from top to bottom, and zero
 * at the left and right edges. Each rank has a band of rows. with_pcomm.c is the file to read
 * first.
 */
#ifndef JACOBI_H
#define JACOBI_H

#include "example.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TOLERANCE 1e-6

/* An array has `rows` + 2 rows of `width` numbers. The first and last rows are ghosts, and the
 * first and last columns are the edges. */
typedef struct {
  int rows, width;
} band;

/* Each puts one kernel into the device's stream. */
typedef struct {
  /* Writes `next`, and adds the squares of the changes to sums[turn]. It clears the other sum. */
  void (*sweep)(band b, const double *u, double *next, double *sums, int turn);
  /* For MPI: copies the first and last rows and `sum` to `out`; and two rows into the ghosts. */
  void (*pack)(band b, const double *u, const double *sum, double *out);
  void (*unpack)(band b, double *u, const double *in);
} jacobi_kernels;

extern const jacobi_kernels cpu_kernels, gpu_kernels;

typedef struct {
  MPI_Comm comm; /* a periodic line of ranks */
  band band;
  size_t bytes; /* of an array */
  double *u, *next, *sums;
  int most_steps;
  bool overlap; /* pcomm sums the norm while the halo travels, as MPI does */
  const jacobi_kernels *kernels;
} jacobi;

typedef struct {
  const double *u; /* whichever array was written last */
  int steps;
  double norm, seconds;
} outcome;

/* Each iterates until a step's change has a norm below the tolerance. Collective. */
outcome solve_with_mpi(const jacobi *j);
outcome solve_with_pcomm(const jacobi *j);

HOST_DEVICE double relaxed(band b, const double *u) {
  return 0.25 * (u[-b.width] + u[b.width] + u[-1] + u[1]);
}

#ifdef __cplusplus
}
#endif
#endif
