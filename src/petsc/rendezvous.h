/* Finds out whether all ranks are at the same call, without waiting long for one that is not.
 *
 * pcomm's commits and frees block until every rank makes them. PETSc's begin and destroy do not, so
 * a program may make those in different orders, between its own blocking calls, or not at all on a
 * rank with nothing to send. A rendezvous that succeeds shows that it is safe to block. */
#ifndef PCOMM_PETSC_RENDEZVOUS_H
#define PCOMM_PETSC_RENDEZVOUS_H

#include "common.h"

#define PCOMM_SF_SUBJECT_WORDS 4

/* Names a call. */
typedef struct {
  int64_t words[PCOMM_SF_SUBJECT_WORDS];
} pcomm_sf_subject;

typedef struct {
  MPI_Comm comm; /* used for no other collective, except right after a success */
  MPI_Request requests[2];
  int64_t bounds[2][PCOMM_SF_SUBJECT_WORDS]; /* the subject and its negation, for one MPI_MIN */
  int vote;
} pcomm_sf_rendezvous;

/* Sets `met` on all ranks or on none: on all if they came with the same subject, each within the
 * others' `patience`, and all are `willing`. A negative patience has no end. */
PetscErrorCode pcomm_sf_meet(pcomm_sf_rendezvous *self, pcomm_sf_subject subject, bool willing,
                             double patience, bool *met);

/* Whether this rank has left a rendezvous that still needs its MPI to progress. */
PetscErrorCode pcomm_sf_unsettled(pcomm_sf_rendezvous *self, bool *unsettled);

#endif
