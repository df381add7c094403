/* The plug-in against PETSc's own forests. Needs -dll_append, and at least two ranks. */
#include <petsc/private/sfimpl.h>

#include <petscdmda.h>
#include <stdio.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "twins.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

static int rank, ranks;

/* Neither commutative nor associative. */
static void fold(void *in, void *inout, int *count, MPI_Datatype *type) {
  (void)type;
  for (int i = 0; i < *count; i++)
    ((PetscReal *)inout)[i] = ((PetscReal *)inout)[i] / 2 - ((PetscReal *)in)[i];
}

static PetscErrorCode repeat_both_ways(const twins *forests, operation op) {
  for (int reduces = 0; reduces < 2; reduces++) {
    op.reduces = reduces;
    PetscCall(repeat(forests, op));
  }
  return PETSC_SUCCESS;
}

/* With repeated targets, a GPU's copies race, in PETSc's own code too. */
static bool races(shape kind, MPI_Op op) {
  return on_device && kind == SCATTERED && op == MPI_REPLACE;
}

static PetscErrorCode every_operation(void) {
  MPI_Op own;
  PetscCallMPI(MPI_Op_create(fold, 0, &own));
  const MPI_Op of_reals[] = {MPI_REPLACE, MPI_SUM, MPIU_SUM, MPI_PROD, MPI_MIN, MPI_MAX, own};
  const MPI_Op of_integers[] = {MPI_REPLACE, MPI_SUM,  MPI_MAX, MPI_LAND, MPI_LOR,
                                MPI_LXOR,    MPI_BAND, MPI_BOR, MPI_BXOR};
  for (shape kind = SCATTERED; kind <= LOPSIDED; kind++) {
    twins forests;
    const long commits = calls.commits;
    PetscCall(create_twins(PETSC_COMM_WORLD, kind, 200, &forests));
    for (int i = 0; i < COUNT(of_reals) - (on_device ? 1 : 0); i++)
      if (!races(kind, of_reals[i]))
        PetscCall(repeat_both_ways(&forests, (operation){0, MPIU_REAL, of_reals[i], .real = true}));
    for (int i = 0; i < COUNT(of_integers); i++)
      if (!races(kind, of_integers[i]))
        PetscCall(repeat_both_ways(&forests, (operation){.unit = MPIU_INT, of_integers[i]}));
    EXPECT(calls.commits == commits + 4); /* the operation needs no channel of its own */
    if (!races(kind, MPI_REPLACE)) {
      PetscCall(repeat_both_ways(&forests, (operation){.unit = MPI_2INT, MPI_MAXLOC}));
      PetscCall(repeat_both_ways(&forests, (operation){.unit = MPI_2INT, MPI_MINLOC}));
    }
    PetscCall(destroy_twins(&forests));
  }
  PetscCallMPI(MPI_Op_free(&own));
  return PETSC_SUCCESS;
}

/* MPI gives each new type the handle of the one just freed. */
static PetscErrorCode units_of(const twins *forests, shape kind) {
  const int widths[] = {2, 3, 4, 5, 11};
  for (int i = 0; i < COUNT(widths); i++) {
    MPI_Datatype block, copy;
    PetscCallMPI(MPI_Type_contiguous(widths[i], MPIU_REAL, &block));
    PetscCallMPI(MPI_Type_commit(&block));
    PetscCallMPI(MPI_Type_dup(block, &copy));
    PetscCall(repeat_both_ways(forests, (operation){0, block, MPI_SUM, .real = true}));
    if (!races(kind, MPI_REPLACE))
      PetscCall(repeat_both_ways(forests, (operation){0, copy, MPI_REPLACE, .real = true}));
    PetscCallMPI(MPI_Type_free(&copy));
    PetscCallMPI(MPI_Type_free(&block));
    PetscCallMPI(MPI_Type_contiguous(widths[i], MPI_CHAR, &block));
    PetscCallMPI(MPI_Type_commit(&block));
    if (!races(kind, MPI_REPLACE))
      PetscCall(repeat_both_ways(forests, (operation){.unit = block, MPI_REPLACE}));
    PetscCallMPI(MPI_Type_free(&block));
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode units(void) {
  for (shape kind = SCATTERED; kind <= ROWS; kind++) {
    twins forests;
    PetscCall(create_twins(PETSC_COMM_WORLD, kind, 130, &forests));
    PetscCall(units_of(&forests, kind));
    PetscCall(destroy_twins(&forests));
  }
  return PETSC_SUCCESS;
}

/* These go from array to array in one copy. */
static PetscErrorCode long_messages(void) {
  twins forests;
  PetscCall(create_twins(PETSC_COMM_WORLD, RING, 30000, &forests));
  PetscCall(repeat_both_ways(&forests, copy_of_reals(false)));
  PetscCall(repeat_both_ways(&forests, sum_of_reals(false)));
  return destroy_twins(&forests);
}

static PetscErrorCode left_to_petsc(void) {
  const long commits = calls.commits;
  twins forests;
  operation op = copy_of_reals(false);
  PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 100, &forests));
  for (int round = 0; round < AFTER; round++) {
    PetscCall(begin(&forests, &op));
    PetscCall(end(&forests, &op));
  }
  op = (operation){.op = MPI_REPLACE};
  PetscCallMPI(MPI_Type_vector(2, 1, 1, MPI_INT, &op.unit));
  PetscCallMPI(MPI_Type_commit(&op.unit));
  for (int round = 0; round < AFTER + 3; round++) {
    PetscCall(begin(&forests, &op));
    PetscCall(end(&forests, &op));
  }
  PetscCallMPI(MPI_Type_free(&op.unit));
  EXPECT(calls.commits == commits);
  return destroy_twins(&forests);
}

/* At first only the last rank works in place, which the others cannot know. */
static PetscErrorCode in_place(void) {
  for (int graph = 0; graph < 3; graph++) {
    twins forests;
    PetscCall(create_twins(PETSC_COMM_WORLD, graph ? ROWS : SCATTERED, 300 + graph, &forests));
    for (int i = 0; i < 4; i++) {
      operation op = i % 2 ? sum_of_reals(false) : copy_of_reals(false);
      op.in_place = i / 2 || rank == ranks - 1;
      PetscCall(repeat_both_ways(&forests, op));
    }
    PetscCall(destroy_twins(&forests));
  }
  return PETSC_SUCCESS;
}

/* A long message whose source overlaps its target must send what the array held at begin. */
static PetscErrorCode overlapping_shift(void) {
  enum { LENGTH = 400000, SHIFT = LENGTH / 4 };
  static PetscInt array[LENGTH], other[LENGTH];
  twins forests;
  PetscCall(create_twins(PETSC_COMM_WORLD, RING, LENGTH, &forests));
  for (int round = 0; round < AFTER + 4; round++) {
    PetscInt *roots = round < AFTER ? other : array; /* PETSc's own code would race */
    for (int i = 0; i < LENGTH; i++)
      array[i] = (i + round) * ranks + rank;
    PetscCall(PetscSFReduceBegin(forests.sf[0], MPIU_INT, array, roots, MPI_REPLACE));
    PetscCall(PetscSFReduceEnd(forests.sf[0], MPIU_INT, array, roots, MPI_REPLACE));
    for (int i = 0; i < LENGTH / 2; i++)
      EXPECT(roots[SHIFT + i] == (i + round) * ranks + (rank + ranks - 1) % ranks);
  }
  return destroy_twins(&forests);
}

/* Each rank moves its arrays between host and device in its own rhythm, before and after commit. */
static PetscErrorCode changing_sides(void) {
  for (int i = 0; i < 4; i++) {
    twins forests;
    PetscCall(create_twins(PETSC_COMM_WORLD, i % 2 ? RING : ROWS, 500, &forests));
    for (int step = 0; step < 8; step++) {
      operation op = step < 4 ? copy_of_reals(false) : sum_of_reals(false);
      const int sides = 3 + step + (i / 2) * (rank + 1);
      op.flipped[0] = sides & 1;
      op.flipped[1] = sides & 2;
      PetscCall(repeat_both_ways(&forests, op));
    }
    PetscCall(destroy_twins(&forests));
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode several_in_flight(void) {
  for (shape kind = RING; kind <= LOPSIDED; kind++) {
    twins forests;
    operation ops[] = {copy_of_reals(false),
                       sum_of_reals(false),
                       sum_of_reals(true),
                       copy_of_reals(false),
                       {.unit = MPIU_INT, MPI_SUM}};
    PetscCall(create_twins(PETSC_COMM_WORLD, kind, 150, &forests));
    PetscCall(repeat(&forests, ops[0])); /* so pcomm and PETSc each have some in flight */
    for (int round = 0; round < AFTER + COUNT(ops); round++) {
      const long starts = calls.starts;
      for (int i = 0; i < COUNT(ops); i++)
        PetscCall(begin(&forests, &ops[i]));
      for (int i = 0; i < COUNT(ops); i++)
        PetscCall(end(&forests, &ops[(round + 2 * i) % COUNT(ops)]));
      EXPECT(calls.starts - starts == (round < AFTER ? 1 : COUNT(ops)));
    }
    PetscCall(destroy_twins(&forests));
  }
  return PETSC_SUCCESS;
}

/* Only rank 1 has leaves, so the others pass the same arrays to all three broadcasts. */
static PetscErrorCode nested_with_same_arrays(void) {
  enum { LENGTH = 20 };
  PetscInt roots[LENGTH], leaves[3][LENGTH], *targets[3];
  twins forests;
  PetscCall(create_twins(PETSC_COMM_WORLD, LOPSIDED, LENGTH, &forests));
  for (int i = 0; i < 3; i++)
    targets[i] = rank == 1 ? leaves[i] : NULL;
  for (int round = 0; round < AFTER + 3; round++) {
    const long starts = calls.starts;
    for (int i = 0; i < LENGTH; i++)
      roots[i] = 100 * round + i;
    PetscCall(PetscSFBcastBegin(forests.sf[0], MPIU_INT, roots, targets[0], MPI_REPLACE));
    for (int i = 1; i < 3; i++) {
      PetscCall(PetscSFBcastBegin(forests.sf[0], MPIU_INT, roots, targets[i], MPI_REPLACE));
      PetscCall(PetscSFBcastEnd(forests.sf[0], MPIU_INT, roots, targets[i], MPI_REPLACE));
    }
    PetscCall(PetscSFBcastEnd(forests.sf[0], MPIU_INT, roots, targets[0], MPI_REPLACE));
    EXPECT(round < AFTER || calls.starts == starts + 3);
    for (int i = 0; rank == 1 && i < 3 * LENGTH; i++)
      EXPECT(leaves[i / LENGTH][i % LENGTH] == 100 * round + LENGTH - 1 - i % LENGTH);
  }
  return destroy_twins(&forests);
}

/* PETSc applies the begin's operation to a rank's own edges, and the end's to the others. */
static PetscErrorCode end_with_another_operation(void) {
  twins forests;
  PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 100, &forests));
  for (int round = 0; round < AFTER + 2; round++) {
    operation op = sum_of_reals(false);
    PetscCall(begin(&forests, &op));
    op.op = MPI_MAX;
    PetscCall(end(&forests, &op));
  }
  return destroy_twins(&forests);
}

static PetscErrorCode reset_and_duplicate(void) {
  twins forests, copies;
  PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 100, &forests));
  PetscCall(repeat(&forests, sum_of_reals(true)));
  copies.length = forests.length;
  for (int t = 0; t < 2; t++) {
    PetscCall(PetscSFDuplicate(forests.sf[t], PETSCSF_DUPLICATE_GRAPH, &copies.sf[t]));
    PetscCall(PetscSFSetUp(copies.sf[t]));
    PetscCall(PetscSFReset(forests.sf[t]));
  }
  PetscCall(set_graph(&forests, SCATTERED, 70));
  PetscCall(repeat(&forests, sum_of_reals(true)));
  PetscCall(set_graph(&forests, RING, 90));
  PetscCall(repeat(&forests, sum_of_reals(true)));
  PetscCall(destroy_twins(&forests));
  PetscCall(repeat(&copies, sum_of_reals(true)));
  return destroy_twins(&copies);
}

/* As DMSetFromOptions does to a DM's forests. */
static PetscErrorCode type_after_set_up(void) {
  twins forests;
  PetscLayout layout;
  PetscSF gather;
  int all[64];
  PetscCall(PetscSFCreate(PETSC_COMM_WORLD, &forests.sf[0]));
  PetscCall(PetscSFCreate(PETSC_COMM_WORLD, &forests.sf[1]));
  PetscCall(set_graph(&forests, ROWS, 100));
  PetscCall(PetscSFSetFromOptions(forests.sf[0]));
  PetscCall(repeat(&forests, copy_of_reals(false)));
  PetscCall(destroy_twins(&forests));

  EXPECT(ranks <= COUNT(all));
  PetscCall(PetscLayoutCreateFromSizes(PETSC_COMM_WORLD, 1, ranks, 1, &layout));
  PetscCall(PetscSFCreate(PETSC_COMM_WORLD, &gather));
  PetscCall(PetscSFSetGraphWithPattern(gather, layout, PETSCSF_PATTERN_ALLGATHER));
  PetscCall(PetscSFSetUp(gather));
  PetscCall(PetscSFSetFromOptions(gather));
  PetscCall(PetscSFBcastBegin(gather, MPI_INT, &rank, all, MPI_REPLACE));
  PetscCall(PetscSFBcastEnd(gather, MPI_INT, &rank, all, MPI_REPLACE));
  for (int i = 0; i < ranks; i++)
    EXPECT(all[i] == i);
  PetscCall(PetscLayoutDestroy(&layout));
  return PetscSFDestroy(&gather);
}

/* Ranks destroy each forest at different times. The next commit after the last of them frees it. */
static PetscErrorCode channels_do_not_pile_up(void) {
  twins forests[2];
  PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 60, &forests[1]));
  for (int i = 0; i < 12; i++) {
    twins *older = &forests[(i + 1) % 2], *newer = &forests[i % 2];
    if (rank % 2) PetscCall(destroy_twins(older));
    PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 60 + i, newer));
    PetscCall(repeat(newer, copy_of_reals(false)));
    PetscCall(destroy_twins(older));
    EXPECT(calls.channels <= 2);
  }
  return destroy_twins(&forests[1]);
}

static PetscErrorCode subcommunicators(void) {
  twins whole, part;
  PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 80, &whole));
  PetscCall(repeat(&whole, sum_of_reals(false)));
  const long contexts = calls.contexts;
  MPI_Comm comm;
  PetscCallMPI(MPI_Comm_dup(PETSC_COMM_WORLD, &comm));
  PetscCall(create_twins(comm, ROWS, 80, &part));
  PetscCall(repeat(&part, sum_of_reals(true)));
  EXPECT(calls.contexts == contexts); /* a copy of the world shares its context */
  PetscCall(destroy_twins(&part));
  PetscCallMPI(MPI_Comm_free(&comm));
  for (int apart = 0; apart < ranks; apart++) {
    const bool alone = ranks > 2 && rank == apart;
    PetscCallMPI(MPI_Comm_split(PETSC_COMM_WORLD, alone, -rank, &comm));
    PetscCall(create_twins(comm, SCATTERED, 80, &part));
    if (apart % 2) PetscCallMPI(MPI_Comm_free(&comm));
    if (!alone) PetscCall(repeat(&part, sum_of_reals(true)));
    PetscCall(repeat(&whole, sum_of_reals(false)));
    EXPECT(calls.contexts == contexts + !alone);
    PetscCall(destroy_twins(&part));
    if (apart % 2 == 0) PetscCallMPI(MPI_Comm_free(&comm));
    EXPECT(calls.contexts == contexts);
  }
  return destroy_twins(&whole);
}

/* They share a context, which goes with the last of them, whichever a rank frees first. */
static PetscErrorCode communicators_of_one_group(void) {
  const long contexts = calls.contexts;
  twins forests[3];
  for (int i = 0; i < 3; i++) {
    MPI_Comm comm;
    PetscCallMPI(MPI_Comm_split(PETSC_COMM_WORLD, 0, -rank, &comm));
    PetscCall(create_twins(comm, ROWS, 60 + i, &forests[i]));
    PetscCallMPI(MPI_Comm_free(&comm));
    PetscCall(repeat(&forests[i], sum_of_reals(false)));
  }
  for (int i = 0; i < 2; i++)
    PetscCall(destroy_twins(&forests[(i + rank) % 2]));
  PetscCall(repeat(&forests[2], sum_of_reals(true)));
  EXPECT(calls.contexts == contexts + 1);
  PetscCall(destroy_twins(&forests[2]));
  EXPECT(calls.contexts == contexts);
  return PETSC_SUCCESS;
}

/* Leaf i of each rank reads root i of the next. The roots move three times, on rank 0 alone. */
static PetscErrorCode remapped_scatter(void) {
  enum { LENGTH = 24 };
  PetscInt map[LENGTH], shift = 0;
  VecScatter scatter;
  Vec x, y;
  IS from;
  const int next = (rank + 1) % ranks;
  PetscCall(VecCreateMPI(PETSC_COMM_WORLD, LENGTH, PETSC_DECIDE, &x));
  PetscCall(VecCreateSeq(PETSC_COMM_SELF, LENGTH, &y));
  PetscCall(ISCreateStride(PETSC_COMM_SELF, LENGTH, next * LENGTH, 1, &from));
  PetscCall(VecScatterCreate(x, from, y, NULL, &scatter));
  const long starts = calls.starts;
  for (int round = 0; round < AFTER + 6; round++) {
    PetscScalar *data;
    for (int i = 0; i < LENGTH; i++)
      map[i] = rank ? i : (i + 5) % LENGTH;
    if (round == 0 || round == AFTER + 2 || round == AFTER + 4) {
      PetscCall(VecScatterRemap(scatter, map, NULL));
      shift += next ? 0 : 5;
    }
    PetscCall(VecGetArray(x, &data));
    for (int i = 0; i < LENGTH; i++)
      data[i] = 1000 * round + LENGTH * rank + i;
    PetscCall(VecRestoreArray(x, &data));
    PetscCall(VecScatterBegin(scatter, x, y, INSERT_VALUES, SCATTER_FORWARD));
    PetscCall(VecScatterEnd(scatter, x, y, INSERT_VALUES, SCATTER_FORWARD));
    PetscCall(VecGetArray(y, &data));
    for (int i = 0; i < LENGTH; i++)
      EXPECT(data[i] == 1000 * round + LENGTH * next + (i + shift) % LENGTH);
    PetscCall(VecRestoreArray(y, &data));
  }
  EXPECT(calls.starts == starts + 6);
  PetscCall(VecScatterDestroy(&scatter));
  PetscCall(ISDestroy(&from));
  PetscCall(VecDestroy(&x));
  return VecDestroy(&y);
}

/* DMLocalToLocal remaps a copy of a scatter, and here works in place. */
static PetscErrorCode ghosts_of_a_grid(void) {
  const int cells = 10 * ranks;
  PetscInt first, count;
  PetscScalar **field;
  DM grid;
  Vec local;
  PetscCall(DMDACreate1d(PETSC_COMM_WORLD, DM_BOUNDARY_PERIODIC, cells, 2, 2, NULL, &grid));
  if (on_device) PetscCall(DMSetVecType(grid, VECCUDA));
  PetscCall(DMSetUp(grid));
  PetscCall(DMCreateLocalVector(grid, &local));
  PetscCall(DMDAGetCorners(grid, &first, NULL, NULL, &count, NULL, NULL));
  const long starts = calls.starts;
  for (int round = 0; round < AFTER + 3; round++) {
    PetscCall(DMDAVecGetArrayDOF(grid, local, &field));
    for (PetscInt i = first; i < first + count; i++)
      field[i][1] = -(field[i][0] = 1000 * round + i);
    PetscCall(DMDAVecRestoreArrayDOF(grid, local, &field));
    PetscCall(DMLocalToLocalBegin(grid, local, INSERT_VALUES, local));
    PetscCall(DMLocalToLocalEnd(grid, local, INSERT_VALUES, local));
    PetscCall(DMDAVecGetArrayDOF(grid, local, &field));
    for (PetscInt i = first - 2; i < first + count + 2; i++)
      EXPECT(field[i][0] == 1000 * round + (i + cells) % cells && field[i][1] == -field[i][0]);
    PetscCall(DMDAVecRestoreArrayDOF(grid, local, &field));
  }
  EXPECT(calls.starts == starts + 3);
  PetscCall(VecDestroy(&local));
  return DMDestroy(&grid);
}

/* ---- Programs that PETSc can run, but a blocking commit or free would hang ---- */

/* With short patience, how soon ranks change over depends on the machine's load. */
static PetscErrorCode repeat_until_carried(const twins *forests) {
  operation op = sum_of_reals(false);
  const long starts = calls.starts;
  for (int round = 0; calls.starts == starts; round++) {
    EXPECT(round < 100000);
    PetscCall(begin(forests, &op));
    PetscCall(end(forests, &op));
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode opposite_orders(void) {
  twins forests[2];
  operation ops[] = {sum_of_reals(false), sum_of_reals(false)};
  for (int i = 0; i < 2; i++) { /* PETSc takes a tag in the first use */
    PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 60 + 40 * i, &forests[i]));
    PetscCall(begin(&forests[i], &ops[i]));
    PetscCall(end(&forests[i], &ops[i]));
  }
  for (int carried = 0; carried < 2; carried++) {
    const long starts = calls.starts;
    for (int round = 0; round < 8; round++) {
      for (int i = 0; i < 2; i++)
        PetscCall(begin(&forests[(i + rank) % 2], &ops[(i + rank) % 2]));
      for (int i = 0; i < 2; i++)
        PetscCall(end(&forests[(i + rank) % 2], &ops[(i + rank) % 2]));
    }
    EXPECT(calls.starts - starts == 16 * carried);
    for (int i = 0; i < 2; i++)
      PetscCall(repeat_until_carried(&forests[i]));
  }
  for (int i = 0; i < 2; i++)
    PetscCall(destroy_twins(&forests[(i + rank) % 2]));
  return PETSC_SUCCESS;
}

static PetscErrorCode barrier_around_begin(void) {
  twins forests;
  operation op = sum_of_reals(false);
  PetscCall(create_twins(PETSC_COMM_WORLD, ROWS, 60, &forests));
  PetscCall(begin(&forests, &op)); /* a debugging PETSc has a barrier of its own in the first use */
  PetscCall(end(&forests, &op));
  for (int round = 0; round < 8; round++) {
    if (rank) PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
    PetscCall(begin(&forests, &op));
    if (!rank) PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
    PetscCall(end(&forests, &op));
  }
  PetscCall(repeat_until_carried(&forests));
  return destroy_twins(&forests);
}

/* The ranks with no edges make only the first call. So they have been to fewer rendezvous. */
static PetscErrorCode idle_ranks_stay_away(void) {
  twins forests;
  operation op = copy_of_reals(false);
  PetscCall(create_twins(PETSC_COMM_WORLD, LOPSIDED, 60, &forests));
  for (int round = 0; round < (rank < 2 ? 20 : 1); round++) {
    PetscCall(begin(&forests, &op));
    PetscCall(end(&forests, &op));
  }
  PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
  PetscCall(set_graph(&forests, ROWS, 60));
  PetscCall(repeat_until_carried(&forests));
  return destroy_twins(&forests);
}

/* PETSc frees its copy of a communicator with the last object on it. The ranks do not meet then, so
 * the next communicator of their group must take over what is left. */
static PetscErrorCode barrier_around_destroy(void) {
  const long contexts = calls.contexts;
  long channels = 0;
  for (int round = 0; round < 2; round++) {
    twins forests;
    MPI_Comm comm;
    PetscCallMPI(MPI_Comm_split(PETSC_COMM_WORLD, 0, -rank, &comm));
    PetscCall(create_twins(comm, ROWS, 60, &forests));
    PetscCall(repeat_until_carried(&forests));
    if (!round) channels = calls.channels;
    EXPECT(calls.contexts == contexts + 1 && calls.channels == channels);
    if (rank) PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
    PetscCall(destroy_twins(&forests));
    PetscCallMPI(MPI_Comm_free(&comm));
    if (!rank) PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
  }
  return PETSC_SUCCESS;
}

/* Only rank 0 keeps them, and with them PETSc's copies of the communicators. */
static PetscErrorCode forests_outlive_petsc(void) {
  MPI_Comm comms[2] = {PETSC_COMM_WORLD};
  PetscCallMPI(MPI_Comm_split(PETSC_COMM_WORLD, 0, -rank, &comms[1]));
  for (int i = 0; i < 2; i++) {
    twins forests;
    PetscCall(create_twins(comms[i], ROWS, 60, &forests));
    PetscCall(repeat_until_carried(&forests));
    if (rank) PetscCall(destroy_twins(&forests));
  }
  PetscCallMPI(MPI_Comm_free(&comms[1]));
  return PETSC_SUCCESS;
}

/* ---- Running them ---- */

typedef struct {
  const char *name;
  PetscErrorCode (*run)(void);
} test;

#define TEST(name)                                                                                 \
  { #name, name }

static const test orderly[] = {
    TEST(every_operation),
    TEST(units),
    TEST(long_messages),
    TEST(left_to_petsc),
    TEST(in_place),
    TEST(overlapping_shift),
    TEST(changing_sides),
    TEST(several_in_flight),
    TEST(nested_with_same_arrays),
    TEST(end_with_another_operation),
    TEST(reset_and_duplicate),
    TEST(type_after_set_up),
    TEST(channels_do_not_pile_up),
    TEST(subcommunicators),
    TEST(communicators_of_one_group),
    TEST(remapped_scatter),
    TEST(ghosts_of_a_grid),
};

static const test disorderly[] = {TEST(opposite_orders), TEST(barrier_around_begin),
                                  TEST(idle_ranks_stay_away), TEST(barrier_around_destroy)};

static const test leaky[] = {TEST(forests_outlive_petsc)};

static PetscErrorCode skip_without_gpu(void) {
  PetscCall(PetscPushErrorHandler(PetscReturnErrorHandler, NULL));
  const bool missing = PetscDeviceInitialize(PETSC_DEVICE_CUDA);
  PetscCall(PetscPopErrorHandler());
  if (!missing) return PETSC_SUCCESS;
  puts("skipped: PETSc finds no GPU");
  PetscCall(PetscFinalize());
  PetscCallMPI(MPI_Finalize());
  exit(77);
}

/* One life of PETSc, which must end with nothing of pcomm's left. */
static PetscErrorCode live(int argc, char **argv, const test tests[], int count,
                           const char *patience) {
  if (tests != leaky) PetscCall(PetscOptionsSetValue(NULL, "-malloc_dump", NULL));
  PetscCall(PetscOptionsSetValue(NULL, "-sf_type", "pcomm"));
  PetscCall(PetscOptionsSetValue(NULL, "-sf_pcomm_after", PetscStringize(AFTER)));
  PetscCall(PetscOptionsSetValue(NULL, "-sf_pcomm_patience", patience));
  PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
  PetscCall(PetscOptionsGetBool(NULL, NULL, "-device", &on_device, NULL));
  if (on_device) PetscCall(skip_without_gpu());
  for (int i = 0; i < count; i++) {
    const bool skipped = tests[i].run == (on_device ? in_place : changing_sides);
    if (!skipped) PetscCall(tests[i].run());
    if (!rank) printf("%s: %s\n", tests[i].name, skipped ? "skipped on this side" : "passed");
  }
  PetscCall(PetscFinalize());
  if (!calls.contexts && !calls.channels) return PETSC_SUCCESS;
  fprintf(stderr, "PetscFinalize left %ld contexts and %ld channels\n", calls.contexts,
          calls.channels);
  return PETSC_ERR_PLIB;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (live(argc, argv, orderly, COUNT(orderly), "60")) MPI_Abort(MPI_COMM_WORLD, 1);
  if (live(argc, argv, disorderly, COUNT(disorderly), "0.02")) MPI_Abort(MPI_COMM_WORLD, 1);
#ifdef __SANITIZE_ADDRESS__
  __lsan_disable();
#endif
  if (live(argc, argv, leaky, COUNT(leaky), "0.02")) MPI_Abort(MPI_COMM_WORLD, 1);
#ifdef __SANITIZE_ADDRESS__
  __lsan_enable();
#endif
  MPI_Finalize();
  return 0;
}
