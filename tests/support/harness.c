/* The main program of every suite. */
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "support/internal.h"

enum { SKIPPED = 77, SIGNAL_TAG = 30000, PROCESS_TAG };

static const test_path_info paths[] = {
    {"shm", MEMORY_MALLOC, "routes=shm slot_limit=1024G", "shm", MPI_THREAD_SINGLE},
    {"cma", MEMORY_MALLOC, "routes=shm slot_limit=0", "shm", MPI_THREAD_SINGLE},
    {"mpi", MEMORY_MALLOC, "routes=mpi", "mpi", MPI_THREAD_SINGLE},
    {"packets", MEMORY_DEVICE, "", "memory", MPI_THREAD_SINGLE},
    {"copies", MEMORY_DEVICE, "packet_limit=0 copy_tile=256", "memory", MPI_THREAD_SINGLE},
    {"gates", MEMORY_DEVICE, "gpu_wait=stream packet_tile=64", "memory", MPI_THREAD_SINGLE},
    {"staged", MEMORY_DEVICE, "routes=shm,mpi,staged", "staged", MPI_THREAD_SINGLE},
    {"port", MEMORY_DEVICE, "ranks_per_node=1", "port", MPI_THREAD_MULTIPLE},
    {"host_port", MEMORY_MALLOC, "ranks_per_node=1 routes=port", "port", MPI_THREAD_SINGLE},
};

const test_path_info *test_path;
int test_rank, test_size, test_next, test_previous, test_threads;
pcomm_stream test_stream;

static test_entry *entries;
static char running[256] = "set-up", hung[384];
static unsigned deadline = 100;
static double began;
static bool has_cma;

bool test_on_device(void) {
  return memory_follows_stream(test_path->memory);
}

bool test_lacks_mps(void) {
  const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
  return device_is_simulated() ? getenv("SIM_MPS") != NULL : folder && strstr(folder, "no-mps");
}

bool test_on_route(const char *route) {
  return !strcmp(test_path->route, route);
}

/* Each rank asks about the next, as the library will. */
static bool ranks_reach_each_other(void) {
  static uint64_t mine[2];
  uint64_t next[2], word;
  mine[0] = (uint64_t)getpid();
  mine[1] = (uintptr_t)mine;
  MPI_Request requests[2];
  MPI_Irecv(next, 2, MPI_UINT64_T, test_next, PROCESS_TAG, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(mine, 2, MPI_UINT64_T, test_previous, PROCESS_TAG, MPI_COMM_WORLD, &requests[1]);
  test_await(&requests[0]);
  test_await(&requests[1]);
  struct iovec to = {&word, sizeof word}, from = {(void *)next[1], sizeof word};
  return !test_sum(process_vm_readv((pid_t)next[0], &to, 1, &from, 1, 0) != sizeof word);
}

bool test_copies_once(void) {
  return has_cma && !strcmp(test_path->name, "cma");
}

static bool comes_before(const TTest *a, const TTest *b) {
  int order = strcmp(a->file, b->file);
  return order ? order < 0 : a->line < b->line;
}

void test_register(test_entry *entry) {
  test_entry **place = &entries;
  while (*place && comes_before((*place)->test, entry->test))
    place = &(*place)->next;
  entry->next = *place;
  *place = entry;
}

void test_fail(const char *file, int line, const char *format, ...) {
  char text[8192];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  test_stderr_restore();
  fflush(stdout);
  fprintf(stderr, "%s:%d: FAILED on rank %d of %d, in %s: %s\n", file, line, test_rank, test_size,
          running, text);
  /* The launcher ends the other ranks. Unlike MPI_Abort, this is safe on any thread. */
  _exit(EXIT_FAILURE);
}

void test_status_at(const char *file, int line, const char *call, pcomm_status wanted,
                    pcomm_status got) {
  if (got == wanted) return;
  test_fail(file, line, "%s gave %s, not %s\n  last error: %s", call, pcomm_status_name(got),
            pcomm_status_name(wanted), pcomm_last_error());
}

void test_contains_at(const char *file, int line, const char *text, const char *format, ...) {
  char part[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(part, sizeof part, format, arguments);
  va_end(arguments);
  if (!strstr(text, part)) test_fail(file, line, "\"%s\" is not in \"%s\"", part, text);
}

double test_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void test_sleep(double seconds) {
  struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
  while (nanosleep(&left, &left))
    continue;
}

void test_await(MPI_Request *request) {
  for (int done = 0, turns = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE), !done; turns++)
    turns < 100 ? (void)sched_yield() : test_sleep(50e-6);
}

void test_barrier(void) {
  MPI_Request request;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  test_await(&request);
}

int64_t test_sum(int64_t value) {
  MPI_Request request;
  MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD, &request);
  test_await(&request);
  return value;
}

void test_signal(int peer) {
  MPI_Request request;
  MPI_Isend(NULL, 0, MPI_BYTE, peer, SIGNAL_TAG, MPI_COMM_WORLD, &request);
  test_await(&request);
}

void test_await_signal(int peer) {
  MPI_Request request;
  MPI_Irecv(NULL, 0, MPI_BYTE, peer, SIGNAL_TAG, MPI_COMM_WORLD, &request);
  test_await(&request);
}

static void give_up(int signal) {
  (void)signal;
  _exit(write(STDOUT_FILENO, hung, strlen(hung)) < 0 ? 3 : 2);
}

void test_begin(const char *name) {
  snprintf(running, sizeof running, "%s/%s", test_path->name, name);
  snprintf(hung, sizeof hung, "FAILED on rank %d: %s has hung\n", test_rank, running);
  began = test_now();
  signal(SIGALRM, give_up); /* only now, since Check sets a handler of its own as it begins */
  alarm(deadline);
}

static void end_test(void) {
  test_sync();
  test_free_all();
  if (test_rank == 0) printf("%7.3f s  %s\n", test_now() - began, running);
}

static bool begins_with_any(const char *name, const char *prefixes) {
  for (size_t length;; prefixes += length + 1) {
    length = strcspn(prefixes, ",");
    if (!strncmp(name, prefixes, length)) return true;
    if (!prefixes[length]) return false;
  }
}

static bool is_wanted(const test_entry *entry, bool first_path) {
  const char *only = getenv("TEST_ONLY");
  if (only && !begins_with_any(entry->name, only)) return false;
  if (!entry->each_path && !first_path) return false;
  if (entry->applies()) return true;
  if (test_rank == 0)
    printf(" left out  %s/%s: needs %s\n", test_path->name, entry->name, entry->condition);
  return false;
}

/* Returns the number of tests run. */
static int run_path(bool first_path) {
  Suite *suite = suite_create(test_path->name);
  for (const test_entry *entry = entries; entry; entry = entry->next) {
    if (!is_wanted(entry, first_path)) continue;
    TCase *tcase = tcase_create(entry->name);
    tcase_add_checked_fixture(tcase, NULL, end_test);
    tcase_add_loop_test(tcase, entry->test, 0, entry->count);
    suite_add_tcase(suite, tcase);
  }
  SRunner *runner = srunner_create(suite);
  srunner_set_fork_status(runner, CK_NOFORK);
  srunner_run_all(runner, CK_SILENT);
  test_begin("tear-down");
  test_context_close();
  ck_assert_int_eq(srunner_ntests_failed(runner), 0);
  /* No summary until every rank has passed. */
  test_barrier();
  int count = srunner_ntests_run(runner);
  if (test_rank == 0 && count) srunner_print(runner, CK_NORMAL);
  srunner_free(runner);
  return count;
}

static const test_path_info *path_named(const char *name) {
  for (size_t i = 0; i < TEST_COUNT(paths); i++)
    if (!strcmp(paths[i].name, name)) return &paths[i];
  ck_abort_msg("there is no path \"%s\"; see the table in this file", name);
}

static int thread_level(int least) {
  static const struct {
    const char *name;
    int level;
  } levels[] = {{"single", MPI_THREAD_SINGLE},
                {"funneled", MPI_THREAD_FUNNELED},
                {"serialized", MPI_THREAD_SERIALIZED},
                {"multiple", MPI_THREAD_MULTIPLE}};
  const char *name = getenv("TEST_THREADS");
  if (!name) return least;
  for (size_t i = 0; i < TEST_COUNT(levels); i++)
    if (!strcmp(levels[i].name, name)) return levels[i].level > least ? levels[i].level : least;
  ck_abort_msg("TEST_THREADS is \"%s\", not single, funneled, serialized or multiple", name);
}

static int run_paths(const char *const *names, int count, bool needs_device) {
  if (needs_device && !device_is_simulated()) deadline = 25;
  const char *chosen = getenv("TEST_DEADLINE");
  if (chosen) deadline = (unsigned)strtoul(chosen, NULL, 10);
  if (needs_device) test_memory_open();
  int tests = 0;
  for (int i = 0; i < count; i++) {
    test_path = path_named(names[i]);
    tests += run_path(i == 0);
  }
  if (needs_device) test_memory_close();
  return tests;
}

int main(int argc, char **argv) {
  static const char *const host_paths[] = {"shm", "cma", "mpi"};
  const char *const *names = argc > 1 ? (const char *const *)argv + 1 : host_paths;
  int count = argc > 1 ? argc - 1 : (int)TEST_COUNT(host_paths), level = MPI_THREAD_SINGLE;
  bool needs_device = false;
  for (int i = 0; i < count; i++) {
    test_path = path_named(names[i]);
    needs_device |= test_on_device();
    if (test_path->threads > level) level = test_path->threads;
  }
  level = thread_level(level);
  setvbuf(stdout, NULL, _IOLBF, 0);
  MPI_Init_thread(NULL, NULL, level, &test_threads);
  MPI_Comm_rank(MPI_COMM_WORLD, &test_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &test_size);
  test_next = (test_rank + 1) % test_size;
  test_previous = (test_rank + test_size - 1) % test_size;

  for (int i = 0; i < count; i++) {
    if (strcmp(names[i], "cma") != 0 || (has_cma = ranks_reach_each_other())) continue;
    if (test_rank == 0) puts("ranks may not read each other here, so the cma path uses slots");
  }

  const char *lacking = NULL;
  if (needs_device && !device_exists())
    lacking = "there is no GPU";
  else if (test_threads < level)
    lacking = "this MPI lacks the thread level";
  else if (!run_paths(names, count, needs_device))
    lacking = "no test applies";
  if (lacking && test_rank == 0) printf("skipped: %s\n", lacking);
  MPI_Finalize();
  return lacking ? SKIPPED : EXIT_SUCCESS;
}
