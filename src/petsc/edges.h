/* A list of a forest's edges, and the moves along it within one rank: between an array and a
 * buffer of messages, or between the rank's own roots and leaves. They give the bits of PETSc's. */
#ifndef PCOMM_PETSC_EDGES_H
#define PCOMM_PETSC_EDGES_H

#include "common.h"

enum { PCOMM_SF_ROOTS, PCOMM_SF_LEAVES };

/* One end of each edge. */
typedef struct {
  const PetscInt *index; /* the forest's own; NULL in a buffer, where edge i is at i */
  PetscInt begin, end;   /* the span of the indices */
  bool consecutive;
} pcomm_sf_ends;

/* Edges whose roots and leaves are both consecutive. */
typedef struct {
  PetscInt first[2], count;
} pcomm_sf_run;

typedef struct {
  PetscInt count;
  pcomm_sf_ends ends[2];
  pcomm_sf_run *runs; /* NULL where they would be short */
  PetscInt run_count;
  bool runs_in_place; /* within one array, each run is its own target or lies apart from it */
  PetscSF helper; /* these edges as a forest of one rank, made when PETSc first has to move them */
  pcomm_stream helper_stream;
} pcomm_sf_edges;

PetscErrorCode pcomm_sf_edges_create(PetscInt count, const PetscInt *roots, const PetscInt *leaves,
                                     pcomm_sf_edges *self);
PetscErrorCode pcomm_sf_edges_destroy(pcomm_sf_edges *self);

/* Whether two spans of two arrays share a byte. */
bool pcomm_sf_overlap(const pcomm_sf_ends *a, const char *a_data, const pcomm_sf_ends *b,
                      const char *b_data, size_t unit_bytes);

/* Does `move` along the edges, in their order. On a device that follows PETSc's stream. */
PetscErrorCode pcomm_sf_edges_move(pcomm_sf_edges *self, const pcomm_sf_operation *move,
                                   PetscSF sf);

#endif
