/* A whole step of a 7-point stencil, with each way of filling its ghosts. The ways share their
 * kernels, and must all give the same bits. */
#include <pcomm/slot.h>

#include <math.h>
#include <stdlib.h>

#include "kernel.cuh"

extern "C" {
#include "channel.h"
#include "output.h"
#include "works/halo.h"
}

/* Faces 0 to 2 travel down dimensions 0 to 2, and face 5 - f travels the other way from f. */
enum { FACES = 6, STEPS = 20, FLAG_WORDS = 16, ROW_THREADS = 32 };
/* Blocks on a multiprocessor. Only some architectures take 2,048 threads. */
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define FULL_OCCUPANCY (2048 / BENCH_THREADS)
#else
#define FULL_OCCUPANCY 1
#endif
/* A lost peer ends the job after some tens of seconds. */
#define MOST_SPINS (1u << 26)

/* ---- Where kernels find the faces ---- */

struct no_faces {
  static constexpr bool exist = false;
  __device__ double *out(int) const {
    return NULL;
  }
  __device__ const double *in(int) const {
    return NULL;
  }
};

struct slot_faces {
  static constexpr bool exist = true;
  pcomm_slot_handle sent[FACES], received[FACES];
  __device__ double *out(int f) const {
    return (double *)pcomm_slot_data(&sent[f]);
  }
  __device__ const double *in(int f) const {
    return (double *)pcomm_slot_data(&received[f]);
  }
};

/* Two halves of each, of which `*round` picks one. */
struct bare_faces {
  static constexpr bool exist = true;
  uint64_t *round;
  double *theirs[FACES][2], *mine[FACES][2];
  uint64_t *their_flag[FACES], *my_flag[FACES]; /* none for a face to self */
  __device__ double *out(int f) const {
    return *round % 2 ? theirs[f][0] : theirs[f][1];
  }
  __device__ const double *in(int f) const {
    return *round % 2 ? mine[f][1] : mine[f][0];
  }
};

/* ---- Kernels ---- */

static __device__ size_t cell(int n, int i, int j, int k) {
  return ((size_t)i * (n + 2) + j) * (n + 2) + k;
}

template <class Faces, bool packs>
static __global__ void face_kernel(double *u, int n, const __grid_constant__ Faces faces) {
  const int f = (int)blockIdx.y, at = (int)(blockIdx.x * BENCH_THREADS + threadIdx.x);
  if (at >= n * n) return;
  const int dim = f < 3 ? f : 5 - f, a = at / n + 1, b = at % n + 1;
  const int layer = packs ? (f < 3 ? 1 : n) : (f < 3 ? n + 1 : 0);
  u += dim == 0 ? cell(n, layer, a, b) : dim == 1 ? cell(n, a, layer, b) : cell(n, a, b, layer);
  if (packs)
    faces.out(f)[at] = *u;
  else
    *u = faces.in(f)[at];
}

/* A thread's point. */
struct point {
  int place[3];
  size_t at, stride[3];
  __device__ explicit point(int n)
      : place{(int)blockIdx.z, (int)(blockIdx.y * blockDim.y + threadIdx.y),
              (int)(blockIdx.x * blockDim.x + threadIdx.x)},
        at(cell(n, place[0] + 1, place[1] + 1, place[2] + 1)), stride{cell(n, 1, 0, 0),
                                                                      cell(n, 0, 1, 0), 1} {}
};

static __device__ __forceinline__ double mean(double centre, const double below[3],
                                              const double above[3]) {
#pragma unroll
  for (int d = 0; d < 3; d++)
    centre += below[d] + above[d];
  return centre * (1.0 / 7);
}

/* If there are faces, it reads its ghosts from them and writes its border to them. */
template <class Faces>
static __device__ __forceinline__ void update(double *next, const double *u, int n, const point &p,
                                              const Faces &faces) {
  const int *place = p.place;
  const int across[3] = {place[1] * n + place[2], place[0] * n + place[2], place[0] * n + place[1]};
  const double *from[3][2];
  double below[3], above[3];
#pragma unroll
  for (int d = 0; d < 3; d++) {
    const bool first = Faces::exist && place[d] == 0, last = Faces::exist && place[d] == n - 1;
    from[d][0] = first ? faces.in(5 - d) + across[d] : u + p.at - p.stride[d];
    from[d][1] = last ? faces.in(d) + across[d] : u + p.at + p.stride[d];
  }
#pragma unroll
  for (int d = 0; d < 3; d++)
    below[d] = *from[d][0], above[d] = *from[d][1];
  const double result = next[p.at] = mean(u[p.at], below, above);
#pragma unroll
  for (int d = 0; d < 3 && Faces::exist; d++) {
    if (place[d] == 0) faces.out(d)[across[d]] = result;
    if (place[d] == n - 1) faces.out(5 - d)[across[d]] = result;
  }
}

/* The same, for a warp whose only point on the border is the `first` of its row, or else the last.
 */
template <class Faces>
static __device__ __forceinline__ void update_end(double *next, const double *u, int n,
                                                  const point &p, bool first, const Faces &faces) {
  const int across = p.place[0] * n + p.place[1];
  const bool ends = p.place[2] == (first ? 0 : n - 1);
  const double centre = u[p.at];
  double below[3], above[3];
#pragma unroll
  for (int d = 0; d < 3; d++)
    below[d] = u[p.at - p.stride[d]], above[d] = u[p.at + p.stride[d]];
  const double *in = first ? faces.in(3) : faces.in(2);
  double *out = first ? faces.out(2) : faces.out(3);
  const double ghost = in[across];
  if (ends && first) below[2] = ghost;
  if (ends && !first) above[2] = ghost;
  const double result = next[p.at] = mean(centre, below, above);
  if (ends) out[across] = result;
}

static __global__ void stencil_kernel(double *next, const double *u, int n) {
  const point p(n);
  if (p.place[1] < n && p.place[2] < n) update(next, u, n, p, no_faces{});
}

/* A warp takes part of a row, and chooses the shortest way that serves all its points. */
template <class Faces>
static __global__ void __launch_bounds__(BENCH_THREADS, FULL_OCCUPANCY)
    fused_kernel(double *next, const double *u, int n, const __grid_constant__ Faces faces) {
  const point p(n);
  if (p.place[1] >= n || p.place[2] >= n) return;
  const auto inside = [](unsigned place, unsigned size) { return place - 1 < size - 2; };
  if (n <= ROW_THREADS || !inside(p.place[0], n) || !inside(p.place[1], n))
    update(next, u, n, p, faces);
  else if (inside(blockIdx.x, gridDim.x))
    update(next, u, n, p, no_faces{});
  else if (blockIdx.x == 0)
    update_end(next, u, n, p, true, faces);
  else
    update_end(next, u, n, p, false, faces);
}

static __global__ void signal_kernel(const __grid_constant__ bare_faces faces) {
  const uint64_t round = *faces.round + 1;
  const int f = (int)threadIdx.x;
  if (f < FACES && faces.my_flag[f]) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(faces.their_flag[f]), "l"(round));
    /* NOLINTNEXTLINE(bugprone-infinite-loop): the load sets `seen` */
    for (uint64_t seen = 0, spins = 0; seen < round; spins++) {
      if (spins == MOST_SPINS) __trap();
      asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(seen) : "l"(faces.my_flag[f]));
    }
  }
  __syncwarp();
  if (!f) *faces.round = round;
}

static __global__ void digest_kernel(const double *u, int n, unsigned long long *digest) {
  unsigned long long sum = 0;
  for (int at = (int)threadIdx.x; at < n * n; at += BENCH_THREADS) {
    const size_t i = cell(n, (int)blockIdx.x + 1, at / n + 1, at % n + 1);
    sum += (unsigned long long)__double_as_longlong(u[i]) * (2 * i + 1);
  }
  atomicAdd(digest, sum);
}

/* ---- The ways ---- */

typedef enum { VIEWS, REBIND, PACKED, SLOTS, FUSED, BARE_SLOTS, BARE_FUSED, ALONE, WAYS } way_id;

static const char *const names[WAYS] = {"pcomm",       "pcomm-rebind", "pcomm-packed",
                                        "pcomm-slots", "pcomm-fused",  "bare-slots",
                                        "bare-fused",  "no-exchange"};

typedef struct {
  way_id id;
  int n;
  double *u[2];
  bench_channel base;
  pcomm_channel *second; /* for VIEWS: the other array's */
  slot_faces slots;
  bare_faces bare;
  void *inbox, *mapped[FACES];
  bench_graph graph;
  char route[BENCH_TEXT];
} way;

static bool is_bare(const way *w) {
  return w->id == BARE_SLOTS || w->id == BARE_FUSED;
}

template <bool packs, class Faces> static void move_faces(double *u, int n, const Faces &faces) {
  const dim3 blocks((n * n - 1) / BENCH_THREADS + 1, FACES);
  face_kernel<Faces, packs><<<blocks, BENCH_THREADS, 0, bench_machine.stream>>>(u, n, faces);
}

template <class Faces> static void apply(const way *w, int turn, const Faces &faces) {
  const dim3 threads(ROW_THREADS, BENCH_THREADS / ROW_THREADS);
  const dim3 blocks((w->n - 1) / threads.x + 1, (w->n - 1) / threads.y + 1, w->n);
  if constexpr (Faces::exist)
    fused_kernel<<<blocks, threads, 0, bench_machine.stream>>>(w->u[!turn], w->u[turn], w->n,
                                                               faces);
  else
    stencil_kernel<<<blocks, threads, 0, bench_machine.stream>>>(w->u[!turn], w->u[turn], w->n);
}

static void exchange(const way *w, int turn) {
  if (w->id == REBIND) BENCH_PCOMM(pcomm_rebind(w->base.channel, 0, w->u[turn]));
  if (is_bare(w))
    signal_kernel<<<1, 32, 0, bench_machine.stream>>>(w->bare);
  else if (w->id != ALONE)
    BENCH_PCOMM(pcomm_exchange(w->second && turn ? w->second : w->base.channel, w->base.stream));
}

template <class Faces> static void step(const way *w, int turn, const Faces &faces) {
  const bool fused = w->id == FUSED || w->id == BARE_FUSED, packs = Faces::exist && !fused;
  if (packs) move_faces<true>(w->u[turn], w->n, faces);
  exchange(w, turn);
  if (packs) move_faces<false>(w->u[turn], w->n, faces);
  fused ? apply(w, turn, faces) : apply(w, turn, no_faces{});
}

static void run_steps(const way *w) {
  for (int i = 0; i < STEPS; i++)
    w->id == SLOTS || w->id == FUSED ? step(w, i % 2, w->slots)
    : w->inbox                       ? step(w, i % 2, w->bare)
                                     : step(w, i % 2, no_faces{});
  BENCH_CUDA(cudaGetLastError());
}

static size_t field_bytes(int n) {
  return (size_t)(n + 2) * (n + 2) * (n + 2) * sizeof(double);
}

/* The memory of PACKED, whose two halves are one; or the floor's inboxes, not yet connected. */
static void allocate_faces(way *w) {
  const size_t face = ((size_t)w->n * w->n + 15) / 16 * 16, words = (FACES + 1) * FLAG_WORDS;
  /* CUDA shares whole 2 MiB blocks, and a smaller inbox might lie in one that pcomm has shared. */
  w->inbox = bench_allocate(BENCH_DEVICE, 8 * (words + 2 * FACES * face) + (2 << 20));
  w->bare.round = (uint64_t *)w->inbox;
  for (int f = 0; f < FACES; f++)
    for (int half = 0; half < 2; half++) {
      double *first = (double *)w->inbox + words + f * face;
      w->bare.mine[f][half] = first + (is_bare(w) && half) * FACES * face;
      w->bare.theirs[f][half] = first + (!is_bare(w) || half) * FACES * face;
    }
}

static void connect_faces(way *w, const bench_case *c) {
  cudaIpcMemHandle_t mine, theirs;
  BENCH_CUDA(cudaIpcGetMemHandle(&mine, w->inbox));
  for (int f = 0; f < FACES; f++) {
    const int to = c->message[f].to, first = f >= 3 && c->message[5 - f].to == to ? 5 - f : f;
    MPI_Sendrecv(&mine, sizeof mine, MPI_BYTE, c->message[f].from, f, &theirs, sizeof theirs,
                 MPI_BYTE, to, f, c->comm, MPI_STATUS_IGNORE);
    if (to == bench_machine.rank) continue;
    if (first == f)
      BENCH_CUDA(cudaIpcOpenMemHandle(&w->mapped[f], theirs, cudaIpcMemLazyEnablePeerAccess));
    for (double *&half : w->bare.theirs[f])
      half = (double *)w->mapped[first] + (half - (double *)w->inbox);
    w->bare.their_flag[f] = (uint64_t *)w->mapped[first] + (f + 1) * FLAG_WORDS;
    w->bare.my_flag[f] = (uint64_t *)w->inbox + (f + 1) * FLAG_WORDS;
  }
}

static void record_halo(pcomm_channel *channel, double *u, int n) {
  const size_t side = (size_t)n + 2, extent[3] = {side, side, side};
  const int width[3] = {1, 1, 1};
  const pcomm_view view = pcomm_view_right(u, MPI_DOUBLE, 3, extent);
  BENCH_PCOMM(pcomm_halo_init(channel, &view, width, PCOMM_STENCIL_STAR));
}

static void record_face(const way *w, const bench_message *message, int f) {
  pcomm_channel *channel = w->base.channel;
  const size_t count = (size_t)w->n * w->n;
  if (w->id == PACKED) {
    BENCH_PCOMM(pcomm_send_init(channel, w->bare.theirs[f][0], count, MPI_DOUBLE, message->to, f));
    BENCH_PCOMM(pcomm_recv_init(channel, w->bare.mine[f][0], count, MPI_DOUBLE, message->from, f));
    return;
  }
  const pcomm_space space = PCOMM_SPACE_DEVICE;
  BENCH_PCOMM(pcomm_send_init_slot(channel, count, NULL, MPI_DOUBLE, space, message->to, f));
  BENCH_PCOMM(pcomm_recv_init_slot(channel, count, NULL, MPI_DOUBLE, space, message->from, f));
}

/* Returns whether its steps can be captured. */
static bool open_way(way *w, const bench_case *c) {
  int capturable;
  if (w->id == PACKED || is_bare(w)) allocate_faces(w);
  if (is_bare(w)) connect_faces(w, c);
  if (w->id >= BARE_SLOTS) return true;
  bench_channel_open(&w->base, c, "");
  if (w->id == REBIND) BENCH_PCOMM(pcomm_movable_init(w->base.channel, w->u[0], field_bytes(w->n)));
  if (w->id <= REBIND) record_halo(w->base.channel, w->u[0], w->n);
  for (int f = 0; f < FACES && w->id > REBIND; f++)
    record_face(w, &c->message[f], f);
  BENCH_PCOMM(pcomm_commit(w->base.channel));
  for (size_t f = 0; f < FACES && w->id >= SLOTS; f++) {
    BENCH_PCOMM(pcomm_slot_get_handle(w->base.channel, 2 * f, &w->slots.sent[f]));
    BENCH_PCOMM(pcomm_slot_get_handle(w->base.channel, 2 * f + 1, &w->slots.received[f]));
  }
  if (w->id == VIEWS) {
    BENCH_PCOMM(pcomm_channel_create(w->base.context, &w->second));
    record_halo(w->second, w->u[1], w->n);
    BENCH_PCOMM(pcomm_commit(w->second));
  }
  bench_channel_routes(&w->base, w->route);
  BENCH_PCOMM(pcomm_channel_capturable(w->base.channel, &capturable));
  return capturable;
}

static void close_way(way *w) {
  if (w->graph) bench_gpu_free_graph(w->graph);
  BENCH_PCOMM(pcomm_channel_free(&w->second));
  if (w->base.channel) bench_channel_close(&w->base);
  for (void *mapped : w->mapped)
    if (mapped) BENCH_CUDA(cudaIpcCloseMemHandle(mapped));
  bench_settle(BENCH_DEVICE);
  if (w->inbox) bench_release(BENCH_DEVICE, w->inbox);
}

/* ---- Measuring ---- */

/* Microseconds for each step, on the slowest rank. */
static double time_steps(const way *w, bool graph, int repeats) {
  bench_settle(BENCH_DEVICE);
  const double begin = MPI_Wtime();
  for (int i = 0; i < repeats; i++)
    graph ? bench_gpu_replay(w->graph) : run_steps(w);
  bench_gpu_sync();
  return 1e6 * bench_most(MPI_Wtime() - begin) / repeats / STEPS;
}

/* What a run of steps makes of a filling. */
static unsigned long long digest_of(const way *w, bool graph, const bench_filling *filling) {
  unsigned long long digest;
  unsigned long long *partial = (unsigned long long *)w->u[1]; /* a corner, which nothing reads */
  bench_gpu_fill(filling);
  if (w->id == FUSED) move_faces<true>(w->u[0], w->n, w->slots);
  if (w->id == BARE_FUSED) move_faces<true>(w->u[0], w->n, w->bare);
  (void)time_steps(w, graph, 1);
  BENCH_CUDA(cudaMemsetAsync(partial, 0, sizeof digest, bench_machine.stream));
  digest_kernel<<<w->n, BENCH_THREADS, 0, bench_machine.stream>>>(w->u[0], w->n, partial);
  bench_gpu_copy(&digest, partial, sizeof digest);
  bench_settle(BENCH_DEVICE);
  return digest;
}

static bool measure_stencil(const bench_case *c) {
  const int n = (int)c->size, samples = c->job->samples;
  double *other = (double *)bench_allocate(BENCH_DEVICE, field_bytes(n));
  double *sample = (double *)bench_allocate(BENCH_HOST, 2 * WAYS * samples * sizeof *sample);
  const bench_filling filling = bench_case_fill(c);
  way ways[WAYS] = {}, *way_of[2 * WAYS];
  bench_row rows[2 * WAYS];
  bool graphs[2 * WAYS], right = true;
  unsigned long long wanted = 0;
  int count = 0;
  for (way *w = ways; w < ways + WAYS; w++) {
    w->id = (way_id)(w - ways);
    w->n = n;
    w->u[0] = c->field;
    w->u[1] = other;
    const bool chosen = bench_job_selects(c->job, names[w->id]);
    if ((!chosen && w->id != VIEWS) || (is_bare(w) && bench_machine.nodes > 1)) continue;
    const bool capturable = open_way(w, c);
    if (w->id == VIEWS) wanted = digest_of(w, false, &filling);
    for (int graph = 0; graph <= capturable && chosen; graph++) {
      if (!(c->job->modes & (graph ? BENCH_GRAPH : BENCH_LAUNCH))) continue;
      if (graph) bench_gpu_capture(), run_steps(w), w->graph = bench_gpu_end_capture();
      const bool same = bench_everywhere(digest_of(w, graph, &filling) == wanted);
      const double each = 1e-6 * STEPS * time_steps(w, graph, 1);
      right &= same || w->id == ALONE;
      rows[count] = {names[w->id],
                     "",
                     w->route,
                     graph ? "graph" : "launch",
                     "us",
                     w->id == ALONE ? BENCH_ROLE_LIMIT
                     : is_bare(w)   ? BENCH_ROLE_FLOOR
                                    : BENCH_ROLE_PCOMM,
                     w->id == ALONE ? BENCH_UNCHECKED
                     : same         ? BENCH_RIGHT
                                    : BENCH_WRONG,
                     STEPS * (int)fmax(1, c->job->seconds / samples / each),
                     samples,
                     sample + count * samples};
      way_of[count] = w;
      graphs[count++] = graph;
    }
  }
  for (int s = 0; s < samples; s++)
    for (int i = 0; i < count; i++)
      sample[i * samples + s] = time_steps(way_of[i], graphs[i], rows[i].rounds / STEPS);
  if (count) bench_output_case(c, rows, count);
  for (way &w : ways)
    close_way(&w);
  bench_release(BENCH_DEVICE, other);
  free(sample);
  return right;
}

static void describe_stencil(bench_case *c) {
  static const int faces[FACES] = {4, 10, 12, 13, 15, 21}; /* among the 26 neighbours */
  bench_describe_halo(c);
  for (c->messages = 0; c->messages < FACES; c->messages++)
    c->message[c->messages] = c->message[faces[c->messages]];
}

extern "C" const bench_work bench_works_stencil[] = {
    {"stencil", "a periodic 7-point step on SIZE^3 doubles, with views, slots or no packing",
     BENCH_DEVICE, "64,128,256", NULL, 1, BENCH_MOST_SIDE, describe_stencil, measure_stencil},
    {},
};
