/* The hub: a thread in rank 0's process, to which each rank has its one connection. It admits the
 * ranks, passes their frames on, and tells them when one has gone. */
#ifndef PCOMM_BOOTSTRAP_TCP_HUB_H
#define PCOMM_BOOTSTRAP_TCP_HUB_H

#include "bootstrap/tcp/socket.h"

/* Connections that have yet to show the password. One more drives out the oldest. */
#define PCOMM_HUB_CALLERS 32

typedef struct pcomm_hub pcomm_hub;

/* Takes over `listener`, even if it fails. `own` becomes rank 0's connection. */
pcomm_status pcomm_hub_start(const pcomm_rendezvous *rendezvous, int listener, int size,
                             pcomm_socket *own, pcomm_hub **hub);
/* Follows the close of rank 0's connection, which ends the thread. Accepts NULL. */
void pcomm_hub_free(pcomm_hub *hub);

#endif
