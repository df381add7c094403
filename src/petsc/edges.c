/* PETSc can do every move, but a call of it costs as much as a small message. So the two moves that
 * solvers repeat on the host, copies and sums of scalars, have loops here. */
#include <petsc/private/sfimpl.h>

#include <string.h>

#include "edges.h"

/* Below this mean length, indices are faster than runs. */
#define SHORTEST_RUNS 8

static inline PetscInt index_of(const pcomm_sf_ends *ends, PetscInt edge) {
  return ends->index ? ends->index[edge] : edge;
}

static pcomm_sf_ends survey(const PetscInt *index, PetscInt count) {
  if (!index || !count) return (pcomm_sf_ends){NULL, 0, count, true};
  pcomm_sf_ends ends = {index, index[0], index[0] + 1, true};
  for (PetscInt i = 1; i < count; i++) {
    ends.begin = PetscMin(ends.begin, index[i]);
    ends.end = PetscMax(ends.end, index[i] + 1);
    ends.consecutive &= index[i] == index[i - 1] + 1;
  }
  return ends;
}

/* Counts the runs, and writes them if there is a `runs`. */
static PetscInt find_runs(const pcomm_sf_edges *self, pcomm_sf_run *runs) {
  PetscInt found = 0;
  for (PetscInt i = 0; i < self->count; found++) {
    pcomm_sf_run run = {{index_of(&self->ends[0], i), index_of(&self->ends[1], i)}, 1};
    while (++i < self->count && index_of(&self->ends[0], i) == run.first[0] + run.count &&
           index_of(&self->ends[1], i) == run.first[1] + run.count)
      run.count++;
    if (runs) runs[found] = run;
  }
  return found;
}

PetscErrorCode pcomm_sf_edges_create(PetscInt count, const PetscInt *roots, const PetscInt *leaves,
                                     pcomm_sf_edges *self) {
  *self = (pcomm_sf_edges){.count = count, .ends = {survey(roots, count), survey(leaves, count)}};
  self->run_count = find_runs(self, NULL);
  if (self->run_count > count / SHORTEST_RUNS) return PETSC_SUCCESS;
  PetscCall(PetscMalloc1(self->run_count, &self->runs));
  (void)find_runs(self, self->runs);
  self->runs_in_place = true;
  for (PetscInt i = 0; i < self->run_count; i++) {
    const PetscInt distance = PetscAbsInt(self->runs[i].first[0] - self->runs[i].first[1]);
    self->runs_in_place &= !distance || distance >= self->runs[i].count;
  }
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_edges_destroy(pcomm_sf_edges *self) {
  PetscCall(PetscSFDestroy(&self->helper));
  PetscCall(PetscFree(self->runs));
  return PETSC_SUCCESS;
}

bool pcomm_sf_overlap(const pcomm_sf_ends *a, const char *a_data, const pcomm_sf_ends *b,
                      const char *b_data, size_t unit_bytes) {
  const uintptr_t a_base = (uintptr_t)a_data, b_base = (uintptr_t)b_data;
  return a->begin < a->end && b->begin < b->end &&
         a_base + (size_t)a->begin * unit_bytes < b_base + (size_t)b->end * unit_bytes &&
         b_base + (size_t)b->begin * unit_bytes < a_base + (size_t)a->end * unit_bytes;
}

/* ---- Copies and sums on the host ---- */

#define INLINE static inline __attribute__((always_inline))

INLINE void apply(char *restrict to, const char *restrict from, size_t bytes, bool sums) {
  if (!sums) memcpy(to, from, bytes);
  for (size_t i = 0; sums && i < bytes / sizeof(PetscReal); i++)
    ((PetscReal *)to)[i] += ((const PetscReal *)from)[i];
}

INLINE void move_each(const pcomm_sf_edges *self, const pcomm_sf_operation *move, size_t bytes,
                      bool sums) {
  const PetscInt *from = self->ends[move->reduces].index, *to = self->ends[!move->reduces].index;
  const char *source = move->source.data;
  char *target = move->target.data;
  const size_t count = (size_t)self->count;
  if (!to)
    for (size_t i = 0; i < count; i++)
      apply(target + i * bytes, source + (size_t)from[i] * bytes, bytes, sums);
  else if (!from)
    for (size_t i = 0; i < count; i++)
      apply(target + (size_t)to[i] * bytes, source + i * bytes, bytes, sums);
  else
    for (size_t i = 0; i < count; i++)
      apply(target + (size_t)to[i] * bytes, source + (size_t)from[i] * bytes, bytes, sums);
}

INLINE void move_on_host(const pcomm_sf_edges *self, const pcomm_sf_operation *move, bool sums) {
  const size_t bytes = move->unit.bytes;
  if (self->runs) {
    for (const pcomm_sf_run *run = self->runs; run < self->runs + self->run_count; run++) {
      const char *from = move->source.data + (size_t)run->first[move->reduces] * bytes;
      char *to = move->target.data + (size_t)run->first[!move->reduces] * bytes;
      if (to != from) apply(to, from, (size_t)run->count * bytes, sums);
    }
    return;
  }
  /* A constant size turns each edge into a few instructions. */
  switch (bytes) {
  case 4: move_each(self, move, 4, sums); break;
  case 8: move_each(self, move, 8, sums); break;
  case 16: move_each(self, move, 16, sums); break;
  case 24: move_each(self, move, 24, sums); break;
  case 32: move_each(self, move, 32, sums); break;
  default: move_each(self, move, bytes, sums);
  }
}

/* ---- All other moves ---- */

static PetscErrorCode create_helper(pcomm_sf_edges *self, PetscSF sf) {
  const pcomm_sf_ends *roots = &self->ends[PCOMM_SF_ROOTS], *leaves = &self->ends[PCOMM_SF_LEAVES];
  PetscSFNode *nodes;
  PetscCall(PetscMalloc1(self->count, &nodes));
  for (PetscInt i = 0; i < self->count; i++)
    nodes[i] = (PetscSFNode){.rank = 0, .index = index_of(roots, i)};
  PetscCall(PetscSFCreate(PETSC_COMM_SELF, &self->helper));
  PetscSF helper = self->helper;
  PetscCall(PetscSFSetGraph(helper, roots->end, self->count, NULL, PETSC_OWN_POINTER, nodes,
                            PETSC_OWN_POINTER));
  /* PetscSFSetGraph would sort the leaves, and so change the order of reductions. */
  helper->mine = (PetscInt *)leaves->index;
  helper->minleaf = leaves->begin;
  helper->maxleaf = leaves->end - 1;
  helper->backend = sf->backend;
  helper->unknown_input_stream = sf->unknown_input_stream;
  helper->use_gpu_aware_mpi = PETSC_TRUE; /* it has no messages to stage */
  helper->vscat.logging = PETSC_TRUE;     /* keeps its calls out of -log_view */
  return PETSC_SUCCESS;
}

static PetscErrorCode move_by_petsc(pcomm_sf_edges *self, const pcomm_sf_operation *move,
                                    PetscSF sf) {
  const pcomm_sf_array from = move->source, to = move->target;
  MPI_Datatype unit = move->unit.type;
  if (PetscMemTypeDevice(from.memory) || PetscMemTypeDevice(to.memory)) {
    /* A forest keeps the stream of its first use, and the channel takes the current one. */
    pcomm_stream stream;
    PetscCall(pcomm_sf_stream(&stream));
    if (stream != self->helper_stream) PetscCall(PetscSFDestroy(&self->helper));
    self->helper_stream = stream;
  }
  if (!self->helper) PetscCall(create_helper(self, sf));
  PetscCall((move->reduces ? PetscSFReduceWithMemTypeBegin : PetscSFBcastWithMemTypeBegin)(
      self->helper, unit, from.memory, from.data, to.memory, to.data, move->op));
  PetscCall((move->reduces ? PetscSFReduceEnd : PetscSFBcastEnd)(self->helper, unit, from.data,
                                                                 to.data, move->op));
  return PETSC_SUCCESS;
}

/* NOLINTBEGIN(misc-redundant-expression): each pair differs in some builds of PETSc */
static bool sums_scalars(const pcomm_sf_operation *move) {
  return (move->op == MPI_SUM || move->op == MPIU_SUM) &&
         (move->unit.element == MPIU_REAL || move->unit.element == MPIU_SCALAR);
}
/* NOLINTEND(misc-redundant-expression) */

PetscErrorCode pcomm_sf_edges_move(pcomm_sf_edges *self, const pcomm_sf_operation *move,
                                   PetscSF sf) {
  if (!self->count) return PETSC_SUCCESS;
  const pcomm_sf_array from = move->source, to = move->target;
  const bool on_host = PetscMemTypeHost(from.memory) && PetscMemTypeHost(to.memory);
  const bool apart = !pcomm_sf_overlap(&self->ends[move->reduces], from.data,
                                       &self->ends[!move->reduces], to.data, move->unit.bytes);
  if (on_host && move->op == MPI_REPLACE &&
      (apart || (from.data == to.data && self->runs_in_place)))
    move_on_host(self, move, false);
  else if (on_host && apart && sums_scalars(move))
    move_on_host(self, move, true);
  else
    PetscCall(move_by_petsc(self, move, sf));
  return PETSC_SUCCESS;
}
