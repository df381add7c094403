/* The test harness: Check under MPI, on every kind of memory and every route.
 *
 * A suite is a set of C files with no main, declared by pcomm_add_suite (Suite.cmake):
 *
 *   TEST_PATHS(ring_delivers) {
 *     void *out = test_alloc(test_path->memory, 64), *in = test_alloc(test_path->memory, 64);
 *     pcomm_channel *channel = test_channel();
 *     OK(pcomm_send_init(channel, out, 64, MPI_BYTE, test_next, 0));
 *     OK(pcomm_recv_init(channel, in, 64, MPI_BYTE, test_previous, 0));
 *     OK(pcomm_commit(channel));
 *     test_expect_route(channel, 0, test_route_to(test_next));
 *     for (int round = 1; round <= 3; round++) {
 *       test_fill(out, 64, test_seed(test_rank, round, 0));
 *       OK(pcomm_exchange(channel, test_stream));
 *       test_expect(in, 64, test_seed(test_previous, round, 0));
 *     }
 *     test_finish(&channel);
 *   }
 *
 * Every rank runs every test, in the same order. The program's arguments name the paths to run on.
 * A failed assertion, on any rank or thread, ends the job. Exit status 77 means skipped.
 *
 *   CK_RUN_CASE=name    runs one test
 *   TEST_ONLY=a,b       runs the tests whose names begin with one of these
 *   TEST_THREADS=level  single, funneled, serialized or multiple; the default is single, or
 *                       multiple if a path needs it
 *   TEST_BY_ID=1        makes contexts by id
 *   TEST_DEADLINE=n     seconds after which a test counts as hung; 0 is never */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include <check.h>
#include <stdbool.h>

#include <pcomm/pcomm.h>

#include "support/device.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TEST_COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- Where a test runs ---- */

/* A kind of memory, and the settings that send it by one route and protocol. */
typedef struct {
  const char *name;
  memory_kind memory;
  const char *settings;
  const char *route; /* between two ranks */
  int threads;       /* the least MPI thread level */
} test_path_info;

extern const test_path_info *test_path;
extern int test_rank, test_size;     /* in MPI_COMM_WORLD */
extern int test_next, test_previous; /* round a ring */
extern int test_threads;             /* the MPI thread level */
/* The helpers below put device work here. NULL unless one of the run's paths uses the device. */
extern pcomm_stream test_stream;

bool test_on_device(void);
bool test_on_route(const char *route);
/* Whether contiguous messages go from buffer to buffer: on the cma path, if Linux allows it. */
bool test_copies_once(void);
/* Whether this is one of the runs that are set up to find no MPS daemon. */
bool test_lacks_mps(void);

/* ---- Declaring tests. `_i` counts from 0 to count - 1. ---- */

/* On the run's first path. */
#define TEST(name) TEST_CASE(name, false, 1, true)
#define TEST_IF(name, condition) TEST_CASE(name, false, 1, condition)
#define TEST_LOOP(name, count) TEST_CASE(name, false, count, true)
/* On each of the run's paths. */
#define TEST_PATHS(name) TEST_CASE(name, true, 1, true)
#define TEST_PATHS_IF(name, condition) TEST_CASE(name, true, 1, condition)

/* Where `condition` is false the test is listed as left out. It must be the same on all ranks. */
#define TEST_CASE(name, each_path, count, condition)                                               \
  static void name##_body(int _i);                                                                 \
  START_TEST(name##_test) {                                                                        \
    test_begin(#name);                                                                             \
    name##_body(_i);                                                                               \
  }                                                                                                \
  static bool name##_applies(void) {                                                               \
    return condition;                                                                              \
  }                                                                                                \
  __attribute__((constructor)) static void name##_add(void) {                                      \
    static test_entry entry = {#name, #condition, name##_applies, each_path, count, NULL, NULL};   \
    entry.test = name##_test;                                                                      \
    test_register(&entry);                                                                         \
  }                                                                                                \
  static void name##_body(int _i __attribute__((unused)))

typedef struct test_entry {
  const char *name, *condition;
  bool (*applies)(void);
  bool each_path;
  int count;
  const TTest *test;
  struct test_entry *next;
} test_entry;

void test_register(test_entry *entry);
void test_begin(const char *name);

/* ---- Assertions ---- */

__attribute__((noreturn, format(printf, 3, 4))) void test_fail(const char *file, int line,
                                                               const char *format, ...);

/* All of Check's assertions come down to these two. Its own would go on to the next test, and leave
 * the other ranks waiting in this one. */
#undef ck_assert_msg
#undef ck_abort_msg
#undef ck_assert
#define ck_abort_msg(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define ck_assert_msg(condition, ...) ((condition) ? (void)0 : ck_abort_msg(__VA_ARGS__))
#define ck_assert(condition) ck_assert_msg(condition, "%s is false", #condition)

/* A pcomm call gives this status. If not, pcomm_last_error is printed. */
#define OK(call) FAILS(PCOMM_OK, call)
#define FAILS(status, call) test_status_at(__FILE__, __LINE__, #call, status, call)
/* A text, or pcomm_last_error, holds what the printf arguments make. */
#define CONTAINS(text, ...) test_contains_at(__FILE__, __LINE__, text, __VA_ARGS__)
#define ERROR_SAYS(...) CONTAINS(pcomm_last_error(), __VA_ARGS__)

void test_status_at(const char *file, int line, const char *call, pcomm_status wanted,
                    pcomm_status got);
__attribute__((format(printf, 4, 5))) void
test_contains_at(const char *file, int line, const char *text, const char *format, ...);

/* ---- Contexts and channels ---- */

/* A new context, with a short timeout, then the path's settings, then `settings`, which may be NULL
 * and reads "timeout=0.2 routes=shm,mpi". Collective. */
pcomm_context *test_context_with(MPI_Comm comm, const char *settings);
/* Whether those contexts are made by id. */
bool test_by_id(void);
/* An id on the loopback interface, made by rank 0 of `comm`. Collective. */
pcomm_id test_id(MPI_Comm comm);
/* The same settings, for the caller to free. */
MPI_Info test_info(const char *settings);
/* A context on MPI_COMM_WORLD that the path's tests share. Collective at its first use. */
pcomm_context *test_context(void);
/* A new channel on `context`, or on test_context(). */
pcomm_channel *test_channel_on(pcomm_context *context);
pcomm_channel *test_channel(void);
/* One round on test_stream: an exchange if `round` is odd, else a start and a wait. */
void test_round(pcomm_channel *channel, int round);
/* Fences test_stream, runs test_sync and frees the channel. */
void test_finish(pcomm_channel **channel);

/* The route that this path takes to a rank of MPI_COMM_WORLD. */
const char *test_route_to(int peer);
/* The same, with these kinds of memory at the two ends, on a path for the device. */
const char *test_route_between(int peer, memory_kind one, memory_kind other);
#define test_expect_route(...) test_route_at(__FILE__, __LINE__, __VA_ARGS__)
void test_route_at(const char *file, int line, const pcomm_channel *channel, size_t message,
                   const char *route);
/* What pcomm_channel_print writes. Valid until the next call. */
const char *test_printed(const pcomm_channel *channel);

/* ---- Memory. These take pointers into what test_alloc gave, and work from any thread. ---- */

#define TEST_BLANK 0xa5

/* Aligned to 256 bytes, full of TEST_BLANK, and between guard bytes. It is freed, and the guards
 * are checked, by test_free or when the test ends. Both may synchronise the device. */
void *test_alloc(memory_kind kind, size_t bytes);
void test_free(void *memory);

/* A seed for each sender, round and message. */
static inline uint64_t test_seed(int rank, int round, int message) {
  return (uint64_t)rank << 56 ^ (uint64_t)message << 32 ^ (uint64_t)round;
}

/* Write and check the pattern of a seed (pattern.h): at once for host memory; on test_stream for
 * device memory, where a wrong byte fails the next test_sync. */
void test_fill(void *memory, size_t bytes, uint64_t seed);
#define test_expect(...) test_expect_at(__FILE__, __LINE__, __VA_ARGS__)
void test_expect_at(const char *file, int line, const void *memory, size_t bytes, uint64_t seed);

/* Copy from and to ordinary memory, and compare with it. For device memory they first run
 * test_sync, and they are done when they return. */
void test_write(void *memory, const void *from, size_t bytes);
void test_read(void *to, const void *memory, size_t bytes);
#define test_expect_bytes(...) test_bytes_at(__FILE__, __LINE__, __VA_ARGS__)
#define test_expect_blank(memory, bytes) test_expect_bytes(memory, NULL, bytes)
void test_bytes_at(const char *file, int line, const void *memory, const void *wanted,
                   size_t bytes);

/* Waits for test_stream, keeping MPI progressing, and reports failed checks. */
void test_sync(void);
void test_sync_stream(pcomm_stream stream);
/* Where device_check should report, for test_sync to see. */
pattern_faults *test_faults(void);

/* A repeatable random number. */
static inline uint64_t test_random(uint64_t *state) {
  return pattern_word(0, ++*state);
}

/* ---- Waiting without holding a core, which MPICH's own calls do ---- */

void test_await(MPI_Request *request);
void test_barrier(void);
/* The sum of every rank's value. */
int64_t test_sum(int64_t value);
/* Tell a rank of MPI_COMM_WORLD to go on, and wait to be told. */
void test_signal(int peer);
void test_await_signal(int peer);
void test_sleep(double seconds);
double test_now(void);

/* ---- This rank's stderr ---- */

void test_stderr_begin(void);
/* What was written since then. Valid until the next call. */
const char *test_stderr_end(void);
/* It leaves out the notice that a proxy has no core, which depends on the machine, and counts it.
 */
extern int test_core_notices;
int test_occurrences(const char *text, const char *part);

#ifdef __cplusplus
}
#endif
#endif
