/* What is logged. */
#include <stdlib.h>
#include <string.h>

#include "record.h"
#include "support/ring.h"

#define BYTES 5000
#define ROUNDS 4
/* For a GPU's clock, whose comparison with the host's a loaded machine can hold up. */
#define SLACK 0.02

static bool is_transferred(void) {
  return test_copies_once() || (!test_on_route("shm") && !test_on_route("memory"));
}

static bool uses_slots(void) {
  return !test_on_route("mpi") && !test_copies_once();
}

static void expect_event(const logged *event, int peer, long bytes, double after, double before) {
  double slack = event->on_gpu ? SLACK : 1e-6;
  ck_assert_int_eq(event->channel, 1);
  ck_assert_int_eq(event->peer, peer);
  ck_assert_int_eq(event->bytes, bytes);
  ck_assert_msg(event->begin > after - slack && event->end < before + slack,
                "%s lasts from %f to %f, outside %f to %f", event->kind, event->begin, event->end,
                after, before);
}

TEST_PATHS_IF(each_round_logs_its_way_once, test_size > 1) {
  pcomm_context *context = traced_context("port_piece=1K"); /* pieces make one event */
  ring ring = ring_open(context, BYTES, 0);
  double began[ROUNDS + 1];
  for (int round = 1; round <= ROUNDS; round++) {
    began[round] = test_now();
    ring_run(&ring, round, round);
    test_sync();
  }
  test_finish(&ring.channel);
  double ended = test_now();
  const trace_file *file = trace_finish(&context);
  for (int round = 1; round <= ROUNDS; round++) {
    if (uses_slots()) {
      const logged *out = trace_one(file, is_transferred() ? "gather" : "put", round);
      expect_event(out, test_next, BYTES, began[round], ended);
      expect_event(trace_one(file, "scatter", round), test_previous, BYTES, began[round], ended);
      ck_assert(out->on_gpu == test_on_device());
    }
    if (!is_transferred()) continue;
    const logged *send = trace_one(file, "send", round);
    expect_event(send, test_next, BYTES, began[round], ended);
    expect_event(trace_one(file, "receive", round), test_previous, BYTES, began[round], ended);
    ck_assert((send->track == 0) == test_on_route("port"));
    ck_assert_int_eq(trace_count(file, "trigger", round), test_on_route("port") ? 2 : 0);
  }
  ck_assert_int_eq(trace_count(file, "pcomm_commit", -1), 1);
  ck_assert_int_eq(trace_count(file, "pcomm_exchange", -1), ROUNDS / 2);
  ck_assert_int_eq(trace_count(file, "pcomm_start", -1), ROUNDS / 2);
  ck_assert_int_eq(trace_count(file, "pcomm_wait", -1), ROUNDS / 2);
  ck_assert_int_eq(trace_count(file, "pcomm_fence", -1), 1);
  ck_assert_int_eq(trace_count(file, "pcomm_channel_free", -1), 1);
  if (!test_on_device()) ck_assert_int_eq(trace_one(file, "pcomm_exchange", 3)->peer, -1);
  trace_remove();
}

TEST_PATHS_IF(a_counted_message_logs_the_bytes_of_each_round, test_size > 1) {
  const size_t capacity = 20000;
  pcomm_context *context = traced_context(NULL);
  pcomm_channel *channel = test_channel_on(context);
  char *data = test_alloc(test_path->memory, 2 * capacity);
  size_t *counts = test_alloc(test_path->memory, 2 * sizeof *counts);
  OK(pcomm_send_init_counted(channel, data, capacity, counts, MPI_BYTE, test_next, 0));
  OK(pcomm_recv_init_counted(channel, data + capacity, capacity, counts + 1, MPI_BYTE,
                             test_previous, 0));
  OK(pcomm_commit(channel));
  for (int round = 1; round <= ROUNDS; round++) {
    test_write(counts, &(size_t){(size_t)(ROUNDS - round) * BYTES}, sizeof *counts);
    test_round(channel, round);
    test_sync();
    test_barrier();
  }
  test_finish(&channel);
  const trace_file *file = trace_finish(&context);
  for (int round = 1; round <= ROUNDS; round++) {
    const long bytes = (long)(ROUNDS - round) * BYTES;
    if (uses_slots()) {
      ck_assert_int_eq(trace_one(file, is_transferred() ? "gather" : "put", round)->bytes, bytes);
      ck_assert_int_eq(trace_one(file, "scatter", round)->bytes, bytes);
    }
    if (!is_transferred()) continue;
    ck_assert_int_eq(trace_one(file, "send", round)->bytes, bytes);
    ck_assert_int_eq(trace_one(file, "receive", round)->bytes, bytes);
  }
  trace_remove();
}

/* The sender does not wait for its data to leave, so a proxy may be carrying two rounds at once. */
TEST_PATHS_IF(counted_rounds_that_overlap_log_their_own_bytes,
              test_size > 1 && test_on_route("port")) {
  enum { MANY = 40, STEP = 20000, CAPACITY = MANY * STEP };
  pcomm_context *context = traced_context(NULL);
  pcomm_channel *channel = test_channel_on(context);
  char *data = test_alloc(test_path->memory, CAPACITY);
  size_t *count = test_alloc(test_path->memory, sizeof *count);
  if (test_rank == 0) OK(pcomm_send_init_counted(channel, data, CAPACITY, count, MPI_BYTE, 1, 0));
  if (test_rank == 1) OK(pcomm_recv_init_counted(channel, data, CAPACITY, count, MPI_BYTE, 0, 0));
  OK(pcomm_commit(channel));
  for (int round = 1; round <= MANY; round++) {
    if (test_rank == 0) test_write(count, &(size_t){(size_t)round * STEP}, sizeof *count);
    test_round(channel, round);
  }
  test_finish(&channel);
  const trace_file *file = trace_finish(&context);
  for (int round = 1; round <= MANY && test_rank < 2; round++)
    ck_assert_int_eq(trace_one(file, test_rank ? "receive" : "send", round)->bytes,
                     (long)round * STEP);
  trace_remove();
}

/* Waiting spreads round the ring, so the rank that most is waited for need not be the slow one. */
TEST_PATHS_IF(the_summary_names_a_slow_rank, test_size > 1) {
  const int slow = test_size - 1;
  pcomm_context *context = traced_context(NULL);
  ring ring = ring_open(context, BYTES, 0);
  OK(pcomm_channel_set_name(ring.channel, "a \"ring\"\n100% \xc3\xbc\x1b"));
  for (int round = 1; round <= 5; round++) {
    if (test_rank == slow) test_sleep(0.1);
    ring_run(&ring, round, round);
  }
  test_finish(&ring.channel);
  const trace_file *file = trace_finish(&context);
  if (test_rank == 0 && test_on_route("port")) ck_assert(trace_count(file, "poll", -1));
  const char *summary = trace_summary();
  if (summary) {
    CONTAINS(summary, "Rank %d held the others up the most.", slow);
    CONTAINS(summary, "  1 \"a \"ring\"\\n100%% ");
    CONTAINS(summary, "\\x1b\"\n");
    ck_assert(!strstr(summary, "missing") && !strstr(summary, "dropped"));
  }
  trace_remove();
}

TEST_PATHS_IF(the_summary_names_a_rank_that_is_late_for_an_allreduce, test_size > 2) {
  pcomm_context *context = traced_context(NULL);
  pcomm_channel *channel = test_channel_on(context);
  int64_t *numbers = test_alloc(test_path->memory, 16), mine = test_rank + 1,
          sum = test_size * (test_size + 1) / 2;
  test_write(numbers, &mine, sizeof mine);
  OK(pcomm_allreduce_init(channel, numbers, numbers + 1, 1, MPI_INT64_T, MPI_SUM));
  OK(pcomm_commit(channel));
  for (int round = 1; round <= 3; round++) {
    if (test_rank == 1) test_sleep(0.15);
    test_round(channel, round);
  }
  test_finish(&channel);
  test_expect_bytes(numbers + 1, &sum, sizeof sum);
  const trace_file *file = trace_finish(&context);
  ck_assert(test_sum((int64_t)trace_count(file, "reduce", 3)) > 0);
  const char *summary = trace_summary();
  if (summary) CONTAINS(summary, "Rank 1 held the others up the most.");
  trace_remove();
}

TEST(a_full_log_counts_what_it_drops) {
  const long capacity = 1024 / 48, rounds = 100, calls = rounds + 3;
  pcomm_context *context = traced_context("trace_buffer=1K");
  ring ring = ring_to_self(context, BYTES);
  for (int round = 1; round <= rounds; round++)
    OK(pcomm_exchange(ring.channel, test_stream));
  test_finish(&ring.channel);
  const trace_file *file = trace_finish(&context);
  ck_assert_int_eq(file->count, capacity * (1 + test_on_device()));
  ck_assert_int_eq(file->dropped[0], calls + (test_on_device() ? 0 : rounds) - capacity);
  ck_assert_int_eq(file->dropped[1], test_on_device() ? rounds - capacity : 0);
  ck_assert_int_eq(trace_one(file, "copy", 1)->bytes, BYTES);
  const char *summary = trace_summary();
  if (summary)
    CONTAINS(summary, "%ld events were dropped", (file->dropped[0] + file->dropped[1]) * test_size);
  trace_remove();
}

TEST_PATHS_IF(replays_of_a_graph_are_logged,
              test_on_device() && !test_on_route("staged") && test_size > 1) {
  pcomm_context *context = traced_context(NULL);
  ring ring = ring_open(context, BYTES, 0);
  device_capture_begin(test_stream);
  OK(pcomm_exchange(ring.channel, test_stream));
  device_graph *graph = device_capture_end(test_stream);
  for (int round = 1; round <= ROUNDS; round++) {
    ring_fill(&ring, round);
    device_graph_launch(graph, test_stream);
    ring_expect(&ring, round);
  }
  test_finish(&ring.channel);
  device_graph_destroy(graph);
  const trace_file *file = trace_finish(&context);
  for (int round = 1; round <= ROUNDS; round++)
    ck_assert_int_eq(trace_one(file, "scatter", round)->bytes, BYTES);
  trace_remove();
}

/* Before anything is freed, since the program may abort next. */
TEST_IF(a_timeout_writes_the_trace_at_once, test_size == 2) {
  pcomm_context *context = traced_context("timeout=2");
  ring ring = ring_open(context, BYTES, 0);
  ring_run(&ring, 1, 1);
  test_sync();
  if (test_rank == 0) {
    test_stderr_begin();
    pcomm_status status = pcomm_exchange(ring.channel, test_stream);
    FAILS(PCOMM_ERR_TIMEOUT, status != PCOMM_OK ? status : pcomm_fence(ring.channel, test_stream));
    ERROR_SAYS("round 2");
    test_stderr_end();
    ck_assert_int_eq(trace_count(trace_read(), "scatter", 1), uses_slots());
  } else {
    FAILS(PCOMM_ERR_TIMEOUT, pcomm_channel_free(&ring.channel));
  }
  test_barrier();
  test_sync();
  OK(pcomm_channel_free(&ring.channel));
  const trace_file *file = trace_finish(&context);
  double waited = 0;
  for (const logged *event = file->events; event < file->events + file->count; event++)
    if (!strcmp(event->kind, "wait") && event->round == 2) waited += event->end - event->begin;
  if (test_rank == 0) ck_assert_double_gt(waited, 1.9);
  const char *summary = trace_summary();
  if (summary) CONTAINS(summary, "The context failed, or was never freed, on ranks 0, 1");
  trace_remove();
}
