/* Both ends of a message hear each other's description, and come to the same conclusions. */
#include "channel/channel.h"

#include <inttypes.h>

#include "gpu/peers.h"

/* A message within this part of the packet limit always goes as packets. */
#define SMALL_SHARE 64
/* The tiles that the counted messages of all a GPU's ranks share, and the most for one of them. An
 * empty tile still costs a look at its count, so there are few enough to run side by side. */
#define COUNTED_TILES 1024
#define MOST_COUNTED_TILES 512
#define LEAST_COUNTED_TILES 8
/* Between nodes so many keep up with PCIe. */
#define FAR_COUNTED_TILES 32
#define LARGEST_TILE (UINT64_C(1) << 29)

typedef struct {
  uint64_t bytes, unit;
  uint64_t extent[PCOMM_MAX_RANK];
  uint64_t device_bytes;   /* all that the rank's GPU sends to others in a round */
  uint64_t capacity, item; /* if counted */
  uint64_t counted_bytes;  /* the capacity of all the channel's counted sends */
  uint32_t message;        /* its place in the rank's channel */
  uint32_t channel;        /* that one's place in the rank's set */
  uint32_t turn;           /* the set's earlier channels that have an allreduce of several steps */
  uint32_t step, signature;
  pcomm_element element;
  uint8_t rank, order[PCOMM_MAX_RANK]; /* the order of dimensions that suits its memory */
  uint8_t side, ruled_out;
  bool is_array, exact, accumulates, pinnable;
  bool contiguous, contiguous_in_order;
  bool counted, is_slot;
} description;

_Static_assert(sizeof(description) % 8 == 0, "pairing needs that");

/* ---- Describing ---- */

static bool holds_host_memory(const pcomm_channel *channel) {
  return channel->memory.pageable || channel->memory.pinned;
}

static bool is_contiguous_in(const pcomm_shape *shape, const uint8_t *order) {
  uint64_t bytes = shape->unit;
  for (int d = shape->rank; d-- > 0; bytes *= shape->extent[order[d]])
    if (shape->stride[order[d]] != (int64_t)bytes) return false;
  return bytes != 0;
}

static void describe_buffer(const pcomm_message *message, description *out) {
  const pcomm_buffer *buffer = &message->buffer;
  const pcomm_shape *shape = &buffer->shape;
  out->bytes = buffer->layout.bytes;
  out->unit = shape->unit;
  memcpy(out->extent, shape->extent, sizeof out->extent);
  out->step = message->step;
  out->signature = message->signature;
  out->element = buffer->element;
  out->rank = (uint8_t)shape->rank;
  out->is_array = shape->is_array;
  out->exact = message->exact;
  out->counted = message->counted;
  out->capacity = message->count.capacity;
  out->item = message->count.item;
  out->is_slot = message->is_slot;
  out->accumulates = message->op != PCOMM_OP_NONE;
  out->contiguous = pcomm_layout_is_contiguous(&buffer->layout) && !out->accumulates;
  if (!shape->is_array || !out->bytes) return;
  pcomm_shape_best_order(shape, out->order);
  out->contiguous_in_order = is_contiguous_in(shape, out->order) && !out->accumulates;
}

/* An empty message goes with the rest of its channel, so that it never makes a device channel block
 * the host. */
static uint8_t side_for_empty(const pcomm_channel *channel) {
  return channel->info.gpu            ? PCOMM_SIDE_DEVICE
         : holds_host_memory(channel) ? PCOMM_SIDE_HOST
                                      : PCOMM_SIDE_NOWHERE;
}

static bool is_later_step(const pcomm_message *message) {
  return message->tag == PCOMM_TAG_COLLECTIVE && message->step;
}

static void describe_channel(pcomm_channel *channel, pcomm_pairing *pairing, uint32_t *turn) {
  const pcomm_context *context = channel->info.context;
  pcomm_message *messages = channel->messages.at;
  uint64_t device_bytes = 0, counted_bytes = 0;
  const size_t first = pairing->ends.count;
  bool takes_turn = false;
  for (size_t i = 0; i < channel->messages.count; i++) {
    pcomm_message *message = &messages[i];
    if (!pcomm_has_peer(message)) continue;
    const uint64_t key = (uint32_t)message->tag | (message->is_send ? 0 : PCOMM_KEY_RECEIVES);
    description *mine = pcomm_pairing_add(pairing, message->peer, key);
    mine->message = (uint32_t)i;
    mine->channel = channel->info.number - channel->info.commit;
    mine->turn = *turn;
    takes_turn |= is_later_step(message);
    describe_buffer(message, mine);
    if (message->side == PCOMM_SIDE_NOWHERE) message->side = side_for_empty(channel);
    message->peer_near = pcomm_is_near(context, message->peer);
    message->contiguous = mine->contiguous || mine->contiguous_in_order; /* at best */
    if (message->is_send && message->side == PCOMM_SIDE_DEVICE && message->peer != context->rank)
      device_bytes += message->counted ? 0 : mine->bytes;
    if (message->is_send && message->counted) counted_bytes += mine->bytes;
  }
  pcomm_routes_inspect(&channel->info, messages, channel->messages.count);
  for (size_t i = first; i < pairing->ends.count; i++) {
    description *mine = pcomm_pairing_record(pairing, i);
    mine->side = messages[mine->message].side;
    mine->ruled_out = messages[mine->message].ruled_out;
    mine->pinnable = messages[mine->message].pinnable;
    mine->device_bytes = device_bytes;
    mine->counted_bytes = counted_bytes;
  }
  *turn += takes_turn;
}

pcomm_status pcomm_channels_describe(pcomm_channel *first, pcomm_pairing *pairing) {
  size_t count = 0;
  uint32_t turn = 0;
  PCOMM_FOR_SET (channel, first)
    count += channel->messages.count;
  *pairing = (pcomm_pairing){.size = sizeof(description), .directed = true};
  PCOMM_TRY(pcomm_pairing_reserve(pairing, count));
  PCOMM_FOR_SET (channel, first)
    describe_channel(channel, pairing, &turn);
  return PCOMM_OK;
}

/* ---- Comparing ---- */

typedef struct {
  char text[PCOMM_MAX_RANK * 24];
} extents_text;

static extents_text describe_extents(const description *end) {
  extents_text out = {"1"};
  for (int d = 0, used = 0; d < end->rank; d++)
    used += snprintf(out.text + used, sizeof out.text - (size_t)used, "%s%" PRIu64, d ? " x " : "",
                     end->extent[d]);
  return out;
}

static bool same_extents(const description *send, const description *receive) {
  return !memcmp(send->extent, receive->extent, sizeof send->extent);
}

/* Whether the send is the receive's first rows. Extents of 1 are left out, such as a single row's.
 */
static bool is_first_rows(const description *send, const description *receive) {
  const int inner = receive->rank - 1, skipped = send->rank - inner;
  return inner >= 0 && (skipped == 0 || skipped == 1) &&
         !memcmp(send->extent + skipped, receive->extent + 1, (size_t)inner * sizeof(uint64_t));
}

/* If the two do not go together, leaves the end of a sentence in the last error. */
static bool fits(const description *send, const description *receive) {
  const bool exact = send->exact || receive->exact;
  if (!pcomm_elements_match(send->element, receive->element))
    pcomm_error_set("they are %s and the matching receive takes %s",
                    pcomm_describe_element(send->element).text,
                    pcomm_describe_element(receive->element).text);
  else if (send->is_array && receive->is_array && send->bytes && !same_extents(send, receive) &&
           (exact || !is_first_rows(send, receive)))
    pcomm_error_set("they are a view of %s and the matching receive, of %" PRIu64 " bytes, is %s",
                    describe_extents(send).text, receive->bytes, describe_extents(receive).text);
  else if (send->counted && !receive->counted)
    pcomm_error_set("it is counted and the matching receive is not");
  else if (send->counted && (send->item != receive->item || send->capacity > receive->capacity))
    pcomm_error_set("it has room for %" PRIu64 " items of %" PRIu64 " bytes, and the matching "
                    "receive for %" PRIu64 " of %" PRIu64,
                    send->capacity, send->item, receive->capacity, receive->item);
  else if (receive->counted && receive->item && send->bytes % receive->item)
    pcomm_error_set("the matching receive counts whole items of %" PRIu64, receive->item);
  else if (send->bytes > receive->bytes || (exact && send->bytes < receive->bytes))
    pcomm_error_set("the matching receive holds %" PRIu64, receive->bytes);
  else if (receive->accumulates && send->bytes % receive->element.size)
    pcomm_error_set("the matching accumulate takes whole %s",
                    pcomm_describe_element(receive->element).text);
  else if (send->step != receive->step || (exact && send->signature != receive->signature))
    pcomm_error_set("the two differ in their operation, type, count or pattern");
  else
    return true;
  return false;
}

/* Puts "rank A sends N bytes to rank B with tag T, but" before the last error. */
static pcomm_status mismatch(int rank, const pcomm_message *message, uint64_t sent) {
  const int sender = message->is_send ? rank : message->peer;
  const int receiver = message->is_send ? message->peer : rank;
  if (message->tag == PCOMM_TAG_COLLECTIVE)
    return PCOMM_FAIL(PCOMM_ERR_MATCH,
                      "rank %d and rank %d did not record the same allreduces: the first sends "
                      "%" PRIu64 " bytes, but %s",
                      sender, receiver, sent, pcomm_error_text());
  return PCOMM_FAIL(PCOMM_ERR_MATCH, "rank %d sends %" PRIu64 " bytes to rank %d with %s, but %s",
                    sender, sent, receiver, pcomm_describe_tag(message->tag).text,
                    pcomm_error_text());
}

static pcomm_status unpaired(int rank, const pcomm_message *message) {
  if (!message->is_send)
    return PCOMM_FAIL(PCOMM_ERR_MATCH,
                      "rank %d receives %" PRIu64 " bytes from rank %d with %s, but rank %d has no "
                      "matching send",
                      rank, message->buffer.layout.bytes, message->peer,
                      pcomm_describe_tag(message->tag).text, message->peer);
  pcomm_error_set("rank %d has no matching receive", message->peer);
  return mismatch(rank, message, message->buffer.layout.bytes);
}

/* Both ends walk their views in the order that suits the sender's memory, if they can. Only an
 * accumulate can tell in what order its elements come, and a halo's never repeat. */
static pcomm_status agree_on_order(pcomm_message *message, const description *send,
                                   const description *receive) {
  static const uint8_t recorded[PCOMM_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
  message->contiguous = send->contiguous && receive->contiguous;
  if (!send->is_array || !receive->is_array || !send->unit || send->unit != receive->unit ||
      !send->bytes || !memcmp(send->order, recorded, send->rank) || !same_extents(send, receive) ||
      (receive->accumulates && message->tag > PCOMM_TAG_HALO))
    return PCOMM_OK;
  message->contiguous = send->contiguous_in_order && receive->contiguous_in_order &&
                        !memcmp(send->order, receive->order, sizeof send->order);
  return pcomm_buffer_reorder(&message->buffer, send->order);
}

/* Packets save a fence but double the traffic, so they pay while a GPU has little to send. */
static bool is_small(const pcomm_context *context, const pcomm_message *message,
                     const description *send) {
  const int sender = message->is_send ? context->rank : message->peer;
  const uint64_t limit = pcomm_peers_packet_limit(context, message->peer);
  const bool busy =
      send->device_bytes > limit / pcomm_max(1, pcomm_local(context, sender)->sharers);
  return send->bytes && send->bytes <= (busy ? limit / SMALL_SHARE : limit);
}

static uint64_t power_above(uint64_t number) {
  return number > 1 ? UINT64_C(2) << (63 - __builtin_clzll(number - 1)) : 1;
}

/* A counted message gets a part of its GPU's tiles and packets, by its part of the capacity. */
static void agree_on_count(const pcomm_context *context, pcomm_message *message,
                           const description *send, const description *receive) {
  const uint64_t item = receive->item;
  message->counted = true;
  message->count.item = item;
  message->count.capacity = send->counted ? send->capacity : item ? send->bytes / item : 0;
  const int sender = message->is_send ? context->rank : message->peer;
  const uint64_t sharers = message->peer_near ? pcomm_local(context, sender)->sharers : 1;
  const uint64_t parts =
      pcomm_max(1, sharers) * pcomm_max(1, send->counted_bytes / pcomm_max(1, send->bytes));
  const uint64_t all = message->peer_near ? COUNTED_TILES : FAR_COUNTED_TILES;
  uint64_t tiles = pcomm_min(pcomm_max(all / parts, LEAST_COUNTED_TILES), MOST_COUNTED_TILES);
  tiles = pcomm_min(tiles, pcomm_div_up(send->bytes, context->settings.packet_tile));
  message->counted_tiles = (uint32_t)power_above(pcomm_max(tiles, send->bytes / LARGEST_TILE));
  const uint64_t limit = message->peer_near ? pcomm_peers_packet_limit(context, message->peer) : 0;
  const uint64_t most = limit / pcomm_min(parts, SMALL_SHARE);
  if (most >= sizeof(pcomm_pair) && send->bytes)
    message->packet_bytes = pcomm_min(power_above(most + 1) / 2,
                                      power_above(pcomm_max(send->bytes, sizeof(pcomm_pair))));
}

/* Where no rank has device memory, empty messages have only the host to go with. */
static uint8_t final_side(uint8_t side, bool any_device) {
  return side == PCOMM_SIDE_NOWHERE && !any_device ? PCOMM_SIDE_HOST : side;
}

static pcomm_status match(pcomm_channel *const channels[], const description *mine,
                          const description *theirs, bool any_device) {
  pcomm_channel *channel = channels[mine->channel];
  const pcomm_context *context = channel->info.context;
  pcomm_message *message = &channel->messages.at[mine->message];
  if (!theirs) return unpaired(context->rank, message);
  const description *send = message->is_send ? mine : theirs;
  const description *receive = message->is_send ? theirs : mine;
  if (!fits(send, receive)) return mismatch(context->rank, message, send->bytes);
  /* One channel's wait would then need two of the peer's, which follow each other. */
  if (is_later_step(message) && mine->turn != theirs->turn)
    return PCOMM_FAIL(PCOMM_ERR_MATCH,
                      "rank %d and rank %d did not record the same allreduces together: one has in "
                      "one channel what the other has in two",
                      context->rank, message->peer);
  message->bytes = send->bytes;
  message->side = final_side(mine->side, any_device);
  message->peer_side = final_side(theirs->side, any_device);
  message->peer_pinnable = theirs->pinnable;
  message->combined = receive->accumulates;
  message->room = receive->bytes;
  message->slot_sends = send->is_slot && (send->bytes || receive->counted);
  message->slot_receives = receive->is_slot && (receive->bytes || receive->counted);
  if (receive->counted) agree_on_count(context, message, send, receive);
  message->small =
      message->peer_near && send->side == PCOMM_SIDE_DEVICE && is_small(context, message, send);
  message->peer_channel = theirs->channel;
  if (message->peer == context->rank) {
    if (theirs->channel == mine->channel) message->partner = &channel->messages.at[theirs->message];
    message->same_gpu = channels[theirs->channel]->info.gpu == channel->info.gpu;
  }
  pcomm_routes_heed(message, theirs->ruled_out);
  return agree_on_order(message, send, receive);
}

static bool same_way(const pcomm_end *a, const pcomm_end *b) {
  return a->peer == b->peer && !((a->key ^ b->key) & PCOMM_KEY_RECEIVES);
}

pcomm_status pcomm_channels_match(pcomm_channel *const channels[], const pcomm_pairing *pairing,
                                  bool any_device) {
  const pcomm_end *ends = pairing->ends.at;
  for (size_t i = 0, first = 0, last = 0; i < pairing->ends.count; i++) {
    for (first = i == last ? i : first;
         last < pairing->ends.count && same_way(&ends[i], &ends[last]);)
      last++;
    const description *mine = pcomm_pairing_record(pairing, ends[i].index);
    pcomm_channel *channel = channels[mine->channel];
    channel->messages.at[mine->message].number = (uint32_t)(i - first);
    channel->messages.at[mine->message].siblings = (uint32_t)(last - first);
    PCOMM_TRY(match(channels, mine, ends[i].theirs, any_device));
  }
  return PCOMM_OK;
}
