/* A flag in host memory that many of a GPU's threads wait for. Were all to poll it, their reads
 * would queue up on PCIe, one round trip each. So one polls, and passes it on in device memory. */
#ifndef PCOMM_DETAIL_FLAG_CACHE_H
#define PCOMM_DETAIL_FLAG_CACHE_H

#include <pcomm/detail/watch.h>

/* Zero at first. */
typedef struct __attribute__((aligned(16))) {
  uint64_t seen;    /* the last round whose flag has been */
  uint64_t beside;  /* the word after that flag, if it was asked for */
  uint64_t polling; /* whoever sets it polls */
} pcomm_flag_cache;

/* Waits for `flag` to reach the waiter's round. `cache` may be NULL. No thread is appointed to
 * poll, so none waits for one that is not running.
 *
 * Unless `beside` is NULL, the same access fetches the word after the flag, which is then 16-byte
 * aligned. Nothing orders the two, so that word may be an earlier round's. */
PCOMM_INLINE bool pcomm_flag_await_beside(pcomm_flag_cache *cache, const uint64_t *flag,
                                          pcomm_waiter *waiter, uint64_t *beside) {
  const uint64_t round = waiter->cause.round;
  for (bool polls = !cache;;) {
    const uint64_t *at = polls ? flag : &cache->seen;
    pcomm_pair got = {0, 0};
    if (beside)
      got = pcomm_load_pair_acquire(at);
    else
      got.low = pcomm_load_acquire(at);
    if (got.low >= round) {
      if (beside) *beside = got.high;
      if (!cache || !polls) return true;
      if (beside) pcomm_store_relaxed(&cache->beside, got.high);
      pcomm_store_release_near(&cache->seen, round);
      pcomm_store_relaxed(&cache->polling, 0);
      return true;
    }
    polls = polls || (!pcomm_load_relaxed(&cache->polling) && !pcomm_fetch_set(&cache->polling, 1));
    if (pcomm_keep_waiting(waiter)) continue;
    if (cache && polls) pcomm_store_relaxed(&cache->polling, 0);
    return false;
  }
}

PCOMM_INLINE bool pcomm_flag_await(pcomm_flag_cache *cache, const uint64_t *flag,
                                   pcomm_waiter *waiter) {
  return pcomm_flag_await_beside(cache, flag, waiter, NULL);
}

#endif
