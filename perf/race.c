/* Times the contenders of one case against each other. */
#include <math.h>
#include <stdlib.h>

#include "gpu.h"
#include "output.h"
#include "points.h"

enum {
  MAX_PLAYERS = 512,
  MODES = 3,
  LINE_DOUBLES = 8,
  WARMING_ROUNDS = 2,
  MOST_CACHED = 64 << 20,
  GRAPH_ROUNDS = 100,
  MOST_REPEATS = 1 << 20,
  INTERIOR_FACTOR = 5
};

/* A player in one mode. A sample is `repeats` times `batch` rounds. */
typedef struct {
  const bench_player *player;
  bench_mode mode;
  bench_graph graph;
  int batch, repeats;
  size_t interior;
  bool checking, wrong;
} entry;

typedef struct {
  const bench_case *c;
  int players, entries;
  bench_player player[MAX_PLAYERS];
  entry entry[MODES * MAX_PLAYERS];
} race;

bool bench_sit_out(const bench_player *player, const char *why) {
  static const bench_contender *told[BENCH_MAX_LIST];
  for (int i = 0; i < BENCH_MAX_LIST && told[i] != player->contender; i++)
    if (!told[i]) {
      told[i] = player->contender;
      bench_note("skipping %s: %s", player->contender->name, why);
      break;
    }
  return false;
}

/* Changes a value in each line and takes it out of other cores' caches, as a program would. */
static void rewrite_sends(const bench_case *c) {
  for (int m = 0; m < c->regions.count; m++) {
    volatile double *data = c->regions.move[m].from.at;
    for (uint32_t i = 0; i < c->regions.move[m].from.count; i += LINE_DOUBLES)
      data[i] = -data[i];
  }
}

/* Brings them into this core's cache, which a sender that wrote them directly has not done. */
static void read_receives(const bench_case *c) {
  for (int m = 0; m < c->regions.count; m++) {
    const volatile double *data = c->regions.move[m].to.at;
    for (uint32_t i = 0; i < c->regions.move[m].to.count; i += LINE_DOUBLES)
      (void)data[i];
  }
}

static void play_round(const entry *e) {
  if (e->player->c->fresh && !e->checking) rewrite_sends(e->player->c);
  const bench_contender *contender = e->player->contender;
  void *state = e->player->state;
  bool split = contender->start && (e->interior || !contender->exchange);
  (split ? contender->start : contender->exchange)(state);
  if (e->interior) bench_gpu_interior(e->interior, e->player->c->arithmetic);
  if (split) contender->wait(state);
  if (e->player->c->fresh) read_receives(e->player->c);
}

/* Seconds on the slowest rank, from a barrier until its stream is empty. */
static double run(const entry *e, int repeats) {
  bench_space space = e->player->c->space;
  bench_settle(space);
  double begin = MPI_Wtime();
  if (e->mode == BENCH_KERNEL)
    e->player->contender->loop(e->player->state, repeats);
  else if (e->graph)
    for (int i = 0; i < repeats; i++)
      bench_gpu_replay(e->graph);
  else
    for (int i = 0; i < repeats; i++)
      play_round(e);
  if (e->player->fence) e->player->fence(e->player->state);
  if (space == BENCH_DEVICE) bench_gpu_sync();
  return bench_most(MPI_Wtime() - begin);
}

/* Seconds for one repeat, from a run that is a fair part of `seconds` long. */
static double estimate(const entry *e, double seconds) {
  for (int repeats = 1;; repeats *= 4) {
    double took = run(e, repeats);
    /* One stall must not pass for the cost of a round. */
    if (took >= seconds / 4) took = fmin(took, run(e, repeats));
    if (took >= seconds / 4 || repeats >= MOST_REPEATS) return took / repeats;
  }
}

static int fitting(double seconds, double each, int most) {
  return (int)fmax(1, fmin(most, seconds / each));
}

static void check(entry *e) {
  const bench_case *c = e->player->c;
  if (e->player->contender->role == BENCH_ROLE_LIMIT) {
    (void)run(e, 1);
    return;
  }
  bench_filling filling = bench_case_fill(c);
  e->checking = true;
  (void)run(e, 1);
  e->checking = false;
  if (c->to_host) bench_gpu_copy(c->regions.move->to.at, e->player->on_host, c->bytes);
  e->wrong |=
      !(c->points ? bench_points_verify(c, &filling, e->batch) : bench_case_verify(c, &filling));
}

static void capture(entry *e, int rounds) {
  e->batch = rounds;
  bench_gpu_capture();
  for (int i = 0; i < rounds; i++)
    play_round(e);
  e->graph = bench_gpu_end_capture();
}

static void prepare(entry *e, double seconds) {
  check(e);
  if (e->mode == BENCH_GRAPH) capture(e, fitting(seconds, estimate(e, seconds), GRAPH_ROUNDS));
  check(e);
  e->repeats = fitting(seconds, estimate(e, seconds), MOST_REPEATS);
}

static void do_nothing(void *state) {
  (void)state;
}

/* Sizes the interior kernel by the first entry's round. */
static size_t size_interior(const entry *first, double seconds) {
  (void)run(first, 1);
  double goal = INTERIOR_FACTOR * estimate(first, seconds);
  const bench_contender nothing = {.exchange = do_nothing};
  const bench_player player = {.contender = &nothing, .c = first->player->c};
  entry alone = {.player = &player, .mode = BENCH_LAUNCH, .interior = 1 << 22};
  for (int step = 0; step < 4; step++)
    alone.interior =
        (size_t)fmin(1e11, 1 + (double)alone.interior * goal / estimate(&alone, seconds));
  return alone.interior;
}

static void enter(race *r, const bench_contender *contender) {
  const bench_case *c = r->c;
  if (c->to_host != ((contender->spaces & BENCH_TO_HOST) != 0)) return;
  unsigned modes = c->space == BENCH_DEVICE ? c->job->modes : BENCH_LAUNCH;
  /* MPI cannot be captured, and the ratios need it whichever modes were chosen. */
  if (contender->role == BENCH_ROLE_MPI || contender->role == BENCH_ROLE_MERGED)
    modes = BENCH_LAUNCH;
  for (int n = 0; n == 0 || contender->role == BENCH_ROLE_PCOMM; n++) {
    if (r->players == MAX_PLAYERS) bench_die("--vary makes more than %d contenders", MAX_PLAYERS);
    bench_player *player = &r->player[r->players];
    *player = (bench_player){.contender = contender, .c = c, .modes = BENCH_LAUNCH};
    if (contender->role == BENCH_ROLE_PCOMM && !bench_job_settings(c->job, n, player->settings))
      return;
    if (!contender->open(player)) continue;
    r->players++;
    for (unsigned mode = BENCH_LAUNCH; mode <= BENCH_KERNEL; mode *= 2)
      if (mode & modes & player->modes)
        r->entry[r->entries++] = (entry){.player = player, .mode = (bench_mode)mode, .batch = 1};
  }
}

static bench_row row_of(const entry *e, int samples, double *sample) {
  const bench_contender *contender = e->player->contender;
  bench_verdict passed = contender->role == BENCH_ROLE_LIMIT ? BENCH_UNCHECKED : BENCH_RIGHT;
  return (bench_row){.contender = contender->name,
                     .settings = e->player->settings,
                     .route = e->player->route,
                     .mode = e->mode == BENCH_LAUNCH ? "launch"
                             : e->graph              ? "graph"
                                                     : "kernel",
                     .unit = "us",
                     .role = contender->role,
                     .verdict = e->wrong ? BENCH_WRONG : passed,
                     .rounds = e->batch * e->repeats,
                     .samples = samples,
                     .sample = sample};
}

/* The same on every rank. */
static void shuffle(int *order, int count, unsigned seed) {
  for (int i = count - 1; i > 0; i--) {
    int other = rand_r(&seed) % (i + 1), kept = order[i];
    order[i] = order[other];
    order[other] = kept;
  }
}

/* In turns, so that a drift in the machine's speed falls on all alike. On the host a sample may be
 * a few rounds, so it must not pay, nor always be the one to pay, for what another has evicted. */
static void take_samples(const race *r, int samples, double *sample) {
  const bool on_host = r->c->space == BENCH_HOST;
  int order[MODES * MAX_PLAYERS];
  for (int i = 0; i < r->entries; i++)
    order[i] = i;
  for (int s = 0; s < samples; s++) {
    if (on_host) shuffle(order, r->entries, (unsigned)s);
    for (int i = 0; i < r->entries; i++) {
      const entry *e = &r->entry[order[i]];
      if (on_host && r->c->bytes <= MOST_CACHED) (void)run(e, WARMING_ROUNDS);
      sample[order[i] * samples + s] = 1e6 * run(e, e->repeats) / e->repeats / e->batch;
    }
  }
}

static bool measure(race *r) {
  int samples = r->c->job->samples;
  double seconds = r->c->job->seconds / samples;
  double *sample = bench_allocate(BENCH_HOST, (size_t)(r->entries * samples) * sizeof *sample);
  bench_row *rows = bench_allocate(BENCH_HOST, (size_t)r->entries * sizeof *rows);
  size_t interior = r->c->overlapped ? size_interior(r->entry, seconds) : 0;
  for (int i = 0; i < r->entries; i++) {
    r->entry[i].interior = interior;
    prepare(&r->entry[i], seconds);
  }
  take_samples(r, samples, sample);
  bool right = true;
  for (int i = 0; i < r->entries; i++) {
    check(&r->entry[i]);
    right &= !r->entry[i].wrong;
    rows[i] = row_of(&r->entry[i], samples, sample + i * samples);
  }
  bench_output_case(r->c, rows, r->entries);
  free(rows);
  free(sample);
  return right;
}

bool bench_race(const bench_case *c) {
  race *r = bench_allocate(BENCH_HOST, sizeof *r);
  r->c = c;
  BENCH_EACH(bench_contender, contender, bench_contenders) {
    if (c->points && !(contender->spaces & BENCH_POINTS)) continue;
    if (contender->spaces & c->space && bench_job_selects(c->job, contender->name))
      enter(r, contender);
  }
  bool right = !r->entries || measure(r);
  bench_settle(c->space);
  for (int i = 0; i < r->entries; i++)
    if (r->entry[i].graph) bench_gpu_free_graph(r->entry[i].graph);
  for (int i = 0; i < r->players; i++)
    r->player[i].contender->close(r->player[i].state);
  free(r);
  return right;
}
