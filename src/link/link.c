#include "link/link.h"

#include <stdlib.h>

#include "base/pause.h"
#include "base/trace.h"

#define FLAG_BYTES 8
#define CACHE_LINE 64
/* A large message is cut into about this many tiles, to keep as many warps busy. */
#define TILES_WANTED 512
#define SHORT_FETCH_BYTES (64 << 10)
/* A counted message in host memory has no more tiles, unless they would pass that size. They keep
 * up with PCIe. */
#define MOST_PINNED_TILES 64
#define LARGEST_FAR_TILE (UINT64_C(1) << 29)

static uint32_t power_below(uint64_t number) {
  return UINT32_C(1) << (63 - __builtin_clzll(number));
}

/* A GPU should fetch each tile of a short message from host memory in one trip over PCIe. A warp
 * has a quarter as many bytes in flight unless they are contiguous and 16-byte aligned. */
static bool needs_small_tiles(const pcomm_message *message) {
  const pcomm_layout *layout = &message->buffer.layout;
  if (message->is_send || message->side != PCOMM_SIDE_DEVICE || message->counted) return false;
  return message->bytes <= SHORT_FETCH_BYTES &&
         !(pcomm_layout_is_contiguous(layout) && pcomm_layout_word(layout) == sizeof(pcomm_pair));
}

static uint32_t tile_bytes(const pcomm_message *message, pcomm_format format,
                           const pcomm_settings *settings) {
  if (message->packets) return power_below(settings->packet_tile);
  /* A signal costs a fence, so a tile that ends in one should carry more. */
  const bool larger = format == PCOMM_FORMAT_TILED ||
                      (format == PCOMM_FORMAT_FLAGGED && !needs_small_tiles(message));
  const uint64_t least = settings->packet_tile * (larger ? 4 : 1);
  const uint64_t even = message->counted ? 0 : message->bytes / TILES_WANTED;
  return power_below(pcomm_min(pcomm_max(even, least), settings->copy_tile));
}

uint64_t pcomm_message_tiles(const pcomm_message *message) {
  const pcomm_format format = message->link->wire.format;
  if (!message->counted) return pcomm_max(1, pcomm_div_up(message->bytes, message->tile));
  return format == PCOMM_FORMAT_TILED || format == PCOMM_FORMAT_DIRECT ||
                 message->bytes > MOST_PINNED_TILES * LARGEST_FAR_TILE
             ? message->counted_tiles
             : pcomm_min(message->counted_tiles, MOST_PINNED_TILES);
}

/* A program's slot holds its whole capacity, whatever is sent. */
static uint64_t room_of(const pcomm_message *message) {
  return message->received_in_place ? message->room : message->bytes;
}

/* Places a message after `end` with its data on a boundary, and returns where that ends. */
static uint64_t place(pcomm_message *message, uint64_t end, uint64_t boundary) {
  const uint64_t header = pcomm_header_bytes(message);
  if (header || message->sent_in_place || message->received_in_place)
    boundary = pcomm_max(boundary, sizeof(pcomm_pair));
  message->offset = pcomm_round_up(end + header, boundary) - header;
  return pcomm_data_offset(message) + room_of(message);
}

uint64_t pcomm_packets_offset(const pcomm_message *message) {
  return pcomm_round_up(message->flags + FLAG_BYTES * message->counted_tiles, 128);
}

static uint64_t arrange_tiled(pcomm_message *message, uint64_t end) {
  /* Whole sectors, so that two warps never write to the same one. */
  end = place(message, end, room_of(message) > 128 ? 128 : 32);
  if (message->packets) return message->offset + 2 * pcomm_round_up(message->bytes, 4);
  message->flags = pcomm_round_up(end, 32);
  if (message->sent_in_place) return message->flags + FLAG_BYTES;
  if (message->counted)
    return pcomm_packets_offset(message) +
           (message->received_in_place ? 0 : 2 * message->packet_bytes);
  return message->flags + FLAG_BYTES * pcomm_max(1, pcomm_div_up(message->bytes, message->tile));
}

uint64_t pcomm_link_arrange(pcomm_link *link, pcomm_format format, const pcomm_channel_info *info) {
  uint64_t end = format == PCOMM_FORMAT_TILED ? 0 : FLAG_BYTES;
  uint64_t scale = format == PCOMM_FORMAT_PACKETS ? 2 : 1;
  link->wire.format = format;
  for (size_t i = 0; i < link->count; i++) {
    pcomm_message *message = link->messages[i];
    message->sent_in_place = message->slot_sends && link->lends_to_sender;
    message->received_in_place = message->slot_receives && link->lends_to_receiver;
    const bool copied = message->counted || message->sent_in_place || message->received_in_place;
    message->packets = format == PCOMM_FORMAT_PACKETS ||
                       (format == PCOMM_FORMAT_TILED && message->small && !copied);
    message->tile = tile_bytes(message, format, &info->context->settings);
    if (format == PCOMM_FORMAT_TILED) {
      end = arrange_tiled(message, end);
    } else if (format != PCOMM_FORMAT_DIRECT) {
      /* Small messages share cache lines with each other and with the flag. */
      end = place(message, end, message->bytes >= 4 * CACHE_LINE ? CACHE_LINE : 8);
      message->offset *= scale;
    }
  }
  return format == PCOMM_FORMAT_DIRECT ? 0 : pcomm_round_up(scale * end, 2 * CACHE_LINE);
}

pcomm_status pcomm_links_add_gates(pcomm_channel_info *info, pcomm_link *links, size_t count,
                                   pcomm_region_kind kind, pcomm_region *region) {
  const size_t apart = 2 * CACHE_LINE;
  PCOMM_TRY(pcomm_arena_alloc(&info->arena, kind, PCOMM_ARENA_PINNED, count * apart, region));
  for (size_t i = 0; i < count; i++)
    if (links[i].side == PCOMM_SIDE_DEVICE && pcomm_link_awaits(&links[i]))
      links[i].wire.gate = (pcomm_gate *)(void *)(region->memory + i * apart);
  return PCOMM_OK;
}

bool pcomm_link_has_slot_end(const pcomm_link *link) {
  for (size_t m = 0; m < link->count; m++)
    if (pcomm_has_slot_end(link->messages[m])) return true;
  return false;
}

uint64_t pcomm_link_end(const pcomm_link *link) {
  const pcomm_message *last = link->messages[link->count - 1];
  return pcomm_data_offset(last) / (link->wire.format == PCOMM_FORMAT_PACKETS ? 2 : 1) +
         last->bytes;
}

pcomm_waiter pcomm_link_waiter(const pcomm_channel_info *info, const pcomm_link *link,
                               uint64_t round) {
  pcomm_await what = link->is_send ? PCOMM_AWAIT_CREDIT : PCOMM_AWAIT_MESSAGE;
  pcomm_waiter waiter = pcomm_host_waiter(info->context, what, info->number, round);
  waiter.cause.peer = link->peer;
  waiter.cause.tag = link->messages[0]->tag;
  return waiter;
}

/* A channel keeps its messages in one array. */
static int by_address(const void *left, const void *right) {
  const pcomm_message *const *a = left, *const *b = right;
  return PCOMM_COMPARE(*a, *b);
}

pcomm_status pcomm_links_accumulates(const pcomm_links *links, pcomm_messages *accumulates) {
  for (size_t l = 0; l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count; m++) {
      const pcomm_message *message = links->at[l]->messages[m];
      if (message->op != PCOMM_OP_NONE && message->bytes)
        PCOMM_TRY(PCOMM_APPEND(*accumulates, message));
    }
  if (accumulates->count)
    qsort(accumulates->at, accumulates->count, sizeof *accumulates->at, by_address);
  return PCOMM_OK;
}

uint64_t pcomm_link_bytes(const pcomm_link *link, bool accumulates) {
  uint64_t bytes = 0;
  for (size_t m = 0; m < link->count; m++)
    if (accumulates || link->messages[m]->op == PCOMM_OP_NONE) bytes += link->messages[m]->bytes;
  return bytes;
}

pcomm_trace_kind pcomm_link_work(const pcomm_link *link) {
  if (!link->is_send) return PCOMM_TRACE_SCATTER;
  if (link->wire.format == PCOMM_FORMAT_DIRECT) return PCOMM_TRACE_COPY;
  return link->route <= PCOMM_ROUTE_SHM ? PCOMM_TRACE_PUT : PCOMM_TRACE_GATHER;
}

pcomm_trace_label pcomm_link_label(const pcomm_link *link, uint32_t object, pcomm_trace_kind kind) {
  return (pcomm_trace_label){object, link->peer, link->step, .kind = (uint16_t)kind};
}

/* The bytes of an event. A proxy may be carrying one round while the packer does another. */
static uint64_t bytes_moved(const pcomm_link *link, pcomm_trace_kind kind) {
  const bool carries = kind == PCOMM_TRACE_SEND || kind == PCOMM_TRACE_RECEIVE;
  if (!carries && kind != pcomm_link_work(link)) return 0;
  uint64_t bytes = pcomm_link_bytes(link, kind != PCOMM_TRACE_SCATTER);
  for (size_t m = 0; m < link->count; m++) {
    const pcomm_message *message = link->messages[m];
    if (message->counted) bytes -= message->bytes - (carries ? message->carried : message->packed);
  }
  return bytes;
}

uint64_t pcomm_link_note(const pcomm_channel_info *info, const pcomm_link *link,
                         pcomm_trace_kind kind, uint64_t round, uint64_t begin) {
  return pcomm_trace_note(info->context->trace, pcomm_link_label(link, info->number, kind), round,
                          bytes_moved(link, kind), begin);
}

void pcomm_link_note_stall(const pcomm_channel_info *info, const pcomm_link *link, uint64_t round,
                           uint64_t *since) {
  if (*since)
    (void)pcomm_link_note(info, link, link->is_send ? PCOMM_TRACE_CREDIT : PCOMM_TRACE_WAIT, round,
                          *since);
  *since = 0;
}

void pcomm_link_note_transfer(const pcomm_channel_info *info, const pcomm_link *link,
                              uint64_t round, uint64_t started) {
  (void)pcomm_link_note(info, link, link->is_send ? PCOMM_TRACE_SEND : PCOMM_TRACE_RECEIVE, round,
                        link->is_send ? started : pcomm_now());
}
