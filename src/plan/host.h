/* The executor's moves on the host, where one thread does best with long runs of bytes.
 *
 * A packet's flag doubles the bytes that cross between cores. So where every rank is on the host,
 * packets go in runs: a run of n bytes takes the place of the n / 4 packets that would hold it,
 * with one packet at the beginning as its flag, and the data in the second half. Every op begins
 * and ends between runs, so the checker's proof holds with a run for an element. */
#ifndef PCOMM_PLAN_HOST_H
#define PCOMM_PLAN_HOST_H

#include "plan/code.h"
#include "plan/unrolled.h"

/* The longest run that suits all ranks' ops, or 0 if that is too short to gain. */
uint64_t pcomm_plan_run_bytes(const plan_unrolled *unrolled);

/* As plan_execute and plan_ready, for the only thread. With a `run` of 0, packets are a GPU's. */
bool pcomm_plan_host_execute(const plan_word **next, const plan_thread *me, uint64_t run);
bool pcomm_plan_host_ready(const plan_word *word, const plan_thread *me, uint64_t run);

#endif
