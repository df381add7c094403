#include <petsc/private/sfimpl.h>

#include <dlfcn.h>
#include <pcomm/pcomm.h>
#include <string.h>

#include "twins.h"

call_counts calls;
PetscBool on_device;

/* ---- Counting ---- */

#define COUNTED(name, parameters, arguments, count)                                                \
  pcomm_status name parameters {                                                                   \
    const pcomm_status status = ((__typeof__(&name))dlsym(RTLD_NEXT, #name))arguments;             \
    if (status == PCOMM_OK) count;                                                                 \
    return status;                                                                                 \
  }

COUNTED(pcomm_context_create, (MPI_Comm comm, MPI_Info info, pcomm_context **context),
        (comm, info, context), calls.contexts++)
COUNTED(pcomm_context_free, (pcomm_context * *context), (context), calls.contexts--)
COUNTED(pcomm_channel_create, (pcomm_context * context, pcomm_channel **channel),
        (context, channel), calls.channels++)
COUNTED(pcomm_channel_free, (pcomm_channel * *channel), (channel), calls.channels--)
COUNTED(pcomm_commit, (pcomm_channel * channel), (channel), calls.commits++)
COUNTED(pcomm_start, (pcomm_channel * channel, pcomm_stream stream), (channel, stream),
        calls.starts++)

/* PETSc starts its persistent requests with this. So does pcomm, between nodes. */
static long requests, requests_of_plugin_twin;

int(MPI_Startall)(int count, MPI_Request all[]) {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libpetsc"))
    requests += count;
  return PMPI_Startall(count, all);
}

/* ---- Graphs ---- */

static PetscInt draw(PetscInt bound) {
  static unsigned short state[3];
  if (!state[2]) state[2] = (unsigned short)(PetscGlobalRank + 1);
  return (PetscInt)(nrand48(state) % bound);
}

/* Sets edge `i`, and says whether there is one. */
static bool make_edge(shape kind, PetscInt length, PetscInt i, int rank, int ranks, PetscInt *leaf,
                      PetscSFNode *root) {
  *leaf = i;
  switch (kind) {
  case SCATTERED:
    *leaf = draw(length);
    *root = (PetscSFNode){draw(ranks), draw(length)};
    return true;
  case RING: *root = (PetscSFNode){(rank + 1) % ranks, i + length / 4}; return i < length / 2;
  case ROWS:
    *root = (PetscSFNode){(rank + ranks - 1 + i / 20 % 3) % ranks,
                          (i + (length % 2 ? 60 : 7)) % length};
    return i % 20 < 17;
  default: *root = (PetscSFNode){0, length - 1 - i}; return rank == 1;
  }
}

PetscErrorCode set_graph(twins *self, shape kind, PetscInt length) {
  PetscInt *leaves, count = 0;
  PetscSFNode *roots;
  int rank, ranks;
  PetscCallMPI(MPI_Comm_rank(PetscObjectComm((PetscObject)self->sf[0]), &rank));
  PetscCallMPI(MPI_Comm_size(PetscObjectComm((PetscObject)self->sf[0]), &ranks));
  self->length = kind == LOPSIDED && rank > 1 ? 0 : length;
  PetscCall(PetscMalloc2(length, &leaves, length, &roots));
  for (PetscInt i = 0; i < length; i++)
    count += make_edge(kind, length, i, rank, ranks, &leaves[count], &roots[count]);
  for (int t = 0; t < 2; t++) {
    self->sf[t]->allow_multi_leaves = PETSC_TRUE; /* as in a VecScatter */
    PetscCall(PetscSFSetGraph(self->sf[t], self->length, count, leaves, PETSC_COPY_VALUES, roots,
                              PETSC_COPY_VALUES));
    PetscCall(PetscSFSetUp(self->sf[t]));
  }
  PetscCall(PetscFree2(leaves, roots));
  return PETSC_SUCCESS;
}

PetscErrorCode create_twins(MPI_Comm comm, shape kind, PetscInt length, twins *self) {
  PetscCall(PetscSFCreate(comm, &self->sf[0]));
  PetscCall(PetscSFCreate(comm, &self->sf[1]));
  PetscCall(PetscSFSetFromOptions(self->sf[0]));
  return set_graph(self, kind, length);
}

PetscErrorCode destroy_twins(twins *self) {
  PetscCall(PetscSFDestroy(&self->sf[0]));
  return PetscSFDestroy(&self->sf[1]);
}

/* ---- Operations ---- */

operation copy_of_reals(bool reduces) {
  return (operation){reduces, MPIU_REAL, MPI_REPLACE, .real = true};
}

operation sum_of_reals(bool reduces) {
  return (operation){reduces, MPIU_REAL, MPI_SUM, .real = true};
}

/* On the host the sums of these reals depend on their order. A GPU's atomics have no order. */
static void fill(void *data, size_t bytes, bool real) {
  for (size_t i = 0; !real && i < bytes; i++)
    ((unsigned char *)data)[i] = (unsigned char)(i % 4 ? 0 : draw(3));
  for (size_t i = 0; real && i < bytes / sizeof(PetscReal); i++)
    ((PetscReal *)data)[i] =
        on_device ? (PetscReal)(draw(9) - 4) : (PetscReal)(draw(2001) - 1000) / (draw(999) + 1);
}

/* Makes the source, or the target, of both twins. A vector holds the bytes, on either side. */
static PetscErrorCode create_arrays(const twins *self, operation *op, int which) {
  MPI_Aint lower, extent;
  PetscScalar *data[2];
  PetscCallMPI(MPI_Type_get_extent(op->unit, &lower, &extent));
  const PetscInt scalars =
      (PetscInt)((self->length * extent + sizeof(PetscScalar) - 1) / sizeof(PetscScalar));
  for (int t = 0; t < 2; t++) {
    Vec *array = &op->arrays[t][which];
    PetscCall(VecCreate(PETSC_COMM_SELF, array));
    PetscCall(VecSetSizes(*array, scalars, scalars));
    PetscCall(VecSetType(*array, on_device && !op->flipped[which] ? VECCUDA : VECSEQ));
    PetscCall(VecGetArrayWrite(*array, &data[t]));
  }
  fill(data[0], scalars * sizeof(PetscScalar), op->real);
  PetscCall(PetscArraycpy(data[1], data[0], scalars));
  for (int t = 0; t < 2; t++) {
    PetscCall(VecRestoreArrayWrite(op->arrays[t][which], &data[t]));
    PetscCall(VecGetArrayAndMemType(op->arrays[t][which], &op->data[t][which], NULL));
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode compare_arrays(operation *op, int which) {
  const PetscScalar *data[2];
  PetscInt scalars;
  for (int t = 0; t < 2; t++) {
    PetscCall(VecRestoreArrayAndMemType(op->arrays[t][which], &op->data[t][which]));
    PetscCall(VecGetArrayRead(op->arrays[t][which], &data[t]));
  }
  PetscCall(VecGetLocalSize(op->arrays[0][which], &scalars));
  EXPECT(!scalars ||
         !memcmp((const char *)data[0], (const char *)data[1], scalars * sizeof(PetscScalar)));
  for (int t = 0; t < 2; t++) {
    PetscCall(VecRestoreArrayRead(op->arrays[t][which], &data[t]));
    PetscCall(VecDestroy(&op->arrays[t][which]));
  }
  return PETSC_SUCCESS;
}

static void *array_of(const twins *self, const operation *op, int twin, bool target) {
  return self->length ? op->data[twin][target && !op->in_place] : NULL;
}

PetscErrorCode begin(const twins *self, operation *op) {
  for (int which = 0; which < 2 - op->in_place; which++)
    PetscCall(create_arrays(self, op, which));
  for (int t = 0; t < 2; t++) {
    const long before = requests;
    PetscCall((op->reduces ? PetscSFReduceBegin : PetscSFBcastBegin)(
        self->sf[t], op->unit, array_of(self, op, t, false), array_of(self, op, t, true), op->op));
    if (t == 0) requests_of_plugin_twin += requests - before;
  }
  return PETSC_SUCCESS;
}

PetscErrorCode end(const twins *self, operation *op) {
  for (int t = 0; t < 2; t++)
    PetscCall((op->reduces ? PetscSFReduceEnd : PetscSFBcastEnd)(
        self->sf[t], op->unit, array_of(self, op, t, false), array_of(self, op, t, true), op->op));
  for (int which = 0; which < 2 - op->in_place; which++)
    PetscCall(compare_arrays(op, which));
  return PETSC_SUCCESS;
}

PetscErrorCode repeat(const twins *self, operation op) {
  for (int round = 0; round < AFTER + 3; round++) {
    const long starts = calls.starts;
    const long before = requests_of_plugin_twin;
    PetscCall(begin(self, &op));
    PetscCall(end(self, &op));
    EXPECT(round < AFTER || (calls.starts == starts + 1 && requests_of_plugin_twin == before));
  }
  EXPECT(requests > 0); /* the basic twin's show that the count works */
  return PETSC_SUCCESS;
}
