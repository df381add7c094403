/* Deadlines. Every loop that waits for another party turns on pcomm_keep_waiting. */
#ifndef PCOMM_DETAIL_WATCH_H
#define PCOMM_DETAIL_WATCH_H

#include <pcomm/detail/atomic.h>

typedef enum {
  PCOMM_AWAIT_MESSAGE = 1, /* data from `peer` with `tag` */
  PCOMM_AWAIT_CREDIT,      /* `peer` to start the round, as a receiver of `tag` */
  PCOMM_AWAIT_COMMIT,
  PCOMM_AWAIT_FREE,
  PCOMM_AWAIT_SETUP, /* any other collective call */
  PCOMM_AWAIT_FIFO,  /* a free slot */
  /* The primitives. `round` is the number of the signal, flush, trigger or phase, or the flag. */
  PCOMM_AWAIT_SIGNAL,
  PCOMM_AWAIT_PACKETS,
  PCOMM_AWAIT_FLUSH,
  PCOMM_AWAIT_HANDLER,
  PCOMM_AWAIT_BARRIER,
  /* Not waits but misuse. `object` and `tag` are the halves of the size of `peer`'s memory. */
  PCOMM_FAULT_BOUNDS,    /* `round` is the end of the access */
  PCOMM_FAULT_UNMAPPED,  /* `round` is the side, as a pcomm_space */
  PCOMM_FAULT_ALIGNMENT, /* `round` is the offset */
  PCOMM_FAULT_THREAD,    /* `round` holds the thread, then the number of threads */
  PCOMM_FAULT_MESSAGE,   /* `round` is its number, and `object` the channel's */
  PCOMM_FAULT_REDUCTION, /* `round` is the offset */
  PCOMM_FAULT_TRIGGER
} pcomm_await;

/* Tags below zero stand for messages that pcomm records itself. */
#define PCOMM_TAG_COLLECTIVE (-2)
#define PCOMM_TAG_HALO (-3)             /* minus the number of the direction */
#define PCOMM_TAG_PATTERN_HALO (-10000) /* beyond the 3^8 directions */
#define PCOMM_TAG_PATTERN_ACCUMULATE (-10001)

/* What a wait is for. */
typedef struct {
  uint64_t round;
  uint32_t what;   /* a pcomm_await */
  uint32_t object; /* the channel's number */
  int32_t peer;    /* -1 if it is no one rank */
  int32_t tag;
} pcomm_cause;

typedef struct {
  uint64_t number; /* written last; 0 until then */
  pcomm_cause cause;
} pcomm_report;

#define PCOMM_LATE_REPORTS 64

/* Host memory in which waiters leave reports, for the host to print. */
typedef struct {
  uint64_t stop;      /* set by the host when the context has failed */
  uint64_t heartbeat; /* for a GPU: it changes every few milliseconds while the process runs */
  pcomm_report fatal;
  pcomm_report late[PCOMM_LATE_REPORTS];
} pcomm_alarm;

/* The deadline of one side of a context: the host, or one GPU. It lives in that side's memory. */
typedef struct {
  uint64_t halted;              /* once set, this side neither sends nor waits */
  uint64_t warn_ns, timeout_ns; /* 0 is never */
  pcomm_alarm *alarm;
  struct pcomm_context *context; /* NULL on a GPU */
  uint64_t looked;               /* the last period in which a waiter has read `alarm->stop` */
  uint64_t heartbeat;            /* the last that was seen */
  uint64_t alive;                /* when the process was last seen to run */
  uint64_t resumed;              /* when it was last found suspended; waits count from then */
  uint64_t warnings;
  uint64_t warned[PCOMM_LATE_REPORTS]; /* so that one wait warns once, however many threads spin */
} pcomm_watch;

/* One thread's wait. Begin with pcomm_waiter_for. */
typedef struct {
  pcomm_watch *watch;
  pcomm_cause cause;
  uint64_t since;    /* when it first looked at the clock */
  uint32_t patience; /* nanoseconds after which it gives way without failing; 0 is never */
  uint32_t spins;
  bool traced;    /* for tiles: where it is a constant false, the compiler drops their tracing */
  bool uncounted; /* where this is a constant true, it drops their counts */
} pcomm_waiter;

PCOMM_INLINE pcomm_waiter pcomm_waiter_for(pcomm_watch *watch, pcomm_await what, uint32_t object,
                                           uint64_t round) {
  pcomm_waiter waiter = {watch, {round, (uint32_t)what, object, -1, 0}, 0, 0, 0, false, false};
  return waiter;
}

PCOMM_INLINE bool pcomm_halted(const pcomm_watch *watch) {
  return pcomm_load_relaxed(&watch->halted) != 0;
}

PCOMM_INLINE void pcomm_report_post(pcomm_report *report, pcomm_cause cause, uint64_t number) {
  report->cause = cause;
  pcomm_store_release(&report->number, number);
}

/* Fails the context. Of all the threads that do, the first one's cause is reported. */
PCOMM_INLINE void pcomm_halt(pcomm_watch *watch, pcomm_cause cause) {
  if (!pcomm_fetch_set(&watch->halted, 1)) pcomm_report_post(&watch->alarm->fatal, cause, 1);
}

PCOMM_INLINE void pcomm_warn_once(pcomm_watch *watch, pcomm_cause cause) {
  uint64_t *warned = &watch->warned[cause.object % PCOMM_LATE_REPORTS];
  uint32_t kind = cause.what == PCOMM_AWAIT_CREDIT ? (uint32_t)PCOMM_AWAIT_MESSAGE : cause.what;
  uint64_t key = cause.round << 24 ^ (uint64_t)cause.object << 5 ^ kind;
  if (pcomm_load_relaxed(warned) == key || pcomm_fetch_set(warned, key) == key) return;
  uint64_t number = pcomm_fetch_add(&watch->warnings, 1);
  pcomm_report_post(&watch->alarm->late[number % PCOMM_LATE_REPORTS], cause, number + 1);
}

/* A process that shows no sign of life for this long is taken to have been suspended. */
PCOMM_INLINE int64_t pcomm_longest_silence(const pcomm_watch *watch) {
  const uint64_t half = watch->timeout_ns / 2, least = 100000000, most = 2000000000;
  return (int64_t)(!half || half > most ? most : half < least ? least : half);
}

/* Checks the deadlines of a long wait. Time during which the job was suspended does not count: the
 * host then does not get here, and a GPU, which runs on, sees the heartbeat stop. */
PCOMM_RARE bool pcomm_check_deadlines(pcomm_watch *watch, pcomm_cause cause, uint64_t since,
                                      uint64_t now) {
  const bool silent =
      (int64_t)(now - pcomm_load_acquire(&watch->alive)) > pcomm_longest_silence(watch);
  /* Reads of the alarm queue up on PCIe, so one thread in each period of 131 us looks for all. */
  if (pcomm_load_relaxed(&watch->looked) != now >> 17 &&
      pcomm_fetch_set(&watch->looked, now >> 17) != now >> 17) {
    if (pcomm_load_relaxed(&watch->alarm->stop)) {
      pcomm_store_relaxed(&watch->halted, 1);
      return false;
    }
    const uint64_t heartbeat = pcomm_load_relaxed(&watch->alarm->heartbeat);
    if (silent) pcomm_store_relaxed(&watch->resumed, now);
    if (watch->context || pcomm_fetch_set(&watch->heartbeat, heartbeat) != heartbeat)
      pcomm_store_release_near(&watch->alive, now);
  }
  if (silent) return true;
  const uint64_t resumed = pcomm_load_relaxed(&watch->resumed);
  const int64_t waited = (int64_t)(now - (resumed > since ? resumed : since));
  if (watch->timeout_ns && waited >= (int64_t)watch->timeout_ns) {
    pcomm_halt(watch, cause);
    return false;
  }
  if (watch->warn_ns && waited >= (int64_t)watch->warn_ns) pcomm_warn_once(watch, cause);
  return true;
}

/* Whether a wait may go on at time `now`. */
PCOMM_INLINE bool pcomm_within_deadline(pcomm_waiter *waiter, uint64_t now) {
  if (!waiter->since || now < waiter->since) waiter->since = now;
  const uint64_t waited = now - waiter->since;
  if (waiter->patience && waited >= waiter->patience) return false;
  if (waited < 100000) return true; /* short waits touch no memory */
  if (pcomm_halted(waiter->watch)) return false;
  return waiter->patience ||
         pcomm_check_deadlines(waiter->watch, waiter->cause, waiter->since, now);
}

/* The host's pause: keeps MPI progressing, yields the core, and prints what is due. */
#ifdef __cplusplus
extern "C"
#endif
    __attribute__((visibility("default"))) bool
    pcomm_host_pause(pcomm_waiter *waiter);

/* Call after each poll that finds nothing. False means give up: the context has failed, or else
 * the waiter's patience has run out. */
PCOMM_INLINE bool pcomm_keep_waiting(pcomm_waiter *waiter) {
#ifdef __CUDA_ARCH__
  if (++waiter->spins % 16) return true;
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return pcomm_within_deadline(waiter, now);
#else
  return pcomm_host_pause(waiter);
#endif
}

/* Waits for a counter to reach `value`, and acquires what its writer released. */
PCOMM_INLINE bool pcomm_counter_await(const uint64_t *counter, uint64_t value,
                                      pcomm_waiter *waiter) {
  while (pcomm_load_acquire(counter) < value)
    if (!pcomm_keep_waiting(waiter)) return false;
  return true;
}

#endif
