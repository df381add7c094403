/* A forest of the plug-in's beside a basic one with the same graph. Each operation is done on both,
 * with the same fresh data, and must leave the same bits. */
#ifndef TEST_TWINS_H
#define TEST_TWINS_H

#include <petsc/private/sfimpl.h>

#include <stdbool.h>

#if PETSC_VERSION_LT(3, 19, 0)
#define PETSC_SUCCESS 0
#endif

#define EXPECT(condition)                                                                          \
  PetscCheck(condition, PETSC_COMM_SELF, PETSC_ERR_PLIB, "expected %s", #condition)

/* The value of -sf_pcomm_after. */
#define AFTER 2

/* The plug-in's calls of libpcomm, which pass through this program. */
typedef struct {
  long contexts, channels; /* alive */
  long commits, starts;
} call_counts;

extern call_counts calls;

/* Set by -device: arrays are on the GPU, unless a test says otherwise. */
extern PetscBool on_device;

typedef enum {
  SCATTERED, /* random edges to all ranks, with repeated roots and leaves */
  RING,      /* consecutive leaves on consecutive roots of the next rank, half a length further */
  ROWS,      /* runs from the rank and its neighbours; with an even length, they overlap in place */
  LOPSIDED   /* rank 0 has all roots and rank 1 all leaves; the others have no arrays */
} shape;

typedef struct {
  PetscSF sf[2];   /* the plug-in's, and the basic one */
  PetscInt length; /* of roots and leaves alike */
} twins;

typedef struct {
  bool reduces;
  MPI_Datatype unit;
  MPI_Op op;
  bool real;        /* the unit holds PetscReals; otherwise any bytes do */
  bool in_place;    /* the source is the target */
  bool flipped[2];  /* the source, or the target, is on the side that -device does not choose */
  Vec arrays[2][2]; /* for each twin, the source and the target */
  PetscScalar *data[2][2];
} operation;

PetscErrorCode set_graph(twins *self, shape kind, PetscInt length);
PetscErrorCode create_twins(MPI_Comm comm, shape kind, PetscInt length, twins *self);
PetscErrorCode destroy_twins(twins *self);

PetscErrorCode begin(const twins *self, operation *op);
/* Ends it, and compares the twins' arrays. */
PetscErrorCode end(const twins *self, operation *op);

/* Does `op` often enough to change over, and checks that pcomm then carries it, not PETSc. */
PetscErrorCode repeat(const twins *self, operation op);

operation copy_of_reals(bool reduces);
operation sum_of_reals(bool reduces);

#endif
