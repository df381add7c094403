/* The context that the forests of one group of ranks share, and the lives of its channels. */
#ifndef PCOMM_PETSC_COMMUNICATOR_H
#define PCOMM_PETSC_COMMUNICATOR_H

#include "rendezvous.h"

/* A committed channel. It outlives its forest, whose end is no time for a collective. */
typedef struct pcomm_sf_channel {
  pcomm_channel *handle; /* NULL once PETSc is finalised */
  bool open;             /* it is between a start and its wait */
  bool retired;          /* its forest has let go of it */
  struct pcomm_sf_channel *next;
} pcomm_sf_channel;

typedef PetscErrorCode (*pcomm_sf_recorder)(void *data, pcomm_channel *channel);

/* For when PETSc is initialised and finalised. Collective on PETSC_COMM_WORLD. */
PetscErrorCode pcomm_sf_communicators_open(void);
PetscErrorCode pcomm_sf_communicators_close(void);

/* Gives a forest a number that is the same on all ranks. Collective, and may block. */
PetscErrorCode pcomm_sf_enrol(MPI_Comm comm, int64_t *number);

/* If all ranks meet, commits a channel that `record` fills, and frees those that all have retired.
 * Otherwise `channel` is NULL on every rank. A subject's first word is its forest's number. */
PetscErrorCode pcomm_sf_commit(MPI_Comm comm, pcomm_sf_subject subject, bool willing,
                               pcomm_sf_recorder record, void *data, pcomm_sf_channel **channel);

/* Local. */
PetscErrorCode pcomm_sf_retire(pcomm_sf_channel **channel);

/* As pcomm_sf_unsettled, for all communicators. */
PetscErrorCode pcomm_sf_any_unsettled(bool *unsettled);

#endif
