/* The port route: movers fill and empty slots in registered memory and push triggers, and the proxy
 * carries each link over a connection of its own. */
#include "port/route.h"

#include <stdlib.h>

#include <pcomm/detail/packet.h>

#include "net/key.h"
#include "port/dispatcher.h"

#define APART 128
#define MOST_PIECES 16

_Static_assert(MOST_PIECES <= PCOMM_MOST_PIECES, "the transports must take that many");

typedef struct {
  pcomm_connection_card connection;
  uint64_t payload[2]; /* a receiver's: where the first two rounds land */
  pcomm_remote_key key;
} card;

_Static_assert(sizeof(card) <= PCOMM_CARD_BYTES, "the card must fit");

/* Memory that the ends carve up: first with no `memory`, to learn its size. */
typedef struct {
  char *memory;
  uint64_t used;
  pcomm_key key;
} area;

typedef struct {
  pcomm_context *context;
  pcomm_gpu *gpu;
  pcomm_arena *arena;
  pcomm_dispatcher *dispatcher;
  pcomm_port_end *ends;
  size_t count;
  area host, device; /* `device` is used only if the RDMA device can reach it */
  char no_key[PCOMM_CAUSE_BYTES];
} port;

/* ---- Memory ---- */

/* An empty message has no packet to show that its round has come, and a counted one may be empty.
 */
static pcomm_format format_for(const pcomm_link *link, const pcomm_settings *settings) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < link->count; i++) {
    if (!link->messages[i]->bytes || link->messages[i]->counted) return PCOMM_FORMAT_FLAGGED;
    bytes += link->messages[i]->bytes;
  }
  return link->side == PCOMM_SIDE_DEVICE && bytes <= settings->port_packet_limit
             ? PCOMM_FORMAT_PACKETS
             : PCOMM_FORMAT_FLAGGED;
}

/* A counted message travels alone and in one piece, which the proxy cuts short by its header. */
static bool is_counted(const pcomm_message *message) {
  return message->counted;
}

static bool has_tiles(const pcomm_link *link) {
  return link->side == PCOMM_SIDE_DEVICE && link->wire.format == PCOMM_FORMAT_FLAGGED;
}

/* MPI carries only host memory to a peer that the NIC does not reach. */
static bool should_be_direct(const port *self, const pcomm_link *link) {
  const pcomm_verdict *verdict = pcomm_endpoint_verdict(self->context, link->peer);
  return has_tiles(link) && !is_counted(link->messages[0]) &&
         (!verdict || verdict->state == PCOMM_REACHED);
}

static bool is_direct(const port *self, const pcomm_link *link) {
  return self->device.memory && should_be_direct(self, link);
}

static char *carve(area *from, uint64_t bytes) {
  char *memory = from->memory ? from->memory + from->used : NULL;
  from->used += pcomm_round_up(bytes, APART);
  return memory;
}

static uint64_t payload_bytes(const pcomm_link *link) {
  return pcomm_link_end(link) - pcomm_port_payload_begin(link);
}

/* Cuts a link's payload into equal pieces, alike at both ends. A GPU's packer takes them one by one
 * if the proxy can reach their flags. */
static void cut(const port *self, pcomm_port_end *end, pcomm_link *link) {
  pcomm_wire *wire = &link->wire;
  pcomm_cycle *cycle = link->is_send ? &end->connection.out : &end->connection.in;
  cycle->bytes = payload_bytes(link);
  uint64_t pieces = pcomm_min(cycle->bytes / self->context->settings.port_piece, MOST_PIECES);
  if (pieces > 1 && !is_counted(link->messages[0]))
    cycle->piece = pcomm_round_up(pcomm_div_up(cycle->bytes, pieces), APART);
  pieces = pcomm_cycle_pieces(cycle);
  end->posts = link->is_send ? pieces : !link->reverse;
  end->hears = link->is_send ? !link->reverse : pieces;
  if (!has_tiles(link) || is_direct(self, link)) return;
  wire->pieces = pieces;
  wire->piece = cycle->piece;
  if (!link->is_send) {
    wire->stride += (pieces - 1) * PCOMM_PIECE_FLAG_BYTES;
    return;
  }
  end->first->packers++;
  for (size_t m = 0; m < link->count; m++) {
    pcomm_message *message = link->messages[m];
    message->flags = wire->stride;
    wire->stride += sizeof(uint64_t) * pcomm_message_tiles(message);
  }
  wire->stride = pcomm_round_up(wire->stride, APART);
}

/* Gives an end its slots, a line of words, and room for the plain form of packets. */
static void furnish(port *self, pcomm_port_end *end, pcomm_link *link) {
  pcomm_wire *wire = &link->wire;
  bool packets = wire->format == PCOMM_FORMAT_PACKETS;
  area *home = is_direct(self, link) ? &self->device : &self->host;
  uint64_t room = packets ? pcomm_round_up(payload_bytes(link), APART) : 0;
  wire->slot = carve(home, 2 * wire->stride);
  char *plain = carve(&self->host, 2 * room);
  uint64_t *words = (void *)carve(&self->host, APART);
  if (!words) return;
  end->credit = wire->credit = link->is_send && !link->reverse ? words : NULL;
  *words = end->last_round;
  pcomm_cycle *cycle = link->is_send ? &end->connection.out : &end->connection.in;
  for (uint64_t i = 0; i < 2; i++) {
    end->slot[i] = wire->slot + (end->last_round + 1 + i) % 2 * wire->stride;
    cycle->buffer[i] = packets ? plain + i * room : end->slot[i] + pcomm_port_payload_begin(link);
    /* Flags lie at its beginning, and behind the payload. */
    const uint64_t behind = pcomm_link_end(link);
    if (home == &self->host) memset(end->slot[i], 0, pcomm_port_payload_begin(link));
    if (wire->pieces) memset(end->slot[i] + behind, 0, wire->stride - behind);
    /* Zero would pass for the flag of a round whose number is a multiple of 2^32. */
    for (uint64_t at = 0; packets && at < wire->stride / sizeof *words; at++)
      ((uint64_t *)(void *)end->slot[i])[at] = pcomm_packet(0, (uint32_t)end->last_round);
    end->flag[i] = (pcomm_transfer){.from = (char *)(words + i),
                                    .to = (uintptr_t)end->slot[i],
                                    .bytes = sizeof *words,
                                    .from_key = self->host.key.local,
                                    .to_key = home->key.remote};
  }
}

static pcomm_status try_direct(port *self, uint64_t bytes) {
  pcomm_region region;
  PCOMM_TRY(pcomm_arena_alloc(self->arena, PCOMM_REGION_DEVICE, 0, bytes, &region));
  PCOMM_TRY(pcomm_key_create(self->context, self->gpu, region.memory, bytes, PCOMM_KEY_DEVICE,
                             &self->device.key));
  self->device.memory = region.memory;
  return PCOMM_OK;
}

/* Puts the slots of large device links into device memory, if that is wanted and works. */
static void probe_direct(port *self, const pcomm_link *links) {
  pcomm_context *context = self->context;
  uint64_t bytes = 0;
  for (size_t i = 0; i < self->count; i++)
    if (should_be_direct(self, &links[i])) bytes += pcomm_round_up(2 * links[i].wire.stride, APART);
  if (!bytes || !context->settings.gpu_direct || try_direct(self, bytes) == PCOMM_OK) return;
  if (pcomm_context_notice(context, PCOMM_NOTICE_NO_GPU_DIRECT))
    pcomm_say("rank %d uses pinned memory despite PCOMM_GPU_DIRECT: %s", context->rank,
              pcomm_error_text());
}

static pcomm_status allocate(port *self, pcomm_link *links) {
  probe_direct(self, links);
  for (size_t i = 0; i < self->count; i++) {
    cut(self, &self->ends[i], &links[i]);
    furnish(self, &self->ends[i], &links[i]);
  }
  pcomm_region region;
  PCOMM_TRY(pcomm_arena_alloc(self->arena, PCOMM_REGION_PRIVATE,
                              PCOMM_ARENA_PINNED | PCOMM_ARENA_DIRTY, self->host.used, &region));
  self->host.memory = region.memory;
  if (pcomm_key_create(self->context, self->gpu, self->host.memory, self->host.used,
                       PCOMM_KEY_REPLAYED, &self->host.key) != PCOMM_OK)
    (void)snprintf(self->no_key, sizeof self->no_key, "%.*s", PCOMM_CAUSE_BYTES - 1,
                   pcomm_error_text());
  self->host.used = self->device.used = 0;
  for (size_t i = 0; i < self->count; i++)
    furnish(self, &self->ends[i], &links[i]);
  return PCOMM_OK;
}

/* ---- The route ---- */

static const pcomm_key *payload_key(const port *self, const pcomm_link *link) {
  return is_direct(self, link) ? &self->device.key : &self->host.key;
}

static pcomm_status open_connection(port *self, const pcomm_port_end *end, int peer,
                                    pcomm_connection *connection, pcomm_connection_card *offer) {
  const pcomm_link *link = end->link;
  connection->context = self->context;
  connection->gpu = self->gpu;
  connection->arena = self->arena;
  connection->peer = peer;
  connection->replayed = connection != &end->loopback;
  connection->in_key = payload_key(self, link)->local;
  connection->refusal[PCOMM_TRANSPORT_COPY] = "it serves only port channels";
  if (self->no_key[0]) connection->no_key = self->no_key;
  if (is_direct(self, link)) connection->refusal[PCOMM_TRANSPORT_MPI] = "PCOMM_GPU_DIRECT is on";
  return pcomm_connection_open(connection, offer);
}

static pcomm_status open_end(port *self, pcomm_port_end *end, pcomm_link *link) {
  card mine = {.key = payload_key(self, link)->remote};
  end->transfer[0].from_key = end->transfer[1].from_key = payload_key(self, link)->local;
  if (is_direct(self, link) && !link->is_send) {
    end->connection.flush = self->device.key.flush;
    PCOMM_TRY(open_connection(self, end, self->context->rank, &end->loopback, &mine.connection));
    PCOMM_TRY(pcomm_connection_connect(&end->loopback, &mine.connection));
  }
  PCOMM_TRY(open_connection(self, end, link->peer, &end->connection, &mine.connection));
  for (int i = 0; i < 2; i++)
    mine.payload[i] = (uintptr_t)end->connection.in.buffer[i];
  memcpy(link->card, &mine, sizeof mine);
  return pcomm_dispatcher_add(self->dispatcher, end, &link->wire);
}

/* A GPU's messages to another node are sure to come here, so it is worth looking for a NIC. */
static void port_inspect(pcomm_channel_info *info, pcomm_message *messages, size_t count) {
  bool needed = false;
  for (size_t i = 0; i < count; i++)
    needed |= messages[i].side == PCOMM_SIDE_DEVICE && !messages[i].peer_near;
  needed &= pcomm_route_allowed(&info->context->settings, PCOMM_ROUTE_PORT);
  const char *obstacle = pcomm_endpoint_obstacle(info->context, info->gpu, needed);
  for (size_t i = 0; obstacle && i < count; i++)
    pcomm_rule_out(&messages[i], PCOMM_ROUTE_PORT, obstacle);
}

static pcomm_status port_open(pcomm_channel_info *info, pcomm_link *links, size_t count,
                              void **state) {
  const pcomm_settings *settings = &info->context->settings;
  const char *obstacle = pcomm_endpoint_obstacle(info->context, info->gpu, true);
  if (obstacle) return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "%s", obstacle);
  port *self;
  PCOMM_TRY(PCOMM_ALLOC(self, 1));
  *state = self;
  self->context = info->context;
  self->gpu = info->gpu;
  self->arena = &info->arena;
  PCOMM_TRY(PCOMM_ALLOC(self->ends, count));
  self->count = count;
  for (size_t i = 0; i < count; i++) {
    pcomm_link *link = &links[i];
    link->wire.stride = pcomm_link_arrange(link, format_for(link, settings), info);
    link->state = &self->ends[i];
    self->ends[i].info = info;
    self->ends[i].link = link;
    self->ends[i].first = &self->ends[i];
    for (size_t other = i; other-- > 0 && self->ends[i].first == &self->ends[i];)
      if (links[other].step == link->step) self->ends[i].first = self->ends[other].first;
    self->ends[i].last_round = info->context->last_round;
  }
  pcomm_region gates;
  if (info->gated)
    PCOMM_TRY(pcomm_links_add_gates(info, links, count, PCOMM_REGION_PRIVATE, &gates));
  PCOMM_TRY(pcomm_dispatcher_join(self->context, self->gpu, &self->dispatcher));
  PCOMM_TRY(allocate(self, links));
  for (size_t i = 0; i < count; i++)
    PCOMM_TRY(open_end(self, &self->ends[i], &links[i]));
  return PCOMM_OK;
}

static pcomm_status port_connect(pcomm_channel_info *info, pcomm_link *link, const void *opaque) {
  pcomm_port_end *end = link->state;
  const card *peer = opaque;
  (void)info;
  for (int i = 0; i < 2; i++)
    end->transfer[i] = (pcomm_transfer){.from = end->connection.out.buffer[i],
                                        .to = peer->payload[i],
                                        .bytes = end->connection.out.bytes,
                                        .from_key = end->transfer[i].from_key,
                                        .to_key = peer->key,
                                        .note = PCOMM_NOTE_SIGNAL};
  return pcomm_connection_connect(&end->connection, &peer->connection);
}

static void port_finish(void *state) {
  port *self = state;
  if (self->dispatcher) pcomm_dispatcher_leave(self->dispatcher, self->ends, self->count);
  self->dispatcher = NULL;
}

static void port_release(void *state) {
  port *self = state;
  port_finish(self);
  for (size_t i = 0; i < self->count; i++) {
    pcomm_connection_close(&self->ends[i].connection);
    pcomm_connection_close(&self->ends[i].loopback);
  }
  pcomm_key_free(&self->host.key);
  pcomm_key_free(&self->device.key);
  free(self->ends);
  free(self);
}

/* Until a proof, whether the two ends have a transport in common shows only in their cards. */
static const char *port_refuse(const pcomm_context *context, const pcomm_message *message) {
  return pcomm_endpoint_peer_obstacle(context, message->peer);
}

void pcomm_port_describe(const pcomm_link *link, char *text, size_t size) {
  pcomm_connection_describe(&((const pcomm_port_end *)link->state)->connection, text, size);
}

const pcomm_route pcomm_route_port = {.inspect = port_inspect,
                                      .peer_cannot = "the peer has no transport",
                                      .refuse = port_refuse,
                                      .alone = is_counted,
                                      .open = port_open,
                                      .connect = port_connect,
                                      .finish = port_finish,
                                      .release = port_release};
