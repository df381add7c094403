#include "gpu/kernels.h"

#include "base/hints.h"
#include "cuda/runtime.h"
#include "gpu/handover.cuh"
#include "gpu/quick.cuh"

#define THREADS (PCOMM_BLOCK_TEAMS * LANES)
#define TRACED 0U
#define MISALIGNED 4U         /* beside the phases: a movable has moved by a part of a word */
enum { SIGNALS = 10, STEPS }; /* their places among the kernels */

static_assert(sizeof(pcomm_tile) == LANES * sizeof(uint32_t), "a warp loads a tile in one access");

static __device__ __forceinline__ uint32_t tile_word(const pcomm_program &program, uint32_t tile,
                                                     uint32_t end) {
  return tile < end ? ((const uint32_t *)&program.tiles[tile])[threadIdx.x % LANES] : 0;
}

/* An early launch begins while the kernel before it is still ending. Until this call, it may touch
 * only what that kernel cannot; and it must make the call before it exits. */
static __device__ __forceinline__ void await_predecessor(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

/* Lets the next kernel launch early. Never ahead of a wait for a peer: the next kernel's blocks
 * could fill the GPU, and they would not give way. */
static __device__ __forceinline__ void admit_successor(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" : : : "memory");
#endif
}

/* A block's share of a wait. `cached` is a copy of the team's first tile, `tile`. */
template <bool counts>
static __device__ __forceinline__ void
receive_all(const pcomm_program &program, const pcomm_shifts *shifts, bool aligned, uint32_t tile,
            const pcomm_tile *cached, pcomm_waiter waiter, pcomm_team team) {
  const uint32_t teams = gridDim.x * PCOMM_BLOCK_TEAMS;
  pcomm_cursor cursor = {tile, 0};
  bool done = true;
  waiter.patience = gridDim.x > 1 ? program.first_patience : 0;
  bool quick = !waiter.traced && quick_now(cached, aligned);
  uint32_t bytes = cached->bytes;
  if (counts && cached->handling == PCOMM_HANDLING_FEW) {
    uint64_t items = 0;
    waiter.cause.peer = cached->peer;
    waiter.cause.tag = cached->tag;
    const uint64_t *header = pcomm_slot_flag(&cached->slot, waiter.cause.round);
    done = pcomm_team_agrees(team, pcomm_packets_await(header, &waiter, &items));
    quick = done && items <= cached->slot.few.most;
    bytes = quick_share(cached, items);
    if (quick && quick_leads(cached, team)) *cached->count = items;
    if (!quick) cached = NULL;
  }
  if (quick && (done = quick_receive(cached, shifts, bytes, &waiter, team))) {
    cursor.tile += teams;
    cached = NULL;
    waiter.since = 0;
  }
  for (bool own = true;; own = false, cached = NULL) {
    if (__builtin_expect(done && cursor.tile < program.end, 0))
      done =
          pcomm_run_receives(&program, shifts, &cursor, program.end, teams, cached, &waiter, team);
    if (gridDim.x == 1) return;
    /* With no patience to run out, a team gives up only if the context has failed. */
    const bool unfinished = !__syncthreads_and(done || !waiter.patience);
    if (own && !unfinished) return;
    pcomm_cursor next = cursor;
    if (!hand_over(program.handover, own, unfinished, &next)) return;
    cursor = next;
    done = true;
    waiter.since = 0;
    if (unfinished) waiter.patience = own ? program.patience : 0;
  }
}

/* The round that this block is to work on, or 0 if the context has failed. For one thread. */
static __device__ __forceinline__ uint64_t take_round(const pcomm_program &program, bool starts) {
  const uint64_t halted = pcomm_load_relaxed(&program.watch->halted);
  const uint64_t round = pcomm_round_take(
      &program, starts ? PCOMM_TICKETS_START : PCOMM_TICKETS_WAIT, blockIdx.x, gridDim.x);
  return halted ? 0 : round;
}

/* A block's share of one step. It does all its sends before it waits for anything. */
template <uint32_t fixed, bool counts>
static __device__ __forceinline__ void run_step(const pcomm_program &program, uint32_t asked,
                                                const pcomm_shifts *shifts, bool separate) {
  __shared__ pcomm_tile cache[2][PCOMM_BLOCK_TEAMS];
  __shared__ uint64_t shared_round;
  const bool traced = fixed == TRACED;
  const uint32_t phases = traced ? asked : fixed;
  const pcomm_team team = {threadIdx.x % LANES, LANES};
  const uint32_t first = team_number(blockIdx.x), teams = gridDim.x * PCOMM_BLOCK_TEAMS;
  const bool starts = phases & PCOMM_PHASE_START, waits = phases & PCOMM_PHASE_WAIT;
  const bool aligned = !shifts || !(asked & MISALIGNED);
  const bool eager = !starts && program.eager;
  pcomm_tile *send = &cache[0][threadIdx.x / LANES], *receive = &cache[1][threadIdx.x / LANES];

  /* A small round makes two trips to memory before it sends: for the tiles, and then for the data
   * and the round number together. An eager wait makes one before it polls. */
  const uint32_t send_word = starts ? tile_word(program, first, program.receives) : 0;
  const uint32_t receive_word =
      waits ? tile_word(program, program.receives + first, program.end) : 0;
  if (eager && threadIdx.x == 0) shared_round = take_round(program, false);
  if (starts) ((pcomm_word4 *)send)[team.lane] = send_word;
  if (waits) ((pcomm_word4 *)receive)[team.lane] = receive_word;
  __syncwarp();
  if (counts) {
    if (team.lane == 0 ? starts : team.lane == 1 && waits)
      quick_count(team.lane ? receive : send, shifts);
    __syncwarp();
  }
  /* Such a tile gathers as if its count reached it, so that the two loads travel together. */
  const bool few = starts && counts && send->handling == PCOMM_HANDLING_FEW;
  bool quick = few || (starts && !traced && quick_now(send, aligned));
  quick_send words = quick_locate(send, shifts, quick, team);
  if (!eager) await_predecessor();
  /* The earlier work is over, which is all that an eager wait needs. */
  if (!waits) admit_successor();
  uint64_t items = 0;
  if (few) items = *send->count;
  quick_gather(&words);
  if (!eager && threadIdx.x == 0) shared_round = take_round(program, starts);
  __syncthreads();
  const uint64_t round = shared_round;
  if (round) {
    if (few) {
      quick = items <= send->slot.few.most;
      words.bytes = quick_share(send, items);
    }
    const bool leads = few && quick && quick_leads(send, team);
    if (leads) pcomm_packet_store_two(pcomm_slot_flag(&send->slot, round), items, (uint32_t)round);
    if (quick) quick_put(&words, send, shifts, round);
    if (leads)
      pcomm_renew_packet(pcomm_slot_flag(&send->slot, round), send->counted,
                         items * send->slot.few.item, round);
    pcomm_waiter waiter =
        pcomm_waiter_for(program.watch, PCOMM_AWAIT_MESSAGE, program.object, round);
    waiter.traced = traced;
    waiter.uncounted = !traced && !counts;
    const uint32_t next = quick ? first + teams : first;
    if (starts && __builtin_expect(next < program.receives, 0))
      pcomm_run_sends(&program, shifts, next, program.receives, teams, quick || few ? NULL : send,
                      &waiter, team);
    if (!waits) return;
    if (starts && blockIdx.x == 0 && threadIdx.x == THREADS - 1)
      pcomm_round_take_all(&program, PCOMM_TICKETS_WAIT, round);
    if (starts && separate) __syncthreads(); /* such a program is fused only in a single block */
    receive_all<counts>(program, shifts, aligned, program.receives + first, receive, waiter, team);
  }
  if (eager) await_predecessor();
}

/* Each set of phases has a kernel with only its own code, and no tracing. */
template <uint32_t fixed>
static __global__ void __launch_bounds__(THREADS, 3)
    pcomm_round(const __grid_constant__ pcomm_program program) {
  run_step<fixed, false>(program, fixed, NULL, program.separate);
}

/* The same for programs that have moved, and for those that count. The TRACED one does any phases,
 * as `asked`. */
template <uint32_t fixed, bool counts = false>
static __global__ void __launch_bounds__(THREADS, 3)
    pcomm_flexible_round(const __grid_constant__ pcomm_program program, uint32_t asked,
                         const __grid_constant__ pcomm_shifts shifts) {
  run_step<fixed, counts>(program, asked, &shifts, program.separate);
}

/* One block runs `first`, and the steps that follow from it. Each is fetched during the one before.
 */
static __global__ void __launch_bounds__(THREADS)
    pcomm_steps(const __grid_constant__ pcomm_program first, uint32_t asked,
                const __grid_constant__ pcomm_shifts shifts) {
  __shared__ pcomm_program step;
  const bool copies = threadIdx.x < sizeof step / sizeof(pcomm_word8);
  uint64_t word = copies ? ((const pcomm_word8 *)&first)[threadIdx.x] : 0;
  for (bool more = true; more;) {
    if (copies) ((pcomm_word8 *)&step)[threadIdx.x] = word;
    __syncthreads();
    more = step.next != NULL;
    if (copies && more) word = ((const pcomm_word8 *)step.next)[threadIdx.x];
    run_step<PCOMM_PHASE_BOTH, false>(step, asked, &shifts, true);
    __syncthreads();
  }
}

/* A whole round of a program that has `only_signals`, in one warp and in straight-line code. It
 * has so little to prepare that an early launch only slows it. */
static __global__ void __launch_bounds__(LANES)
    pcomm_signals(const __grid_constant__ pcomm_program program) {
  const uint32_t lane = threadIdx.x;
  const bool sets = lane < program.only_signals, awaits = program.receives + lane < program.end;
  const pcomm_signal *signal = program.signals + (sets ? lane : 0);
  const pcomm_tile *tile = program.tiles + (awaits ? program.receives + lane : 0);
  char *const out = signal->flag, *const in = (char *)tile->slot.flag;
  const uint64_t out_stride = signal->stride, in_stride = tile->slot.stride;
  const int32_t peer = tile->peer, tag = tile->tag;
  const bool halted = pcomm_halted(program.watch);
  const uint64_t round = pcomm_round_last(&program) + 1;
  if (__any_sync(~0U, halted)) return;
  if (sets) pcomm_store_release((uint64_t *)(out + round % 2 * out_stride), round);
  if (lane < 2)
    pcomm_round_take_all(&program, lane ? PCOMM_TICKETS_WAIT : PCOMM_TICKETS_START, round);
  pcomm_waiter waiter = pcomm_waiter_for(program.watch, PCOMM_AWAIT_MESSAGE, program.object, round);
  waiter.cause.peer = peer;
  waiter.cause.tag = tag;
  /* If it gives up, the context has failed. */
  if (awaits) (void)pcomm_counter_await((uint64_t *)(in + round % 2 * in_stride), round, &waiter);
}

static __global__ void pcomm_probe(const __grid_constant__ pcomm_program program,
                                   pcomm_probe_answer *answer, uint64_t number) {
  __shared__ uint32_t first;
  if (threadIdx.x == 0) first = program.inbox_count;
  __syncthreads();
  atomicMin(&first, pcomm_round_first_late(&program, threadIdx.x, blockDim.x));
  __syncthreads();
  if (threadIdx.x == 0) pcomm_round_answer(&program, first, number, answer);
}

pcomm_status pcomm_kernels_load(pcomm_kernels *kernels) {
  const void *rounds[] = {(const void *)pcomm_flexible_round<TRACED>,
                          (const void *)pcomm_round<PCOMM_PHASE_START>,
                          (const void *)pcomm_round<PCOMM_PHASE_WAIT>,
                          (const void *)pcomm_round<PCOMM_PHASE_BOTH>,
                          (const void *)pcomm_flexible_round<PCOMM_PHASE_START>,
                          (const void *)pcomm_flexible_round<PCOMM_PHASE_WAIT>,
                          (const void *)pcomm_flexible_round<PCOMM_PHASE_BOTH>,
                          (const void *)pcomm_flexible_round<PCOMM_PHASE_START, true>,
                          (const void *)pcomm_flexible_round<PCOMM_PHASE_WAIT, true>,
                          (const void *)pcomm_flexible_round<PCOMM_PHASE_BOTH, true>,
                          (const void *)pcomm_signals,
                          (const void *)pcomm_steps};
  static_assert(sizeof rounds == sizeof kernels->round, "each has its place");
  cudaFuncAttributes attributes = {};
  int driver = 0;
  pcomm_status status = PCOMM_CUDA(cudaDriverGetVersion, &driver);
  if (status == PCOMM_OK)
    status = PCOMM_CUDA(cudaFuncGetAttributes, &attributes, (const void *)pcomm_probe);
  for (uint32_t i = 0; i < sizeof rounds / sizeof *rounds && status == PCOMM_OK; i++) {
    status = PCOMM_CUDA(cudaFuncGetAttributes, &attributes, rounds[i]);
    if (status == PCOMM_OK) status = PCOMM_CUDA(cudaGetFuncBySymbol, &kernels->round[i], rounds[i]);
  }
  /* Code compiled for an older GPU lacks await_predecessor, wherever it runs. Graphs hold early
   * launches from CUDA 12.3. */
  kernels->early = attributes.ptxVersion >= 90 && driver >= 12030;
  return status;
}

PCOMM_HOT pcomm_status pcomm_launch_round(const pcomm_kernels *kernels,
                                          const pcomm_program *program, const pcomm_shifts *shifts,
                                          pcomm_phases phases, uint32_t blocks, bool early,
                                          pcomm_stream stream) {
  const uint64_t moved = program->flexible ? pcomm_shift_bits(shifts) : 0;
  uint32_t bits = phases | (moved % 8 ? MISALIGNED : 0);
  void *arguments[] = {(void *)program, &bits, (void *)shifts};
  if (program->only_signals && phases == PCOMM_PHASE_BOTH && !program->tracer)
    return pcomm_cuda_launch(kernels->round[SIGNALS], 1, LANES, false, arguments, stream);
  const uint32_t family = pcomm_takes_shifts(program, moved, phases) + program->counts;
  const uint32_t number = program->tracer ? TRACED : phases + family * PCOMM_PHASE_BOTH;
  return pcomm_cuda_launch(kernels->round[number], blocks, THREADS, early, arguments, stream);
}

pcomm_status pcomm_launch_steps(const pcomm_kernels *kernels, const pcomm_program *first,
                                const pcomm_shifts *shifts, bool early, pcomm_stream stream) {
  uint32_t bits = pcomm_shift_bits(shifts) % 8 ? MISALIGNED : 0;
  void *arguments[] = {(void *)first, &bits, (void *)shifts};
  return pcomm_cuda_launch(kernels->round[STEPS], 1, THREADS, early, arguments, stream);
}

pcomm_status pcomm_launch_probe(const pcomm_program *program, pcomm_probe_answer *answer,
                                uint64_t number, pcomm_stream stream) {
  void *arguments[] = {(void *)program, &answer, &number};
  return PCOMM_CUDA(cudaLaunchKernel, (const void *)pcomm_probe, dim3(1), dim3(THREADS), arguments,
                    0, stream);
}
