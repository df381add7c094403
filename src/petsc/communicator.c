#include <petsc/private/sfimpl.h>

#include "communicator.h"

/* What is not closed with a group's last communicator may stay until PETSc ends, so wait longer. */
#define CLOSING_PATIENCE 20

/* An attribute of PETSc's own communicators, shared by those with the same ranks in the same order.
 * If the ranks do not meet to close it, their next communicator takes it over. */
typedef struct communicator {
  int users; /* the communicators that this rank has not freed */
  pcomm_sf_rendezvous rendezvous;
  pcomm_context *context;     /* NULL until it is needed */
  pcomm_sf_channel *channels; /* in the same order on all ranks */
  int64_t forests;
  struct communicator *next;
} communicator;

static int keyval = MPI_KEYVAL_INVALID;
static communicator *communicators; /* the oldest first */
static MPI_Comm world;              /* a reference to PETSc's copy of PETSC_COMM_WORLD */

/* ---- Channels ---- */

static PetscErrorCode free_channel(pcomm_sf_channel **link) {
  pcomm_sf_channel *channel = *link;
  PCOMM_CALL(pcomm_channel_free(&channel->handle));
  *link = channel->next;
  if (channel->retired) PetscCall(PetscFree(channel));
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_retire(pcomm_sf_channel **channel) {
  if (*channel && (*channel)->handle)
    (*channel)->retired = true;
  else
    PetscCall(PetscFree(*channel));
  *channel = NULL;
  return PETSC_SUCCESS;
}

/* Collective. */
static PetscErrorCode free_retired(communicator *self) {
  int count = 0, *retired;
  for (const pcomm_sf_channel *channel = self->channels; channel; channel = channel->next)
    count++;
  if (!count) return PETSC_SUCCESS;
  PetscCall(PetscMalloc1(count, &retired));
  count = 0;
  for (const pcomm_sf_channel *channel = self->channels; channel; channel = channel->next)
    retired[count++] = channel->retired;
  PetscCallMPI(
      MPI_Allreduce(MPI_IN_PLACE, retired, count, MPI_INT, MPI_MIN, self->rendezvous.comm));
  pcomm_sf_channel **link = &self->channels;
  for (int i = 0; i < count; i++)
    if (retired[i])
      PetscCall(free_channel(link));
    else
      link = &(*link)->next;
  PetscCall(PetscFree(retired));
  return PETSC_SUCCESS;
}

/* Collective. PETSc waits for a slow rank for ever, so this does too. And PETSc can stage device
 * arrays itself, or do better with a CUDA-aware MPI. The environment overrides both settings. */
static PetscErrorCode create_context(communicator *self) {
  MPI_Info info;
  PetscCallMPI(MPI_Info_create(&info));
  PetscCallMPI(MPI_Info_set(info, "pcomm_timeout", "0"));
  PetscCallMPI(MPI_Info_set(info, "pcomm_routes", "self,memory,shm,mpi,port"));
  const pcomm_status status = pcomm_context_create(self->rendezvous.comm, info, &self->context);
  PetscCallMPI(MPI_Info_free(&info));
  PCOMM_CALL(status);
  return PETSC_SUCCESS;
}

/* Collective. What pcomm has no memory or route for stays with PETSc. */
static PetscErrorCode add_channel(communicator *self, pcomm_sf_recorder record, void *data,
                                  pcomm_sf_channel **channel) {
  pcomm_channel *handle;
  PCOMM_CALL(pcomm_channel_create(self->context, &handle));
  PetscCall(record(data, handle));
  const pcomm_status status = pcomm_commit(handle);
  if (status == PCOMM_ERR_NOMEM || status == PCOMM_ERR_UNSUPPORTED) {
    PetscCall(PetscInfo(NULL, "pcomm: %s\n", pcomm_last_error()));
    PCOMM_CALL(pcomm_channel_free(&handle));
    return PETSC_SUCCESS;
  }
  PCOMM_CALL(status);
  PetscCall(PetscNew(channel));
  **channel = (pcomm_sf_channel){.handle = handle, .next = self->channels};
  self->channels = *channel;
  return PETSC_SUCCESS;
}

static PetscErrorCode find(MPI_Comm comm, communicator **self) {
  int found = 0;
  if (keyval != MPI_KEYVAL_INVALID) PetscCallMPI(MPI_Comm_get_attr(comm, keyval, self, &found));
  if (!found) *self = NULL;
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_commit(MPI_Comm comm, pcomm_sf_subject subject, bool willing,
                               pcomm_sf_recorder record, void *data, pcomm_sf_channel **channel) {
  communicator *self;
  bool met = false;
  *channel = NULL;
  PetscCall(find(comm, &self));
  if (self)
    PetscCall(pcomm_sf_meet(&self->rendezvous, subject, willing, (double)pcomm_sf.patience, &met));
  if (!met) return PETSC_SUCCESS;
  PetscCall(PetscLogEventBegin(pcomm_sf.commit_event, 0, 0, 0, 0));
  if (!self->context) PetscCall(create_context(self));
  PetscCall(free_retired(self));
  PetscCall(add_channel(self, record, data, channel));
  PetscCall(PetscLogEventEnd(pcomm_sf.commit_event, 0, 0, 0, 0));
  return PETSC_SUCCESS;
}

/* ---- Communicators ---- */

/* Collective. A forest may outlive PETSc with an operation that the program never ended. Its
 * channel cannot be freed, so then the context is left as that forest is. */
static PetscErrorCode free_context(communicator *self) {
  int open = 0;
  for (const pcomm_sf_channel *channel = self->channels; channel; channel = channel->next)
    open |= channel->open;
  PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &open, 1, MPI_INT, MPI_MAX, self->rendezvous.comm));
  if (open) return PETSC_SUCCESS;
  while (self->channels)
    PetscCall(free_channel(&self->channels));
  PCOMM_CALL(pcomm_context_free(&self->context));
  return PETSC_SUCCESS;
}

/* Frees the communicator's state, if all ranks meet for that. */
static PetscErrorCode try_to_close(communicator *self, double patience) {
  bool met;
  PetscCall(pcomm_sf_meet(&self->rendezvous, (pcomm_sf_subject){{-1}}, true, patience, &met));
  if (!met) return PETSC_SUCCESS;
  if (self->context) PetscCall(free_context(self));
  PetscCallMPI(MPI_Comm_free(&self->rendezvous.comm));
  communicator **link = &communicators;
  while (*link != self)
    link = &(*link)->next;
  *link = self->next;
  PetscCall(PetscFree(self));
  return PETSC_SUCCESS;
}

/* Under an earlier key, `value` went in PetscFinalize. MPI does not reuse a key that is still set.
 */
static int on_free(MPI_Comm comm, int key, void *value, void *extra) {
  communicator *self = value;
  (void)comm, (void)extra;
  if (key != keyval || --self->users) return MPI_SUCCESS;
  const double patience = CLOSING_PATIENCE * (double)pcomm_sf.patience;
  return try_to_close(self, patience) ? MPI_ERR_OTHER : MPI_SUCCESS;
}

/* Collective. */
static PetscErrorCode attach(MPI_Comm comm, communicator **self) {
  communicator **link = &communicators;
  for (int likeness; *link; link = &(*link)->next) {
    PetscCallMPI(MPI_Comm_compare(comm, (*link)->rendezvous.comm, &likeness));
    if (likeness == MPI_CONGRUENT) break;
  }
  if (!*link) {
    PetscCall(PetscNew(link));
    **link = (communicator){.rendezvous.requests = {MPI_REQUEST_NULL, MPI_REQUEST_NULL}};
    PetscCallMPI(MPI_Comm_dup(comm, &(*link)->rendezvous.comm));
  }
  *self = *link;
  (*self)->users++;
  PetscCallMPI(MPI_Comm_set_attr(comm, keyval, *self));
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_enrol(MPI_Comm comm, int64_t *number) {
  communicator *self;
  if (keyval == MPI_KEYVAL_INVALID) return PETSC_SUCCESS;
  PetscCall(find(comm, &self));
  if (!self) PetscCall(attach(comm, &self));
  *number = self->forests++;
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_any_unsettled(bool *unsettled) {
  *unsettled = false;
  for (communicator *self = communicators; self && !*unsettled; self = self->next)
    PetscCall(pcomm_sf_unsettled(&self->rendezvous, unsettled));
  return PETSC_SUCCESS;
}

/* The world's context is made now and kept, so that no solve pays for it and a bad setting shows at
 * once. */
PetscErrorCode pcomm_sf_communicators_open(void) {
  communicator *self;
  PetscCallMPI(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &keyval, NULL));
  PetscCall(PetscCommDuplicate(PETSC_COMM_WORLD, &world, NULL));
  PetscCall(attach(world, &self));
  PetscCall(create_context(self));
  return PETSC_SUCCESS;
}

/* Communicators were attached in blocking collectives, so their order suits all ranks. A try fails
 * only if it pairs with a rendezvous that another rank has left. */
PetscErrorCode pcomm_sf_communicators_close(void) {
  PetscCallMPI(MPI_Comm_free_keyval(&keyval));
  while (communicators)
    PetscCall(try_to_close(communicators, -1));
  PetscCall(PetscCommDestroy(&world));
  return PETSC_SUCCESS;
}
