/* What the bootstrap needs of whatever carries its messages, and the state that the two share. */
#ifndef PCOMM_BOOTSTRAP_CARRIER_H
#define PCOMM_BOOTSTRAP_CARRIER_H

#include "bootstrap/bootstrap.h"
#include "bootstrap/tcp/id.h"

/* Transfers in flight are numbered: the window of outgoing chunks, and then three more. */
enum {
  PCOMM_TRANSFER_WINDOW = 16,
  PCOMM_TRANSFER_CHUNK = PCOMM_TRANSFER_WINDOW, /* an incoming one */
  PCOMM_TRANSFER_SEND,
  PCOMM_TRANSFER_RECEIVE,
  PCOMM_TRANSFERS
};

/* Messages between two ranks with one tag stay in order. Only `depart` may block. */
typedef struct {
  /* A synchronous send is complete only once it has been received. */
  pcomm_status (*send)(pcomm_context *context, int transfer, int peer, int tag, size_t bytes,
                       bool synchronous);
  pcomm_status (*receive)(pcomm_context *context, int transfer, int peer, int tag);
  /* Finds a message that is waiting, or sets `peer` to -1. */
  pcomm_status (*probe)(pcomm_context *context, int tag, int *peer, size_t *bytes);
  /* A transfer that is not in flight is done. */
  pcomm_status (*test)(pcomm_context *context, int transfer, bool *done);
  /* Says that this rank no longer maps its peers' memory, and will send nothing more. */
  void (*depart)(pcomm_context *context);
  /* After a failure: whether the node's other ranks have all said so. */
  bool (*node_has_departed)(pcomm_context *context);
  /* Lets go of everything. After a failure that may take several calls: false means not yet. */
  bool (*close)(pcomm_context *context);
} pcomm_carrier;

/* Transfers use only these buffers, so callers keep their own memory whatever fails. */
typedef struct pcomm_bootstrap {
  const pcomm_carrier *carrier;
  pcomm_await what;
  uint32_t object;
  uint64_t waits, swaps; /* so far */
  MPI_Request requests[PCOMM_TRANSFERS];
  MPI_Comm duplicate; /* MPI may write it until the duplication is complete */
  struct pcomm_tcp *tcp;
  uint64_t *buffers[PCOMM_TRANSFERS];
  uint64_t own[PCOMM_TRANSFERS - PCOMM_TRANSFER_WINDOW][PCOMM_BOOTSTRAP_CHUNK / sizeof(uint64_t)];
} pcomm_bootstrap;

/* Gives the context `bootstrap`, and the buffers that agreements need. The window is allocated by
 * the first exchange of blobs. */
void pcomm_bootstrap_open(pcomm_context *context, pcomm_bootstrap *bootstrap,
                          const pcomm_carrier *carrier);
/* As the carrier's `close`. */
bool pcomm_bootstrap_close(pcomm_context *context);
/* Waits for a transfer with `peer`, or -1. */
pcomm_status pcomm_bootstrap_await(pcomm_context *context, int transfer, int peer);

/* mpi.c. Collective. Opens the bootstrap on a private copy of `comm`, and sets what the context
 * knows of MPI. */
pcomm_status pcomm_bootstrap_open_mpi(pcomm_context *context, pcomm_bootstrap *bootstrap,
                                      MPI_Comm comm);

/* tcp/carrier.c. Collective. Opens it by an id, for a context that has its rank and size. */
pcomm_status pcomm_bootstrap_open_tcp(pcomm_context *context, pcomm_bootstrap *bootstrap,
                                      const pcomm_rendezvous *rendezvous);
/* Collective, once such a context has its nodes. `node_has_departed` then works without rank 0. */
pcomm_status pcomm_bootstrap_watch_node(pcomm_context *context);

#endif
