/* Builds the links: their shared words in the receiver's memory, and proof that copies will work.
 */
#include "shm/cma.h"

#include "bootstrap/nodes.h"

#define PROBES_AT_ONCE 128
/* A channel has slots if its sends and receives together are at most so many PCOMM_SLOT_LIMITs. */
#define SLOT_LIMITS 64

typedef struct {
  pcomm_process process;
  pcomm_region_name shared; /* the receiver's */
  bool wants_slots;
} card;

/* ---- Before pairing ---- */

/* Whether this route or MPI is likely to be handed the message's own buffer. */
static bool may_go_directly(const pcomm_context *context, const pcomm_message *message) {
  const pcomm_settings *settings = &context->settings;
  const uint64_t bytes = message->buffer.layout.bytes;
  if (bytes > pcomm_min(settings->slot_limit, settings->shm_limit)) return true;
  return bytes >= PCOMM_MPI_DIRECT_BYTES &&
         (!message->peer_near || !pcomm_route_allowed(settings, PCOMM_ROUTE_SHM));
}

/* Linux, and so MPI too, copies between processes only pages that it can pin. A process can find
 * that out for itself, by reading the first and last byte of each buffer that way. */
static void probe(pcomm_message **messages, size_t count) {
  struct iovec ends[2 * PROBES_AT_ONCE];
  for (size_t m = 0; m < count; m++) {
    const pcomm_layout *layout = &messages[m]->buffer.layout;
    ends[2 * m] = (struct iovec){(void *)layout->base, 1};
    ends[2 * m + 1] = (struct iovec){(void *)(layout->base + layout->bytes - 1), 1};
  }
  for (size_t m = 0; m < count; m++)
    if ((m += pcomm_process_readable(ends + 2 * m, 2 * (count - m)) / 2) < count)
      messages[m]->pinnable = false;
}

static void inspect(pcomm_channel_info *info, pcomm_message *messages, size_t count) {
  const pcomm_context *context = info->context;
  pcomm_message *batch[PROBES_AT_ONCE];
  size_t used = 0;
  for (pcomm_message *message = messages; message < messages + count; message++) {
    if (message->side != PCOMM_SIDE_HOST || message->peer == context->rank) continue;
    const bool direct = message->contiguous && may_go_directly(context, message);
    const pcomm_local_rank *peer =
        direct && message->peer_near ? pcomm_local(context, message->peer) : NULL;
    if (peer && peer->checked && !peer->readable)
      pcomm_rule_out(message, PCOMM_ROUTE_CMA, "this rank may not read the peer's memory");
    if (message->scratch || message->is_slot || !message->pinnable) continue;
    /* One that is not probed takes a slot, should it come to MPI after all. */
    if (!direct) message->pinnable = message->buffer.layout.bytes < PCOMM_MPI_DIRECT_BYTES;
    if (direct) batch[used++] = message;
    if (used < PROBES_AT_ONCE) continue;
    probe(batch, used);
    used = 0;
  }
  probe(batch, used);
}

/* ---- After it ---- */

static const char *refuse(const pcomm_context *context, const pcomm_message *message) {
  const pcomm_settings *settings = &context->settings;
  bool is_large =
      message->contiguous && message->bytes > settings->slot_limit && !pcomm_has_slot_end(message);
  bool prefers_mpi =
      message->bytes > settings->shm_limit && pcomm_route_allowed(settings, PCOMM_ROUTE_MPI);
  /* Where the other way is refused too, it gives the reason. */
  if (message->side != PCOMM_SIDE_HOST || message->peer_side != PCOMM_SIDE_HOST ||
      !message->peer_near || !is_large || prefers_mpi ||
      !pcomm_route_allowed(settings, PCOMM_ROUTE_CMA))
    return "";
  return message->pinnable && message->peer_pinnable
             ? NULL
             : "other processes cannot reach this kind of memory";
}

static bool alone(const pcomm_message *message) {
  return message->counted;
}

static bool is_plain(const pcomm_link *link) {
  return !link->messages[0]->counted;
}

static bool wants_slots(const pcomm_context *context, const pcomm_link *links, size_t count) {
  uint64_t bytes = 0;
  for (const pcomm_link *link = links; link < links + count; link++)
    bytes += is_plain(link) ? pcomm_link_bytes(link, true) : 0;
  return pcomm_div_up(bytes, SLOT_LIMITS) <= context->settings.slot_limit;
}

/* As in route.c, two links that go both ways share the lower rank's slots. Gives the other one. */
static pcomm_link *pair_of(const pcomm_link *link) {
  return is_plain(link) && link->reverse && is_plain(link->reverse) ? link->reverse : NULL;
}

static uint64_t slot_bytes(const pcomm_link *link) {
  const pcomm_link *pair = pair_of(link);
  const uint64_t bytes =
      pcomm_max(pcomm_link_bytes(link, true), pair ? pcomm_link_bytes(pair, true) : 0);
  return pcomm_round_up(bytes, _Alignof(pcomm_cma_shared));
}

static size_t header_bytes(const pcomm_link *link) {
  return pcomm_round_up(sizeof(pcomm_cma_shared) + link->count * sizeof(uint64_t[2]),
                        _Alignof(pcomm_cma_shared));
}

static bool owns_slots(const pcomm_link *link, const card *receiver) {
  return receiver->wants_slots && is_plain(link) && !link->wire.flipped;
}

/* What a link has in its receiver's memory: the shared words, and then its slots. */
static size_t shared_bytes(const pcomm_link *link, const card *receiver) {
  return header_bytes(link) + (owns_slots(link, receiver) ? 2 * slot_bytes(link) : 0);
}

/* The other end reads these only in a round, and so after the ranks have agreed. */
static void fill_in(pcomm_link *link, char *memory) {
  pcomm_cma_shared *shared = link->state = memory;
  shared->started[link->is_send].process = pcomm_process_self();
  for (size_t m = 0; m < link->count; m++)
    shared->address[m][link->is_send] = link->messages[m]->buffer.layout.base;
}

static pcomm_status open_links(pcomm_channel_info *info, pcomm_link *links, size_t count,
                               void **state) {
  (void)state;
  const card own = {pcomm_process_self(), .wants_slots = wants_slots(info->context, links, count)};
  size_t bytes = 0;
  for (pcomm_link *link = links; link < links + count; link++) {
    (void)pcomm_link_arrange(link, PCOMM_FORMAT_DIRECT, info); /* no packer uses its slots */
    link->wire.flipped = pair_of(link) && link->is_send == (info->context->rank < link->peer);
    *(card *)link->card = own;
    if (!link->is_send) bytes += shared_bytes(link, &own);
  }
  if (!bytes) return PCOMM_OK;
  pcomm_region region;
  PCOMM_TRY(
      pcomm_arena_alloc(&info->arena, PCOMM_REGION_SHARED, PCOMM_ARENA_DIRTY, bytes, &region));
  char *memory = region.memory;
  for (pcomm_link *link = links; link < links + count; link++) {
    if (link->is_send) continue;
    PCOMM_TRY(pcomm_region_export(&region, memory, &((card *)link->card)->shared));
    fill_in(link, memset(memory, 0, header_bytes(link)));
    memory += shared_bytes(link, &own);
  }
  return PCOMM_OK;
}

/* Once for each peer. After a refusal, `inspect` keeps later channels from trying. */
static pcomm_status check_peer(pcomm_local_rank *peer, const pcomm_process *process) {
  if (peer->readable) return PCOMM_OK;
  const int code = pcomm_process_check(process);
  peer->checked = true;
  peer->readable = !code;
  if (code == ESRCH) return PCOMM_FAIL(PCOMM_ERR_SYSTEM, "the peer runs in another PID namespace");
  return code ? PCOMM_FAIL_ERRNO(code, "reading the peer's memory") : PCOMM_OK;
}

static void take_slots(pcomm_link *link) {
  pcomm_link *both[] = {link, pair_of(link)};
  for (int i = 0; i < 2 && both[i]; i++) {
    both[i]->wire.slot = (char *)link->state + header_bytes(link);
    both[i]->wire.stride = slot_bytes(link);
  }
}

static pcomm_status connect_link(pcomm_channel_info *info, pcomm_link *link, const void *opaque) {
  const card *own = link->card, *theirs = opaque;
  PCOMM_TRY(check_peer(pcomm_local(info->context, link->peer), &theirs->process));
  if (link->is_send) {
    char *memory;
    PCOMM_TRY(pcomm_arena_import(&info->arena, link->peer, &theirs->shared, 0,
                                 shared_bytes(link, theirs), &memory));
    fill_in(link, memory);
  }
  if (owns_slots(link, own) && theirs->wants_slots) take_slots(link);
  return PCOMM_OK;
}

const pcomm_route pcomm_route_cma = {.inspect = inspect,
                                     .peer_cannot = "the peer may not read this rank's memory",
                                     .refuse = refuse,
                                     .alone = alone,
                                     .open = open_links,
                                     .connect = connect_link};
