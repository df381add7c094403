/* The two routes that the calling thread drives through MPI's requests. */
#ifndef PCOMM_MPI_ROUTE_H
#define PCOMM_MPI_ROUTE_H

#include "link/link.h"

/* Host memory anywhere. */
extern const pcomm_route pcomm_route_mpi;
/* Device memory at one end or both, by way of pinned memory. It blocks the host. */
extern const pcomm_route pcomm_route_staged;

/* A link's bytes go as messages of at most this many, since MPI 3 counts in int. */
#define PCOMM_MPI_PIECE (UINT64_C(1) << 30)

/* The `state` of a link on either route. */
typedef struct {
  uint64_t bytes;
  int tag, pieces; /* each piece has its own tag, because MPI_Startall keeps no order */
  bool owns_tags;
  /* A counted message that goes directly has one more piece, the last, for this header. */
  uint64_t *header;
} pcomm_mpi_link;

/* Carries those of `links` that are on either route. It starts after the mover that fills their
 * slots, and waits before it. It sets `mover`, to NULL if there are none, before it can fail. */
pcomm_status pcomm_mpi_mover(const pcomm_channel_info *info, const pcomm_links *links,
                             pcomm_mover **mover);

#endif
