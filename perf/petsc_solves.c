/* Times whole PETSc solves with the plug-in and without, in turns, and prints CSV.
 *
 *   mpiexec -n 2 pcomm-bench-solves -dll_append PLUGIN -solvers cg,gamg
 *
 * A solve makes its grid and matrix, sets up, solves Poisson's equation and destroys all. So every
 * commit and free is in its time. `same` is 1 if both ways always ended with the same bits in
 * the residual's norm. */
#include <petscdmda.h>
#include <petscksp.h>

#include <math.h>
#include <string.h>

#define MOST_CHOICES 16
#define MOST_PAIRS 1000

static const struct {
  const char *name, *options;
} solvers[] = {
    {"cg", "-ksp_type cg -pc_type jacobi"},
    {"chebyshev", "-ksp_type cg -pc_type ksp -ksp_ksp_type chebyshev -ksp_ksp_max_it 10 "
                  "-ksp_ksp_norm_type none -ksp_pc_type jacobi"},
    {"asm", "-ksp_type gmres -pc_type asm"},
    {"mg", "-ksp_type cg -pc_type mg -pc_mg_levels 4 -pc_mg_galerkin -mg_levels_pc_type jacobi"},
    {"gamg", "-ksp_type cg -pc_type gamg -mg_levels_pc_type jacobi"},
};

typedef struct {
  PetscInt side, steps; /* of the square grid; solves with one matrix */
} problem;

typedef struct {
  double seconds;
  PetscInt iterations;
  PetscReal residual;
} outcome;

static PetscErrorCode assemble(DM grid, Mat matrix) {
  const PetscScalar weights[] = {4, -1, -1, -1, -1};
  DMDALocalInfo mine;
  PetscCall(DMDAGetLocalInfo(grid, &mine));
  for (PetscInt j = mine.ys; j < mine.ys + mine.ym; j++)
    for (PetscInt i = mine.xs; i < mine.xs + mine.xm; i++) {
      const MatStencil points[] = {{.j = j, .i = i},
                                   {.j = j - 1, .i = i},
                                   {.j = j, .i = i - 1}, /* -1 is left out */
                                   {.j = j + 1 < mine.my ? j + 1 : -1, .i = i},
                                   {.j = j, .i = i + 1 < mine.mx ? i + 1 : -1}};
      PetscCall(MatSetValuesStencil(matrix, 1, points, 5, points, weights, INSERT_VALUES));
    }
  PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
  return MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY);
}

/* Each step starts from zero, and so takes as long as the first. */
static PetscErrorCode take_steps(DM grid, KSP solver, PetscInt steps, outcome *result) {
  Vec x, b;
  PetscCall(DMCreateGlobalVector(grid, &x));
  PetscCall(VecDuplicate(x, &b));
  PetscCall(VecSet(b, 1));
  for (PetscInt step = 0; step < steps; step++) {
    PetscInt iterations;
    PetscCall(KSPSolve(solver, b, x));
    PetscCall(KSPGetIterationNumber(solver, &iterations));
    result->iterations += iterations;
  }
  PetscCall(KSPGetResidualNorm(solver, &result->residual));
  PetscCall(VecDestroy(&x));
  return VecDestroy(&b);
}

static PetscErrorCode solve(const problem *task, const char *forest_type, outcome *result) {
  DM grid;
  Mat matrix;
  KSP solver;
  PetscCall(PetscOptionsSetValue(NULL, "-sf_type", forest_type));
  PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
  *result = (outcome){.seconds = -MPI_Wtime()};
  PetscCall(DMDACreate2d(PETSC_COMM_WORLD, DM_BOUNDARY_NONE, DM_BOUNDARY_NONE, DMDA_STENCIL_STAR,
                         task->side, task->side, PETSC_DECIDE, PETSC_DECIDE, 1, 1, NULL, NULL,
                         &grid));
  PetscCall(DMSetFromOptions(grid));
  PetscCall(DMSetUp(grid));
  PetscCall(DMCreateMatrix(grid, &matrix));
  PetscCall(assemble(grid, matrix));
  PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
  PetscCall(KSPSetDM(solver, grid));
#if PETSC_VERSION_LT(3, 25, 0)
  PetscCall(KSPSetDMActive(solver, PETSC_FALSE));
#else
  PetscCall(KSPSetDMActive(solver, KSP_DMACTIVE_ALL, PETSC_FALSE));
#endif
  PetscCall(KSPSetOperators(solver, matrix, matrix));
  PetscCall(KSPSetTolerances(solver, 1e-8, 0, 1e5, 1000));
  PetscCall(KSPSetFromOptions(solver));
  PetscCall(take_steps(grid, solver, task->steps, result));
  PetscCall(KSPDestroy(&solver));
  PetscCall(MatDestroy(&matrix));
  PetscCall(DMDestroy(&grid));
  result->seconds += MPI_Wtime();
  PetscCallMPI(
      MPI_Allreduce(MPI_IN_PLACE, &result->seconds, 1, MPI_DOUBLE, MPI_MAX, PETSC_COMM_WORLD));
  return 0;
}

/* Runs pairs of solves for about `seconds`, after one that warms up, and prints the medians. */
static PetscErrorCode compare(const problem *task, double seconds) {
  static PetscReal times[2][MOST_PAIRS], ratios[MOST_PAIRS];
  outcome results[2];
  int pairs = -1, same = 1;
  for (double spent = 0; pairs < MOST_PAIRS && (pairs < 3 || spent < seconds); pairs++) {
    for (int turn = 0; turn < 2; turn++) {
      const int way = (turn + pairs + 1) % 2;
      PetscCall(solve(task, way ? "pcomm" : "basic", &results[way]));
      spent += results[way].seconds;
      if (pairs >= 0) times[way][pairs] = results[way].seconds;
    }
    same &= results[0].iterations == results[1].iterations &&
            results[0].residual == results[1].residual;
    if (pairs >= 0) ratios[pairs] = results[0].seconds / results[1].seconds;
  }
  PetscCall(PetscSortReal(pairs, times[0]));
  PetscCall(PetscSortReal(pairs, times[1]));
  PetscCall(PetscSortReal(pairs, ratios));
  return PetscPrintf(PETSC_COMM_WORLD, "%d,%d,%d,%.3f,%.3f,%.3f,%.3f,%.3f\n",
                     (int)results[0].iterations, same, pairs, 1e3 * (double)times[0][pairs / 2],
                     1e3 * (double)times[1][pairs / 2], (double)ratios[pairs / 2],
                     (double)ratios[pairs / 4], (double)ratios[pairs - 1 - pairs / 4]);
}

static PetscErrorCode choose_solver(const char *name) {
  for (size_t i = 0; i < sizeof solvers / sizeof *solvers; i++)
    if (!strcmp(name, solvers[i].name)) return PetscOptionsInsertString(NULL, solvers[i].options);
  SETERRQ(PETSC_COMM_WORLD, PETSC_ERR_ARG_WRONG,
          "There is no solver \"%s\"; choose from cg, chebyshev, asm, mg and gamg", name);
}

static PetscErrorCode run(const char *solver, PetscInt unknowns, PetscInt steps, double seconds) {
  int ranks;
  PetscCheck(unknowns >= 100 && steps > 0, PETSC_COMM_WORLD, PETSC_ERR_ARG_OUTOFRANGE,
             "-unknowns must be at least 100, and -steps at least 1");
  PetscCallMPI(MPI_Comm_size(PETSC_COMM_WORLD, &ranks));
  /* Multigrid halves the grid three times. */
  const problem task = {8 * (PetscInt)lround(sqrt((double)unknowns * ranks) / 8) + 1, steps};
  PetscCall(choose_solver(solver));
  PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%s,%d,%.0f,%d,", solver, ranks,
                        (double)task.side * (double)task.side / ranks, (int)steps));
  return compare(&task, seconds);
}

int main(int argc, char **argv) {
  PetscInt unknowns[MOST_CHOICES] = {1000}, steps[MOST_CHOICES] = {1};
  PetscInt sizes = MOST_CHOICES, lengths = MOST_CHOICES, count = MOST_CHOICES;
  PetscReal seconds = 1;
  char *names[MOST_CHOICES];
  PetscCall(PetscInitialize(&argc, &argv, NULL,
                            "Times solves with -sf_type basic and pcomm. Options:\n"
                            "  -solvers cg,chebyshev,asm,mg,gamg\n"
                            "  -unknowns N,...  for each rank\n"
                            "  -steps N,...     solves with each matrix\n"
                            "  -seconds S       for each line\n"));
  PetscCall(PetscOptionsGetIntArray(NULL, NULL, "-unknowns", unknowns, &sizes, NULL));
  PetscCall(PetscOptionsGetIntArray(NULL, NULL, "-steps", steps, &lengths, NULL));
  PetscCall(PetscOptionsGetStringArray(NULL, NULL, "-solvers", names, &count, NULL));
  PetscCall(PetscOptionsGetReal(NULL, NULL, "-seconds", &seconds, NULL));
  if (!count) PetscCall(PetscStrallocpy(solvers[0].name, &names[count++]));
  PetscCall(PetscPrintf(PETSC_COMM_WORLD,
                        "solver,ranks,unknowns,steps,iterations,same,pairs,basic_ms,"
                        "pcomm_ms,ratio,ratio_q1,ratio_q3\n"));
  for (PetscInt n = 0; n < count; n++) {
    for (PetscInt u = 0; u < PetscMax(sizes, 1); u++)
      for (PetscInt s = 0; s < PetscMax(lengths, 1); s++)
        PetscCall(run(names[n], unknowns[u], steps[s], (double)seconds));
    PetscCall(PetscFree(names[n]));
  }
  return PetscFinalize();
}
