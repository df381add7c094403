/* Which ranks of this node have departed or died. The hub may be gone, and cannot tell a dead rank
 * from one that is cut off. So each rank holds an empty file open until it departs, and the others
 * look for that in /proc. */
#ifndef PCOMM_BOOTSTRAP_TCP_PRESENCE_H
#define PCOMM_BOOTSTRAP_TCP_PRESENCE_H

#include "bootstrap/bootstrap.h"

/* Zero knows of no rank. */
typedef struct {
  bool held;
  int descriptor;
  pcomm_blobs peers; /* the files that this rank has been able to see */
} pcomm_presence;

/* Collective, once the context has its nodes. */
pcomm_status pcomm_presence_open(pcomm_context *context, pcomm_presence *presence);
/* Shows the others that this rank has departed. */
void pcomm_presence_end(pcomm_presence *presence);
/* Gives `otherwise` where it cannot tell, as for a rank in another PID namespace. */
bool pcomm_presence_has_ended(const pcomm_presence *presence, int rank, bool otherwise);
/* Follows pcomm_presence_end. */
void pcomm_presence_free(pcomm_presence *presence);

#endif
