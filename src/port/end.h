/* What the proxy does for one end of a link on the port route.
 *
 * Each round, the payload travels one way as one or more pieces, and the credit the other, if the
 * link needs it. Each of those is one transfer. Rounds here count from 1 at the channel's first. */
#ifndef PCOMM_PORT_END_H
#define PCOMM_PORT_END_H

#include "link/link.h"
#include "net/connection.h"

typedef struct pcomm_port_end {
  /* Built by the route. */
  const pcomm_channel_info *info;
  const pcomm_link *link;
  pcomm_connection connection;
  uint64_t last_round;        /* the channel's round before its first */
  char *slot[2];              /* the wire's, from the first round on */
  uint64_t *credit;           /* a sender's */
  pcomm_transfer transfer[2]; /* all that this end posts in a round, from the first on */
  uint64_t posts, hears;      /* transfers in each round; either may be 0 */
  struct pcomm_port_end
      *first;       /* of the ends of its step, which keeps `packers` and `departures` */
  uint64_t packers; /* the senders among them whose tiles have flags */
  /* If the slot is device memory, its flag is written by the RDMA device, from these two words. */
  pcomm_connection loopback;
  pcomm_transfer flag[2];

  /* The proxy's. */
  uint64_t started;     /* rounds */
  uint64_t sent, heard; /* transfers */
  uint64_t departures;  /* rounds whose first piece has left, summed over those senders */
  uint64_t held;        /* since when its receives have waited for those; or 0 */
  uint64_t unheld;      /* they do not wait in rounds up to this one */
  size_t message;       /* this message of the round is being packed, */
  uint64_t position;    /* and has been seen up to this byte */
  pcomm_transfer rest;  /* of the transfer that is being posted */
  bool posting, busy;
  struct pcomm_port_end *next; /* busy one */
  /* If traced: since when it has been sending, listening and receiving; or 0. */
  uint64_t sending, polling, receiving;
  uint64_t carried[4]; /* a counted message's bytes, by round: several may wait to be logged */
} pcomm_port_end;

/* Does what can be done now. `activity` stays idle only if the end has finished every round
 * started. */
pcomm_status pcomm_port_advance(pcomm_port_end *end, pcomm_activity *activity);

/* The same, and logs what that has brought about. */
pcomm_status pcomm_port_advance_traced(pcomm_port_end *end, pcomm_activity *activity);

/* Whether it sends packets, and the first of the round after those started is in its slot. */
bool pcomm_port_sees_packets(const pcomm_port_end *end);

/* Where a slot's payload begins, in its plain form. */
uint64_t pcomm_port_payload_begin(const pcomm_link *link);

#endif
