/* A rendezvous is two nonblocking allreduces: of the subjects, and then of the votes. A rank that
 * runs out of patience in the first votes against and leaves, with both still open. A rank that
 * sees the first end knows that all have entered and will vote, so it can safely wait for the
 * second. */
#include <petsc/private/sfimpl.h>

#include <sched.h>

#include "rendezvous.h"

static PetscErrorCode await(int count, MPI_Request requests[], double patience, int *done) {
  const double until = MPI_Wtime() + patience;
  for (;;) {
    PetscCallMPI(MPI_Testall(count, requests, done, MPI_STATUSES_IGNORE));
    if (*done || (patience >= 0 && MPI_Wtime() >= until)) return PETSC_SUCCESS;
    (void)sched_yield();
  }
}

static bool subjects_agree(const pcomm_sf_rendezvous *self) {
  for (int i = 0; i < PCOMM_SF_SUBJECT_WORDS; i++)
    if (self->bounds[0][i] != -self->bounds[1][i]) return false;
  return true;
}

PetscErrorCode pcomm_sf_meet(pcomm_sf_rendezvous *self, pcomm_sf_subject subject, bool willing,
                             double patience, bool *met) {
  int done;
  *met = false;
  /* Some rank has not even come to the last one, and may never: do not wait for it again. */
  PetscCall(await(2, self->requests, patience < 0 ? patience : 0, &done));
  if (!done) return PETSC_SUCCESS;

  for (int i = 0; i < PCOMM_SF_SUBJECT_WORDS; i++) {
    self->bounds[0][i] = subject.words[i];
    self->bounds[1][i] = -subject.words[i];
  }
  PetscCallMPI(MPI_Iallreduce(MPI_IN_PLACE, self->bounds, 2 * PCOMM_SF_SUBJECT_WORDS, MPI_INT64_T,
                              MPI_MIN, self->comm, &self->requests[0]));
  PetscCall(await(1, &self->requests[0], patience, &done));
  self->vote = done && willing && subjects_agree(self);
  PetscCallMPI(MPI_Iallreduce(MPI_IN_PLACE, &self->vote, 1, MPI_INT, MPI_MIN, self->comm,
                              &self->requests[1]));
  if (!done) return PETSC_SUCCESS;
  PetscCall(await(1, &self->requests[1], -1, &done));
  *met = self->vote;
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_unsettled(pcomm_sf_rendezvous *self, bool *unsettled) {
  int done = self->requests[1] == MPI_REQUEST_NULL;
  if (!done) PetscCall(await(2, self->requests, 0, &done));
  *unsettled = !done;
  return PETSC_SUCCESS;
}
