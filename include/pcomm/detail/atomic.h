/* Ordered memory access, and teams of threads, for host and device alike.
 * Nothing under detail/ is an interface: it is installed because inline code needs it. */
#ifndef PCOMM_DETAIL_ATOMIC_H
#define PCOMM_DETAIL_ATOMIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define PCOMM_INLINE static __host__ __device__ __forceinline__
#define PCOMM_RARE static inline __host__ __device__ __noinline__ /* kept out of the hot code */
#else
#define PCOMM_INLINE static inline __attribute__((always_inline, unused))
#define PCOMM_RARE static inline __attribute__((unused))
#endif

#ifdef __CUDA_ARCH__
#define PCOMM_UNROLL _Pragma("unroll")
#define PCOMM_ROLLED _Pragma("unroll 1")
#else
#define PCOMM_UNROLL
#define PCOMM_ROLLED
#endif

/* Sixteen bytes that move in one access. */
typedef struct __attribute__((aligned(16), may_alias)) {
  uint64_t low, high;
} pcomm_pair;

/* Loads, stores and the fence have system scope: the other side may be any processor. */

PCOMM_INLINE uint64_t pcomm_load_relaxed(const uint64_t *at) {
#ifdef __CUDA_ARCH__
  uint64_t value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
#else
  return __atomic_load_n(at, __ATOMIC_RELAXED);
#endif
}

PCOMM_INLINE uint64_t pcomm_load_acquire(const uint64_t *at) {
#ifdef __CUDA_ARCH__
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
#else
  return __atomic_load_n(at, __ATOMIC_ACQUIRE);
#endif
}

PCOMM_INLINE void pcomm_store_relaxed(uint64_t *at, uint64_t value) {
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(at), "l"(value) : "memory");
#else
  __atomic_store_n(at, value, __ATOMIC_RELAXED);
#endif
}

PCOMM_INLINE void pcomm_store_release(uint64_t *at, uint64_t value) {
#ifdef __CUDA_ARCH__
  asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(at), "l"(value) : "memory");
#else
  __atomic_store_n(at, value, __ATOMIC_RELEASE);
#endif
}

/* Two relaxed words at a 16-byte boundary. Each is atomic; the two together need not be. */
PCOMM_INLINE pcomm_pair pcomm_load_pair(const uint64_t *at) {
  pcomm_pair pair;
#ifdef __CUDA_ARCH__
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(pair.low), "=l"(pair.high)
               : "l"(at)
               : "memory");
#else
  pair.low = pcomm_load_relaxed(at);
  pair.high = pcomm_load_relaxed(at + 1);
#endif
  return pair;
}

/* The same, but the first word acquires. */
PCOMM_INLINE pcomm_pair pcomm_load_pair_acquire(const uint64_t *at) {
  pcomm_pair pair;
#ifdef __CUDA_ARCH__
  asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(pair.low), "=l"(pair.high)
               : "l"(at)
               : "memory");
#else
  pair.low = pcomm_load_acquire(at);
  pair.high = pcomm_load_relaxed(at + 1);
#endif
  return pair;
}

PCOMM_INLINE void pcomm_store_pair(uint64_t *at, uint64_t low, uint64_t high) {
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
               :
               : "l"(at), "l"(low), "l"(high)
               : "memory");
#else
  pcomm_store_relaxed(at, low);
  pcomm_store_relaxed(at + 1, high);
#endif
}

/* Acquire and release. */
PCOMM_INLINE void pcomm_memory_fence(void) {
#ifdef __CUDA_ARCH__
  asm volatile("fence.acq_rel.sys;" : : : "memory");
#elif !defined(__SANITIZE_THREAD__) /* it knows no fences, so the two calls below order instead */
  __atomic_thread_fence(__ATOMIC_ACQ_REL);
#endif
}

/* A fence, then a store. Unlike a releasing store, it orders the stores after it too. */
PCOMM_INLINE void pcomm_publish(uint64_t *at, uint64_t value) {
  pcomm_memory_fence();
#ifdef __CUDA_ARCH__
  pcomm_store_relaxed(at, value);
#else
  pcomm_store_release(at, value);
#endif
}

/* A fence, and a store that releases, only among the threads of one GPU. They cost far less, since
 * they do not wait for writes to cross PCIe. */

PCOMM_INLINE void pcomm_memory_fence_near(void) {
#ifdef __CUDA_ARCH__
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
#else
  pcomm_memory_fence();
#endif
}

PCOMM_INLINE void pcomm_store_release_near(uint64_t *at, uint64_t value) {
#ifdef __CUDA_ARCH__
  asm volatile("st.release.gpu.global.u64 [%0], %1;" : : "l"(at), "l"(value) : "memory");
#else
  pcomm_store_release(at, value);
#endif
}

/* These two return the old value. They are atomic among the threads of one GPU, or among those of
 * the host, but not between the two: PCIe need not carry atomics. On the device they are relaxed.
 */

PCOMM_INLINE uint64_t pcomm_fetch_add(uint64_t *at, uint64_t amount) {
#ifdef __CUDA_ARCH__
  return atomicAdd((unsigned long long *)at, (unsigned long long)amount);
#else
  return __atomic_fetch_add(at, amount, __ATOMIC_ACQ_REL);
#endif
}

PCOMM_INLINE uint64_t pcomm_fetch_set(uint64_t *at, uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicExch((unsigned long long *)at, (unsigned long long)value);
#else
  return __atomic_exchange_n(at, value, __ATOMIC_ACQ_REL);
#endif
}

/* The threads that share a piece of work: the first `lanes` of a warp, or one host thread. */
typedef struct {
  uint32_t lane, lanes;
} pcomm_team;

PCOMM_INLINE uint32_t pcomm_team_mask(pcomm_team team) {
  return UINT32_MAX >> (32 - team.lanes);
}

/* Whether every lane says yes. It also orders the lanes' memory accesses, as a barrier does. */
PCOMM_INLINE bool pcomm_team_agrees(pcomm_team team, bool yes) {
#ifdef __CUDA_ARCH__
  __syncwarp(pcomm_team_mask(team));
  return __all_sync(pcomm_team_mask(team), yes);
#else
  (void)team;
  return yes;
#endif
}

/* The value that lane `lane` gives. All the lanes make the call. */
PCOMM_INLINE uint64_t pcomm_team_take(pcomm_team team, uint64_t value, uint32_t lane) {
#ifdef __CUDA_ARCH__
  return __shfl_sync(pcomm_team_mask(team), value, (int)lane);
#else
  (void)team;
  (void)lane;
  return value;
#endif
}

#endif
