#include "gpu/sizing.h"

#include "gpu/kernels.h"

/* Blocks for each multiprocessor of a rank's share. Three fit, which leaves room for others. */
#define BLOCKS_PER_MULTIPROCESSOR 2
/* This many blocks keep up with PCIe, and move about four times as much within the GPU. */
#define NETWORK_BLOCKS 16
#define NEAR_BYTES_PER_FAR 4
/* From this many bytes sent on one GPU, a wait that runs beside its start is quicker than one
 * kernel for both, and the round outlasts the second launch. That comes sooner for contiguous
 * messages among more than two ranks of a GPU. */
#define LARGE_ROUND_BYTES (UINT64_C(8) << 20)
#define LARGE_CONTIGUOUS_BYTES (UINT64_C(3) << 20)
/* A start that copies more than this many times as much within its rank is only hindered by a wait
 * beside it. */
#define MOST_SELF_RATIO 3

#define SHORT_PATIENCE_NS 32000
#define LONG_PATIENCE_NS 20000000
/* The short one grows with a round's bytes beyond those that stay in the cache, at the rate at
 * which an H100 moves them once blocks have given way. */
#define CACHED_BYTES (UINT64_C(16) << 20)
#define BYTES_PER_NS 900
/* The rate of a slow network, both ways together. */
#define FAR_BYTES_PER_NS 4

/* What a step sends and receives through the network. */
static uint64_t far_bytes(const pcomm_links *links) {
  uint64_t bytes = 0;
  for (size_t l = 0; l < links->count; l++)
    if (links->at[l]->route == PCOMM_ROUTE_PORT) bytes += pcomm_link_bytes(links->at[l], true);
  return bytes;
}

/* What each round copies on a route. */
static uint64_t bytes_sent(const pcomm_links *links, pcomm_route_id route) {
  uint64_t bytes = 0;
  for (size_t l = 0; l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count && links->at[l]->route == route; m++) {
      const pcomm_message *message = links->at[l]->messages[m];
      if (message->is_send && !message->counted && !message->sent_in_place) bytes += message->bytes;
    }
  return bytes;
}

static bool all_contiguous(const pcomm_links *links) {
  for (size_t l = 0; l < links->count; l++)
    for (size_t m = 0; m < links->at[l]->count; m++)
      if (!links->at[l]->messages[m]->contiguous) return false;
  return true;
}

static bool is_large(const pcomm_channel_info *info, const pcomm_links *links) {
  const uint64_t away = bytes_sent(links, PCOMM_ROUTE_MEMORY);
  const uint64_t own = bytes_sent(links, PCOMM_ROUTE_SELF);
  const uint64_t all = info->sharers * (away + own);
  if (own > MOST_SELF_RATIO * away) return false;
  return all >= LARGE_ROUND_BYTES ||
         (all > LARGE_CONTIGUOUS_BYTES && info->sharers > 2 && all_contiguous(links));
}

/* A step that the network holds up gains nothing by more blocks than its other bytes need in that
 * time. Few leave the GPU to the program while they wait, and pack the first pieces first. */
static uint64_t blocks_for_network(const pcomm_links *links) {
  const uint64_t far = far_bytes(links);
  uint64_t all = 0;
  for (size_t l = 0; l < links->count; l++)
    all += pcomm_link_bytes(links->at[l], true);
  return far ? NETWORK_BLOCKS * pcomm_div_up(all, NEAR_BYTES_PER_FAR * far) : UINT64_MAX;
}

/* Blocks are only half filled with tiles, for as long as the rank's share of the GPU lasts. But
 * most counted tiles are idle, and fewer blocks launch sooner. */
static uint32_t blocks_for(const pcomm_channel_info *info, const pcomm_links *links, uint32_t tiles,
                           bool counts) {
  uint64_t most = info->context->settings.blocks;
  if (!most)
    most = pcomm_min(pcomm_gpu_share(info->gpu, info->sharers, BLOCKS_PER_MULTIPROCESSOR),
                     blocks_for_network(links));
  if (tiles <= PCOMM_BLOCK_TEAMS) return tiles > 0;
  return (uint32_t)pcomm_max(
      1, pcomm_min(most, pcomm_div_up(tiles, PCOMM_BLOCK_TEAMS / (counts ? 1U : 2U))));
}

/* The short patience outlasts what giving way adds to a wait, or one late rank would make the next
 * late in turn. It also outlasts the longest gap in a round in which all the GPU's ranks move as
 * much as this one. The long one is ten times what one block would take alone. */
static void set_patience(pcomm_sizing *sizing, const pcomm_channel_info *info,
                         const pcomm_links *links, const pcomm_table *table,
                         const pcomm_program *program) {
  uint64_t alone = table->counted_bytes;   /* nanoseconds */
  uint64_t traffic = table->counted_bytes; /* bytes, where strided ones count ninefold */
  for (uint32_t t = 0; t < program->end; t++) {
    const pcomm_tile *tile = &table->tiles.at[t];
    const bool combines = tile->action == PCOMM_TILE_ACCUMULATE;
    const uint64_t bytes = combines ? 64 * tile->accumulation.elements : tile->bytes;
    if (t >= program->receives) alone += 2000 + bytes;
    if (t >= program->receives || tile->action == PCOMM_TILE_DIRECT)
      traffic += combines || pcomm_window_is_flat(&tile->user) ? bytes : 9 * bytes;
  }
  const uint64_t uncached = pcomm_max(info->sharers * traffic, CACHED_BYTES) - CACHED_BYTES;
  sizing->long_patience = (uint32_t)pcomm_min(LONG_PATIENCE_NS + alone, 1000000000);
  sizing->short_patience = (uint32_t)pcomm_min(
      pcomm_max(SHORT_PATIENCE_NS, uncached / BYTES_PER_NS) + far_bytes(links) / FAR_BYTES_PER_NS,
      sizing->long_patience);
}

pcomm_sizing pcomm_size_launches(const pcomm_channel_info *info, const pcomm_links *links,
                                 const pcomm_table *table, const pcomm_program *program) {
  /* Even a start with no tiles must run, to count the round. */
  const uint32_t sends = (uint32_t)pcomm_max(1, program->receives);
  pcomm_sizing sizing = {
      .start_blocks = blocks_for(info, links, sends, program->counts),
      .wait_blocks = blocks_for(info, links, program->end - program->receives, program->counts),
      .large = program->eager && is_large(info, links)};
  sizing.most_blocks = (uint32_t)pcomm_max(sizing.start_blocks, sizing.wait_blocks);
  set_patience(&sizing, info, links, table, program);
  return sizing;
}
