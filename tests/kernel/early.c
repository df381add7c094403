/* A round that launches early still follows the stream. */
#include "dawdle.h"
#include "support/ring.h"

static pattern_span span_of(void *memory, size_t bytes, int rank, int round, int name) {
  return (pattern_span){memory, bytes, test_seed(rank, round, name), NULL};
}

static void run_rounds(pcomm_context *context, size_t bytes, int rounds) {
  const pattern_span none = {0};
  ring ring = ring_open(context, bytes, 0);
  void *interior = test_alloc(MEMORY_DEVICE, bytes);
  ring_run(&ring, 0, 0);
  for (int round = 1; round <= rounds; round++) {
    /* The round must neither read what this will write, nor overwrite what this will read. */
    dawdle(span_of(ring.in, bytes, test_previous, round - 1, 0),
           span_of(ring.out, bytes, test_rank, round, 0), test_stream);
    if (round % 2) {
      OK(pcomm_exchange(ring.channel, test_stream));
      continue;
    }
    OK(pcomm_start(ring.channel, test_stream));
    if (round % 4) dawdle(none, span_of(interior, bytes, test_rank, round, 1), test_stream);
    OK(pcomm_wait(ring.channel, test_stream));
    /* What follows the wait also follows all that came before it. */
    if (round % 4) test_expect(interior, bytes, test_seed(test_rank, round, 1));
  }
  ring_expect(&ring, rounds);
  test_finish(&ring.channel);
}

TEST_PATHS(a_kernel_that_admits_its_successor_is_still_awaited) {
  run_rounds(test_context(), 512, 20);
  run_rounds(test_context(), 40000, 20);
}

/* From this size an exchange launches a start and a wait. */
TEST_IF(a_large_exchange_awaits_it_too, test_on_route("memory") && test_size > 1) {
  run_rounds(test_context(), 8 << 20, 4);
}

/* Captures two rounds, and counts the kernels that may launch before their predecessors end. */
static size_t count_early_kernels(const char *settings) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, settings);
  run_rounds(context, 512, 20);
  ring ring = ring_open(context, 512, 0);
  device_capture_begin(test_stream);
  for (int round = 1; round <= 2; round++) {
    ring_fill(&ring, round);
    OK(pcomm_exchange(ring.channel, test_stream));
    ring_expect(&ring, round);
  }
  device_graph *graph = device_capture_end(test_stream);
  size_t early = device_graph_early_kernels(graph);
  device_graph_launch(graph, test_stream);
  test_sync();
  device_graph_destroy(graph);
  test_finish(&ring.channel);
  OK(pcomm_context_free(&context));
  return early;
}

/* A round that waits in the stream, as it may without MPS, never launches early. So these spin. */
TEST_PATHS_IF(early_launch_can_be_switched_off,
              !test_on_route("staged") && device_can_launch_early()) {
  ck_assert_uint_gt(count_early_kernels("gpu_wait=spin"), 0);
  ck_assert_uint_eq(count_early_kernels("gpu_wait=spin early_launch=off"), 0);
}
