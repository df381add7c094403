/* The table of routes, and what they build for one channel. All calls are local: channel/commit.c
 * puts them together. */
#ifndef PCOMM_ROUTE_ROUTE_H
#define PCOMM_ROUTE_ROUTE_H

#include "link/link.h"

/* Movers start in this order and wait in the reverse, so that MPI carries full slots, and a
 * buffer has been sent before anything is combined into it. */
enum {
  PCOMM_MOVER_HOST,
  PCOMM_MOVER_CMA,
  PCOMM_MOVER_HOST_MPI,
  PCOMM_MOVER_GPU,
  PCOMM_MOVER_GPU_MPI,
  PCOMM_MOVERS
};

typedef struct {
  pcomm_mover *movers[PCOMM_MOVERS]; /* in that order, with no gaps */
  size_t count;
  uint32_t number;
  bool borrows; /* its movers belong to a task, or to the step's first run: do not destroy them */
  /* If it and all later steps can share one launch: the next one's program, on the device. */
  const struct pcomm_program *joins;
} pcomm_step;

/* Zero is an empty one. */
typedef struct {
  PCOMM_ARRAY(pcomm_link) links; /* by route, and within one the sends first */
  pcomm_message **members;       /* behind the links' `messages` */
  void *states[PCOMM_ROUTE_COUNT];
  /* By side: the counted receives to which nothing travels. They read their 0 from a blank slot. */
  pcomm_link idle[2];
  PCOMM_ARRAY(pcomm_step) steps;
  bool blocks; /* its rounds block the host */
} pcomm_binding;

/* ---- table.c ---- */

/* Before pairing: lets each route rule itself out. */
void pcomm_routes_inspect(pcomm_channel_info *info, pcomm_message *messages, size_t count);
/* After it: rules out what the other end has. */
void pcomm_routes_heed(pcomm_message *message, uint8_t ruled_out);

/* Gives each message that needs one its route and its link. The other ends choose alike. */
pcomm_status pcomm_routes_choose(const pcomm_context *context, pcomm_message *messages,
                                 size_t count, pcomm_binding *binding);

/* Opens `count` links, which are all that one route has; or connects one. */
pcomm_status pcomm_routes_open(pcomm_channel_info *info, pcomm_binding *binding, pcomm_link *links,
                               size_t count);
pcomm_status pcomm_routes_connect(pcomm_channel_info *info, pcomm_link *link, const void *card);

/* One hook of every route that has a state. Releasing also frees the links. */
void pcomm_routes_start(pcomm_binding *binding);
void pcomm_routes_finish(pcomm_binding *binding);
void pcomm_routes_release(pcomm_binding *binding);

/* Why a message did not take better routes, as "not route: reason; ...". */
void pcomm_message_reasons(const pcomm_message *message, char *text, size_t size);

/* ---- steps.c ---- */

/* Steps below this number run once in a round, in order. The others run after them, in the order
 * scheduled and as often as scheduled. To a step's links and movers, each of its runs is a round of
 * its own. */
#define PCOMM_SHARED_STEPS 64

typedef PCOMM_ARRAY(uint32_t) pcomm_schedule;

/* Makes the movers of the links, and leaves room for `tasks` more steps. */
pcomm_status pcomm_steps_build(pcomm_channel_info *info, pcomm_binding *binding,
                               const pcomm_schedule *schedule, size_t tasks);
/* As a mover's `call_off`, for all of them. */
bool pcomm_steps_call_off(const pcomm_binding *binding);
void pcomm_steps_free(pcomm_binding *binding);

#endif
