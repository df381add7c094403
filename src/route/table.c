#include "route/route.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gpu/route.h"
#include "mpi/route.h"
#include "port/route.h"
#include "route/self.h"
#include "shm/cma.h"
#include "shm/route.h"

static const pcomm_route *const routes[PCOMM_ROUTE_COUNT] = {
    [PCOMM_ROUTE_SELF] = &pcomm_route_self,     [PCOMM_ROUTE_MEMORY] = &pcomm_route_memory,
    [PCOMM_ROUTE_CMA] = &pcomm_route_cma,       [PCOMM_ROUTE_SHM] = &pcomm_route_shm,
    [PCOMM_ROUTE_MPI] = &pcomm_route_mpi,       [PCOMM_ROUTE_PORT] = &pcomm_route_port,
    [PCOMM_ROUTE_STAGED] = &pcomm_route_staged,
};

_Static_assert(PCOMM_ROUTE_COUNT <= 8, "a message's `ruled_out` has a bit for each");

void pcomm_routes_inspect(pcomm_channel_info *info, pcomm_message *messages, size_t count) {
  for (pcomm_route_id id = 0; id < PCOMM_ROUTE_COUNT; id++)
    if (routes[id]->inspect) routes[id]->inspect(info, messages, count);
}

void pcomm_routes_heed(pcomm_message *message, uint8_t ruled_out) {
  for (pcomm_route_id id = 0; ruled_out >> id; id++)
    if ((ruled_out & ~message->ruled_out) >> id & 1)
      pcomm_rule_out(message, id, routes[id]->peer_cannot);
}

/* ---- Choosing ---- */

/* Messages share a link if they are equal in all but `number`. */
typedef struct {
  uint64_t envelope; /* the route, the direction, the sides and the peer */
  uint64_t group;    /* the step; then 0, or what sets it apart from the others of its envelope */
  uint32_t peer_channel, number;
  pcomm_message *message;
} candidate;

#define ENVELOPE_ROUTE 40
#define ENVELOPE_RECEIVES (UINT64_C(1) << 36)

static int by_link(const candidate *a, const candidate *b) {
  if (a->envelope != b->envelope) return PCOMM_COMPARE(a->envelope, b->envelope);
  if (a->peer_channel != b->peer_channel) return PCOMM_COMPARE(a->peer_channel, b->peer_channel);
  return PCOMM_COMPARE(a->group, b->group);
}

static int by_link_and_number(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  const int order = by_link(a, b);
  return order ? order : PCOMM_COMPARE(a->number, b->number);
}

static uint64_t envelope_of(pcomm_route_id id, const pcomm_message *message) {
  return (uint64_t)id << ENVELOPE_ROUTE | (message->is_send ? 0 : ENVELOPE_RECEIVES) |
         (uint64_t)message->side << 34 | (uint64_t)message->peer_side << 32 |
         (uint64_t)message->peer;
}

/* An empty message only orders its receiver after its sender, and only between like sides. */
static bool needs_link(const pcomm_message *message) {
  if (!pcomm_has_peer(message)) return false;
  if (message->counted)
    return message->side != PCOMM_SIDE_NOWHERE && message->peer_side != PCOMM_SIDE_NOWHERE;
  return message->bytes || (!message->partner && message->side == message->peer_side &&
                            message->side != PCOMM_SIDE_NOWHERE);
}

/* PCOMM_ROUTE_COUNT if there is none. */
static pcomm_route_id route_for(const pcomm_context *context, pcomm_message *message) {
  const bool to_self = message->peer == context->rank;
  for (pcomm_route_id id = 0; id < (to_self ? PCOMM_ROUTE_SELF + 1 : PCOMM_ROUTE_COUNT); id++) {
    const char *why = routes[id]->refuse(context, message);
    if (!why && context->by_id && (id == PCOMM_ROUTE_MPI || id == PCOMM_ROUTE_STAGED))
      why = PCOMM_NO_MPI_BY_ID;
    if (!why && !pcomm_route_allowed(&context->settings, id)) why = "PCOMM_ROUTES leaves it out";
    if (why)
      message->why[id] = why;
    else if (!(message->ruled_out >> id & 1))
      return id;
  }
  return PCOMM_ROUTE_COUNT;
}

void pcomm_message_reasons(const pcomm_message *message, char *text, size_t size) {
  *text = 0;
  if (!needs_link(message)) return;
  for (pcomm_route_id id = 0; id < (message->link ? message->link->route : PCOMM_ROUTE_COUNT);
       id++) {
    size_t used = strlen(text);
    if (message->why[id] && *message->why[id])
      (void)snprintf(text + used, size - used, "%snot %s: %s", used ? "; " : "",
                     id == PCOMM_ROUTE_CMA ? "in one copy"
                                           : pcomm_route_names[pcomm_route_choice(id)],
                     message->why[id]);
  }
}

static pcomm_status no_route(const pcomm_context *context, const pcomm_message *message) {
  char why[PCOMM_ERROR_SIZE];
  pcomm_message_reasons(message, why, sizeof why);
  return PCOMM_FAIL(message->short_of_memory ? PCOMM_ERR_NOMEM : PCOMM_ERR_UNSUPPORTED,
                    "rank %d has %s for %" PRIu64 " bytes %s rank %d with %s (%s)", context->rank,
                    message->short_of_memory ? "too little memory" : "no route", message->bytes,
                    message->is_send ? "to" : "from", message->peer,
                    pcomm_describe_tag(message->tag).text, why);
}

static pcomm_status find_candidates(const pcomm_context *context, pcomm_message *messages,
                                    size_t count, candidate *found, size_t *listed) {
  for (pcomm_message *message = messages; message < messages + count; message++) {
    message->link = NULL;
    if (!needs_link(message)) continue;
    const pcomm_route_id id = route_for(context, message);
    if (id == PCOMM_ROUTE_COUNT) return no_route(context, message);
    const uint64_t apart = routes[id]->alone && routes[id]->alone(message)
                               ? 2 + (uint64_t)message->number
                               : message->partner && message->combined;
    found[(*listed)++] =
        (candidate){envelope_of(id, message), (uint64_t)message->step << 33 | apart,
                    message->peer_channel, message->number, message};
  }
  pcomm_sort(found, *listed, sizeof *found, by_link_and_number);
  return PCOMM_OK;
}

/* The first link with the same envelope and step as `one`, but for the direction. It must join the
 * same two channels: another's data says nothing about this one's rounds. */
static pcomm_link *find_reverse(const candidate *found, size_t count, const candidate *one) {
  const candidate wanted = {one->envelope ^ ENVELOPE_RECEIVES, one->group >> 33 << 33,
                            one->peer_channel, 0, NULL};
  size_t low = 0;
  for (size_t high = count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if (by_link(&found[middle], &wanted) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low < count && found[low].envelope == wanted.envelope &&
                 found[low].peer_channel == one->peer_channel &&
                 found[low].message->step == one->message->step
             ? found[low].message->link
             : NULL;
}

static pcomm_status make_links(const candidate *found, size_t count, pcomm_binding *binding) {
  size_t links = 0;
  for (size_t i = 0; i < count; i++)
    links += !i || by_link(&found[i - 1], &found[i]);
  PCOMM_TRY(PCOMM_ALLOC(binding->members, count));
  PCOMM_TRY(PCOMM_RESERVE(binding->links, links));
  for (size_t i = 0; i < count; i++) {
    pcomm_message *message = binding->members[i] = found[i].message;
    if (!i || by_link(&found[i - 1], &found[i]))
      binding->links.at[binding->links.count++] =
          (pcomm_link){.route = (pcomm_route_id)(found[i].envelope >> ENVELOPE_ROUTE),
                       .is_send = message->is_send,
                       .side = message->side,
                       .peer_side = message->peer_side,
                       .peer = message->peer,
                       .step = message->step,
                       .messages = &binding->members[i]};
    message->link = &binding->links.at[binding->links.count - 1];
    message->link->count++;
  }
  for (pcomm_link *link = binding->links.at; link < binding->links.at + links; link++)
    link->reverse = find_reverse(found, count, &found[link->messages - binding->members]);
  return PCOMM_OK;
}

pcomm_status pcomm_routes_choose(const pcomm_context *context, pcomm_message *messages,
                                 size_t count, pcomm_binding *binding) {
  candidate *found;
  size_t listed = 0;
  PCOMM_TRY(PCOMM_ALLOC(found, count));
  pcomm_status status = find_candidates(context, messages, count, found, &listed);
  if (status == PCOMM_OK) status = make_links(found, listed, binding);
  free(found);
  return status;
}

/* ---- The hooks ---- */

pcomm_status pcomm_routes_open(pcomm_channel_info *info, pcomm_binding *binding, pcomm_link *links,
                               size_t count) {
  return routes[links->route]->open(info, links, count, &binding->states[links->route]);
}

pcomm_status pcomm_routes_connect(pcomm_channel_info *info, pcomm_link *link, const void *card) {
  const pcomm_route *route = routes[link->route];
  return route->connect ? route->connect(info, link, card) : PCOMM_OK;
}

void pcomm_routes_start(pcomm_binding *binding) {
  for (pcomm_route_id id = 0; id < PCOMM_ROUTE_COUNT; id++)
    if (binding->states[id] && routes[id]->start) routes[id]->start(binding->states[id]);
}

void pcomm_routes_finish(pcomm_binding *binding) {
  for (pcomm_route_id id = 0; id < PCOMM_ROUTE_COUNT; id++)
    if (binding->states[id] && routes[id]->finish) routes[id]->finish(binding->states[id]);
}

void pcomm_routes_release(pcomm_binding *binding) {
  for (pcomm_route_id id = 0; id < PCOMM_ROUTE_COUNT; id++)
    if (binding->states[id]) routes[id]->release(binding->states[id]);
  free(binding->links.at);
  free(binding->members);
  *binding = (pcomm_binding){0};
}
