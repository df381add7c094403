#include "base/pause.h"

#include <sched.h>
#include <time.h>

#define SPINS_PER_CHECK 64
#define YIELD_AFTER_NS 50000
#define SLEEP_AFTER_NS 5000000
#define GRACE_NS UINT64_C(10000000000)

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void advance_mpi(pcomm_context *context) {
  int level = MPI_THREAD_SINGLE, is_main = 0, ended = 0, found;
  MPI_Comm comm = context->by_id ? MPI_COMM_WORLD : context->comm;
  if (pcomm_in_helper() || comm == MPI_COMM_NULL) return;
  /* Progress is a courtesy: a broken MPI shows in the calls whose results matter. */
  if (MPI_Finalized(&ended) != MPI_SUCCESS || ended) return;
  if (MPI_Query_thread(&level) != MPI_SUCCESS || MPI_Is_thread_main(&is_main) != MPI_SUCCESS)
    return;
  if (is_main || level >= MPI_THREAD_SERIALIZED)
    (void)MPI_Iprobe(context->by_id ? MPI_ANY_SOURCE : context->rank, PCOMM_MPI_TAG_UNUSED, comm,
                     &found, MPI_STATUS_IGNORE);
}

static void drive(pcomm_context *context, const pcomm_waiter *waiter) {
  pcomm_driver *driver = context->driver;
  if (driver && !pcomm_in_helper()) driver->drive(driver, waiter);
}

void pcomm_progress(pcomm_context *context) {
  const pcomm_waiter test = pcomm_host_waiter(context, PCOMM_AWAIT_MESSAGE, 0, 0);
  drive(context, &test);
  advance_mpi(context);
}

uint64_t pcomm_idle(pcomm_waiter *waiter) {
  pcomm_context *context = waiter->watch->context;
  if (context) drive(context, waiter);
  bool crowded = !context || context->crowded;
  if (++waiter->spins % SPINS_PER_CHECK && !crowded) {
    relax();
    return 0;
  }
  uint64_t now = pcomm_now();
  if (!waiter->since) waiter->since = now;
  if (context) advance_mpi(context);
  /* Other jobs may crowd the machine too, so any long wait gives way. */
  if (crowded && now - waiter->since > SLEEP_AFTER_NS)
    (void)nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
  else if (crowded || now - waiter->since > YIELD_AFTER_NS)
    (void)sched_yield();
  return now;
}

bool pcomm_host_pause(pcomm_waiter *waiter) {
  uint64_t now = pcomm_idle(waiter);
  if (!now) return true;
  bool more = pcomm_within_deadline(waiter, now) && !pcomm_halted(waiter->watch);
  pcomm_context *context = waiter->watch->context;
  if (!context || (more && now - waiter->since < SLEEP_AFTER_NS)) return more;
  return pcomm_context_poll(context) == PCOMM_OK && more;
}

pcomm_grace pcomm_grace_begin(pcomm_context *context) {
  const uint64_t timeout = context->monitor.watch.timeout_ns;
  return (pcomm_grace){pcomm_host_waiter(context, PCOMM_AWAIT_FREE, 0, 0),
                       pcomm_now() + (timeout && timeout < GRACE_NS ? timeout : GRACE_NS)};
}

bool pcomm_grace_lasts(pcomm_grace *grace) {
  return pcomm_idle(&grace->waiter) < grace->until;
}
