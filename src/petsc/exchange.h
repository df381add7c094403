/* Carries one operation at a time on a channel. The steps and their order are those of PETSc's
 * basic forest, so the results are too: begin packs, starts and does the rank's own edges; end
 * waits and unpacks. A channel knows only the bytes that go to each peer. So no rank has to tell
 * another when its arrays, their kind of memory, the indices or the operation change. */
#ifndef PCOMM_PETSC_EXCHANGE_H
#define PCOMM_PETSC_EXCHANGE_H

#include "communicator.h"
#include "edges.h"

/* A forest's edges, as one rank sees them. */
typedef struct {
  PetscSF sf;
  bool known;
  pcomm_sf_edges remote[2]; /* between the roots and a buffer; between a buffer and the leaves */
  pcomm_sf_edges local;
} pcomm_sf_graph;

/* The messages that go one way, back to back. */
typedef struct {
  size_t count, bytes;
  pcomm_sf_array buffer;
  const char *base; /* of their movable: the buffer, or a part of the program's array */
} pcomm_sf_messages;

typedef struct {
  pcomm_sf_graph *graph;
  pcomm_sf_operation operation; /* the latest */
  pcomm_sf_channel *channel;
  pcomm_sf_messages sends, receives;
} pcomm_sf_exchange;

PetscErrorCode pcomm_sf_graph_forget(pcomm_sf_graph *graph);

/* Notes where the operation's arrays are. Both buffers go on the device if either ever was. */
void pcomm_sf_exchange_observe(pcomm_sf_exchange *self);

/* Sets `channel` on all ranks or on none, as pcomm_sf_commit does. */
PetscErrorCode pcomm_sf_exchange_commit(pcomm_sf_exchange *self, pcomm_sf_subject subject);
PetscErrorCode pcomm_sf_exchange_begin(pcomm_sf_exchange *self);
PetscErrorCode pcomm_sf_exchange_end(pcomm_sf_exchange *self);

/* Local. */
PetscErrorCode pcomm_sf_exchange_destroy(pcomm_sf_exchange *self);

#endif
