/* What all files of the PETSc plug-in share. docs/petsc.md describes it. */
#ifndef PCOMM_PETSC_COMMON_H
#define PCOMM_PETSC_COMMON_H

#include <petsc/private/sfimpl.h>

#include <pcomm/pcomm.h>
#include <stdbool.h>

#if PETSC_VERSION_LT(3, 19, 0)
#define PETSC_SUCCESS 0
#endif

/* Turns a failure of pcomm's into a PETSc error. */
#define PCOMM_CALL(call)                                                                           \
  PetscCheck((call) == PCOMM_OK, PETSC_COMM_SELF, PETSC_ERR_LIB, "pcomm: %s", pcomm_last_error())

/* Set when the plug-in is loaded. */
typedef struct {
  PetscInt after;     /* -sf_pcomm_after */
  PetscReal patience; /* -sf_pcomm_patience */
  PetscBool device;   /* -sf_pcomm_device */
  PetscLogEvent commit_event, start_event;
} pcomm_sf_globals;

extern pcomm_sf_globals pcomm_sf;

/* One vertex's data: `bytes` of elements of the predefined type `element`, with no gaps. */
typedef struct {
  MPI_Datatype type, element;
  size_t bytes; /* 0 for any other datatype */
} pcomm_sf_unit;

typedef struct {
  char *data;
  PetscMemType memory;
} pcomm_sf_array;

/* One broadcast or reduction, as PETSc's begin and end describe it. */
typedef struct {
  bool reduces; /* it goes from the leaves to the roots */
  pcomm_sf_unit unit;
  pcomm_sf_array source, target;
  MPI_Op op;
} pcomm_sf_operation;

/* Whether pcomm can take this forest's device arrays. */
bool pcomm_sf_takes_device(PetscSF sf);

/* The stream on which PETSc now runs its kernels. */
PetscErrorCode pcomm_sf_stream(pcomm_stream *stream);

#endif
