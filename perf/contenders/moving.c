/* pcomm with buffers that move, and with counts that change. */
#include <stdlib.h>

#include "channel.h"
#include "gpu.h"
#include "works/counted.h"

typedef struct {
  bench_channel base;
  const bench_case *c;
  void *memory; /* the array that the field swaps with; or the counts */
} state;

static state *begin(bench_player *player, size_t bytes) {
  state *s = player->state = bench_allocate(BENCH_HOST, sizeof *s);
  s->c = player->c;
  s->memory = bench_allocate(s->c->space, bytes);
  bench_channel_open(&s->base, s->c, player->settings);
  return s;
}

static bool commit(bench_player *player, const state *s) {
  int capturable;
  BENCH_PCOMM(pcomm_commit(s->base.channel));
  BENCH_PCOMM(pcomm_channel_capturable(s->base.channel, &capturable));
  if (capturable) player->modes |= BENCH_GRAPH;
  bench_channel_routes(&s->base, player->route);
  return true;
}

static void close_state(void *opaque) {
  state *s = opaque;
  BENCH_PCOMM(pcomm_fence(s->base.channel, s->base.stream));
  bench_channel_close(&s->base);
  bench_release(s->c->space, s->memory);
  free(s);
}

static void exchange(void *opaque) {
  const bench_channel *base = opaque;
  BENCH_PCOMM(pcomm_exchange(base->channel, base->stream));
}

static bool open_rebind(bench_player *player) {
  bench_case other = *player->c;
  if (other.pattern != BENCH_HALO || other.overlapped) return false;
  const size_t side = (size_t)other.extent[0], bytes = side * side * side * sizeof(double);
  state *s = begin(player, bytes);
  other.field = s->memory;
  BENCH_PCOMM(pcomm_movable_init(s->base.channel, other.field, bytes));
  bench_channel_record(&s->base, &other, false);
  return commit(player, s);
}

/* Every round is on the field, where it is checked. So each takes two rebinds, not a program's one.
 */
static void exchange_rebound(void *opaque) {
  state *s = opaque;
  BENCH_PCOMM(pcomm_rebind(s->base.channel, 0, s->memory));
  BENCH_PCOMM(pcomm_rebind(s->base.channel, 0, s->c->field));
  exchange(s);
}

static bool open_counted(bench_player *player) {
  const bench_case *c = player->c;
  if (c->job->work != bench_works_counted) return false;
  state *s = begin(player, (size_t)(1 + c->messages) * sizeof(size_t));
  size_t *counts = s->memory;
  const size_t count = c->size / sizeof(double), capacity = BENCH_CAPACITY / sizeof(double);
  if (c->space == BENCH_DEVICE)
    bench_gpu_copy(counts, &count, sizeof count);
  else
    *counts = count;
  for (int m = 0; m < c->messages; m++) {
    const bench_move *move = &c->regions.move[m];
    BENCH_PCOMM(pcomm_send_init_counted(s->base.channel, move->from.at, capacity, counts,
                                        MPI_DOUBLE, c->message[m].to, m));
    BENCH_PCOMM(pcomm_recv_init_counted(s->base.channel, move->to.at, capacity, counts + 1 + m,
                                        MPI_DOUBLE, c->message[m].from, m));
  }
  return commit(player, s);
}

#define PCOMM .role = BENCH_ROLE_PCOMM, .spaces = BENCH_BOTH, .close = close_state

const bench_contender bench_contenders_moving[] = {
    {"pcomm-rebind", "the halo of a movable, with two rebinds before each round", PCOMM,
     .open = open_rebind, .exchange = exchange_rebound},
    {"pcomm-counted", "counted messages, whose counts lie beside the data", PCOMM,
     .open = open_counted, .exchange = exchange},
    /* The stencil work runs these itself. With no `spaces`, they enter no race. */
    {"pcomm-slots", "for stencil: pack kernels that use slots", .role = BENCH_ROLE_PCOMM},
    {"pcomm-fused", "for stencil: its own kernel uses the slots", .role = BENCH_ROLE_PCOMM},
    {"bare-slots", "pcomm-slots' kernels on inboxes mapped by hand", .role = BENCH_ROLE_FLOOR},
    {"bare-fused", "the same for pcomm-fused", .role = BENCH_ROLE_FLOOR},
    {"no-exchange", "for stencil: its kernel alone", .role = BENCH_ROLE_LIMIT},
    {0},
};
