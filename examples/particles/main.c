/* The problem and its checks. */
#include "particles.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int side = 32, speed = 2;

static size_t born_on_each_rank(void) {
  return (size_t)side * (size_t)side * (size_t)side;
}

static uint32_t scrambled(uint64_t n) {
  for (int i = 0; i < 3; i++)
    n = (n ^ n >> 29) * 0x9e3779b97f4a7c15 + 1;
  return (uint32_t)(n >> 32);
}

/* A particle begins anywhere in its rank's box, and has any velocity up to the top speed. */
static particle born(const problem *p, uint32_t id) {
  particle one = {.id = id};
  int place[3];
  MPI_Cart_coords(p->comm, (int)(id / born_on_each_rank()), 3, place);
  for (int d = 0; d < 3; d++) {
    int64_t boxes = p->swarm.ranks[d], top = (INT64_C(1) << 32) / boxes * speed / 100;
    uint64_t seed = UINT64_C(6) * id + (uint64_t)d;
    one.position[d] = (uint32_t)((((int64_t)place[d] << 32) + scrambled(seed)) / boxes);
    one.velocity[d] = (uint32_t)(scrambled(seed + 3) % (2 * top + 1) - top);
  }
  return one;
}

/* Several directions may lead to one rank, and then share a message. */
static void find_peers(problem *p) {
  swarm *s = &p->swarm;
  for (int way = 0; way < 27; way++) {
    int place[3], rank, peer = 0;
    for (int d = 2, digits = way; d >= 0; d--, digits /= 3)
      place[d] = s->place[d] + (digits % 3 == 2 ? -1 : digits % 3);
    MPI_Cart_rank(p->comm, place, &rank);
    while (peer < s->peers && p->peer_ranks[peer] != rank)
      peer++;
    if (rank != s->rank && peer == s->peers) p->peer_ranks[s->peers++] = rank;
    s->peer_at[way] = rank == s->rank ? -1 : peer;
  }
}

static problem problem_create(int steps, int capacity) {
  grid_block block = split_grid((int[3]){0}, side, true);
  if ((double)block.grid[0] * block.grid[1] * block.grid[2] > UINT32_MAX)
    quit(EXIT_USAGE, "there are ids for 2^32 particles; use fewer ranks or a smaller side");
  problem p = {.comm = block.comm, .steps = steps};
  swarm *s = &p.swarm;
  p.kernels = GPU_OR_CPU(&gpu_kernels, &cpu_kernels);
  MPI_Type_contiguous(sizeof(particle), MPI_BYTE, &p.type);
  MPI_Type_commit(&p.type);
  MPI_Comm_rank(p.comm, &s->rank);
  MPI_Cart_coords(p.comm, s->rank, 3, s->place);
  memcpy(s->ranks, block.ranks, sizeof s->ranks);
  find_peers(&p);
  s->room = 2 * born_on_each_rank() + 100;
  s->capacity = capacity ? (size_t)capacity : s->room / 2;
  for (int i = 0; i < 2; i++)
    s->arrays[i] = device.alloc(s->room * sizeof(particle));
  s->held = device.alloc((2 + MOST_PEERS) * sizeof(size_t));
  s->leaving = s->held + 2;
  return p;
}

static void problem_free(problem *p) {
  device.release(p->swarm.arrays[0]);
  device.release(p->swarm.arrays[1]);
  device.release(p->swarm.held);
  MPI_Type_free(&p->type);
  MPI_Comm_free(&p->comm);
}

static int by_id(const void *a, const void *b) {
  uint32_t left = ((const particle *)a)->id, right = ((const particle *)b)->id;
  return (left > right) - (left < right);
}

/* Runs one form from the start. Leaves its particles in `list`, sorted, and returns how many. */
static size_t run(const problem *p, bool with_pcomm, particle *list, double *best) {
  const swarm *s = &p->swarm;
  size_t held[2] = {born_on_each_rank(), 0};
  for (size_t i = 0; i < held[0]; i++)
    list[i] = born(p, (uint32_t)((size_t)s->rank * held[0] + i));
  device.copy(s->arrays[0], list, held[0] * sizeof *list);
  device.copy(s->held, held, sizeof held);
  device.finish();
  *best = fmin(*best, with_pcomm ? migrate_with_pcomm(p, isinf(*best)) : migrate_with_mpi(p));
  device.copy(held, s->held, sizeof held);
  device.copy(list, s->arrays[p->steps % 2], s->room * sizeof *list);
  device.finish();
  size_t count = held[p->steps % 2];
  if (count > s->room) fail("rank %d has no room for %zu particles", s->rank, count);
  qsort(list, count, sizeof *list, by_id);
  return count;
}

/* Each particle must exist once, where its velocity has taken it, on the rank of that box. */
static bool is_exact(const problem *p, const particle *list, size_t count) {
  long sums[3] = {(long)born_on_each_rank() - (long)count}; /* lost, misplaced, migrated */
  for (size_t i = 0; i < count; i++) {
    particle wanted = born(p, list[i].id);
    bool right = p->swarm.peer_at[direction(&p->swarm, list[i])] < 0;
    for (int d = 0; d < 3; d++)
      right &= list[i].position[d] == wanted.position[d] + (uint32_t)p->steps * wanted.velocity[d];
    sums[1] += !right || (i && list[i].id == list[i - 1].id);
    sums[2] += list[i].id / born_on_each_rank() != (size_t)p->swarm.rank;
  }
  MPI_Allreduce(MPI_IN_PLACE, sums, 3, MPI_LONG, MPI_SUM, p->comm);
  say("%ld particles are lost and %ld misplaced; %ld have ended on another rank\n", sums[0],
      sums[1], sums[2]);
  return !sums[0] && !sums[1];
}

int main(int argc, char **argv) {
  int steps = 500, repeats = 3, capacity = 0;
  const example_option options[] = {
      {"--side", "each rank begins with N^3 particles (default: 32)", &side, 1, 512, false},
      {"--speed", "the most that one moves in a step, in % of a box (default: 2)", &speed, 0, 49,
       false},
      {"--capacity", "the most particles in a message (default: about N^3)", &capacity, 1, 1 << 27,
       false},
      {"--steps", "time steps (default: 500)", &steps, 1, 1 << 30, false},
      {"--repeats", "runs of each form; the fastest counts (default: 3)", &repeats, 1, 1000, false},
      graph_option,
      {0},
  };
  example_begin(argc, argv, options, "Moves particles between ranks, with MPI and with pcomm.");
  problem p = problem_create(steps, capacity);
  particle *by_pcomm = allocate(p.swarm.room, sizeof(particle));
  particle *by_mpi = allocate(p.swarm.room, sizeof(particle));

  double mpi_best = INFINITY, pcomm_best = INFINITY;
  int passed = true;
  for (int n = 1; n <= repeats && passed; n++) {
    size_t count = run(&p, true, by_pcomm, &pcomm_best);
    passed = run(&p, false, by_mpi, &mpi_best) == count &&
             !memcmp(by_mpi, by_pcomm, count * sizeof(particle));
    MPI_Allreduce(MPI_IN_PLACE, &passed, 1, MPI_INT, MPI_LAND, p.comm);
    say("run %d, %d steps: the two forms %s; ", n, steps, passed ? "are bit-identical" : "differ");
    passed &= is_exact(&p, by_pcomm, count);
  }
  say_times_against("nonblocking calls", "a step", mpi_best / steps, pcomm_best / steps);
  free(by_mpi);
  free(by_pcomm);
  problem_free(&p);
  return example_end(passed);
}
