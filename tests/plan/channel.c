/* A plan in a channel: types, sizes, memory, replay, and what is refused. */
#include <stdlib.h>

#include "cuda/gpu.h"
#include "trial.h"

static const char *run_own(const char *name, trial_options options) {
  return trial_run(test_context(), own_plan(name), options);
}

/* Shortens the deadline only now, so that set-up on a busy machine does not miss it. */
static void hurry(pcomm_context *context) {
  const uint64_t nanoseconds = 100000000;
  pcomm_gpu *gpu;
  context->monitor.watch.timeout_ns = nanoseconds;
  if (!test_on_device()) return;
  OK(pcomm_gpu_get(context, 0, NULL, &gpu));
  OK(pcomm_gpu_copy(gpu, &gpu->watch->timeout_ns, &nanoseconds, sizeof nanoseconds));
}

/* ---- Types and sizes ---- */

TEST_LOOP(each_type_sums_and_compares, PCOMM_BFLOAT16 + 1) {
  static const char *const names[] = {"current/rres", "current/respkt", "current/group_min",
                                      "current/recpkt_max"};
  for (size_t i = 0; i < TEST_COUNT(names); i++)
    run_own(names[i], (trial_options){.number = (pcomm_number)_i, .rounds = 2});
}

TEST(chunks_may_be_tiny_or_large) {
  run_own("current/recspkt", (trial_options){.chunk = 4});
  run_own("current/recspkt", (trial_options){.chunk = 4100, .number = PCOMM_FLOAT16});
  run_own("current/recpkt_max", (trial_options){.chunk = 8, .number = PCOMM_DOUBLE});
  run_own("current/group_min", (trial_options){.chunk = 16});
  run_own("current/res", (trial_options){.chunk = 300016, .rounds = 2, .offset = 4});
  run_own("current/respkt", (trial_options){.chunk = 100016, .rounds = 3});
}

/* Between hosts, packets go in runs from 32 bytes on. This plan writes one chunk at a time, and
 * reads several. */
TEST_LOOP(runs_of_packets_may_have_any_length, 4) {
  static const size_t chunks[] = {28, 32, 36, 2 * 4096 + 4};
  run_own("current/recspkt", (trial_options){.chunk = chunks[_i], .rounds = 4, .polls = _i % 2});
}

TEST(legacy_chunks_may_be_uneven) {
  run_own("legacy/rres", (trial_options){.input = 16 * 7});
  run_own("legacy/rre", (trial_options){.input = 16 * 1003});
}

TEST(sizes_that_are_not_admitted_name_those_that_are) {
  char *data = test_alloc(test_path->memory, 4096);
  pcomm_channel *channel = test_channel();
  pcomm_plan *plan;
  OK(pcomm_plan_load(own_plan("current/rre"), &plan));
  FAILS(PCOMM_ERR_ARG, pcomm_plan_init(channel, plan, data, 24, data + 2048, 24, MPI_INT));
  ERROR_SAYS("does not admit an input of 96 bytes with an output of 96; it admits an input of "
             "k * 80 bytes with an output of k * 80");
  FAILS(PCOMM_ERR_ARG, pcomm_plan_init(channel, plan, data, 20, data + 2048, 40, MPI_INT));
  FAILS(PCOMM_ERR_ARG, pcomm_plan_init(channel, plan, data, SIZE_MAX, data, SIZE_MAX, MPI_INT));
  OK(pcomm_plan_free(&plan));
  /* Its chunks may be of 4 bytes, but not if that splits a number. */
  OK(pcomm_plan_load(own_plan("current/recspkt"), &plan));
  FAILS(PCOMM_ERR_ARG, pcomm_plan_init(channel, plan, data, 3, data + 2048, 3, MPI_DOUBLE));
  ERROR_SAYS("(recspkt) must be multiples of 8");
  OK(pcomm_plan_free(&plan));
  OK(pcomm_channel_free(&channel));
}

TEST(nothing_to_move_is_no_error) {
  pcomm_channel *channel = test_channel();
  pcomm_plan *plan;
  OK(pcomm_plan_load(own_plan("current/res"), &plan));
  OK(pcomm_plan_init(channel, plan, NULL, 0, NULL, 0, MPI_FLOAT));
  OK(pcomm_plan_free(&plan));
  OK(pcomm_commit(channel));
  test_round(channel, 1);
  test_finish(&channel);
}

/* ---- Memory ---- */

TEST_IF(memory_that_cannot_be_exported_is_staged, test_on_device()) {
  CONTAINS(run_own("current/rres", (trial_options){0}), "in the program's buffers");
  for (memory_kind kind = MEMORY_POOL; kind <= MEMORY_VMM; kind++) {
    CONTAINS(run_own("current/rres", (trial_options){.memory = kind}), "staged");
    /* Peers reach only scratch. */
    CONTAINS(run_own("current/respkt", (trial_options){.memory = kind}), "program's buffers");
  }
  CONTAINS(run_own("current/rres", (trial_options){.memory = MEMORY_PINNED}), "on the host");
}

TEST_IF(ranks_may_differ_in_their_memory, test_on_device()) {
  static const char *const names[] = {"current/rres", "current/respkt", "current/pws"};
  for (size_t i = 0; i < TEST_COUNT(names); i++) {
    run_own(names[i], (trial_options){.on_host = test_rank == 1});
    run_own(names[i], (trial_options){.memory = test_rank ? MEMORY_POOL : MEMORY_DEVICE});
  }
}

TEST(buffers_may_lie_at_any_address) {
  static const size_t offsets[] = {1, 4, 8};
  for (size_t i = 0; i < TEST_COUNT(offsets); i++) {
    run_own("current/res", (trial_options){.offset = offsets[i] * test_rank, .rounds = 3});
    run_own("current/respkt", (trial_options){.offset = offsets[i], .rounds = 3});
  }
}

TEST(a_plan_that_works_in_place_leaves_a_separate_input_alone) {
  static const char *const names[] = {"current/rres", "current/rppkt", "current/re"};
  for (size_t i = 0; i < TEST_COUNT(names); i++) {
    trial run = trial_open(test_context(), own_plan(names[i]), (trial_options){.apart = true});
    char *before = malloc(run.bytes[PLAN_INPUT]);
    trial_rounds(&run);
    trial_fill(&run, 9);
    test_read(before, run.buffers[PLAN_INPUT], run.bytes[PLAN_INPUT]);
    test_round(run.channel, 9);
    trial_expect(&run, 9);
    test_expect_bytes(run.buffers[PLAN_INPUT], before, run.bytes[PLAN_INPUT]);
    free(before);
    trial_close(&run);
  }
}

TEST(one_buffer_may_serve_a_plan_that_wants_two) {
  trial run = trial_load(own_plan("current/rre"), (trial_options){0});
  run.buffers[PLAN_OUTPUT] = run.buffers[PLAN_INPUT];
  OK(trial_record(&run, test_context()));
  OK(pcomm_commit(run.channel));
  trial_rounds(&run);
  trial_close(&run);
}

TEST_IF(asking_for_multicast_moves_buffers_into_switch_channels, test_on_device()) {
  static const char *const names[] = {"current/glres", "current/glre", "current/gstore"};
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, "multicast=on");
  test_stderr_begin();
  for (size_t i = 0; i < TEST_COUNT(names); i++)
    CONTAINS(trial_run(context, own_plan(names[i]), (trial_options){0}), "staged");
  trial_run(context, own_plan("current/gstorepkt"), (trial_options){0});
  ck_assert_int_le(test_occurrences(test_stderr_end(), "not multicast"), 1);
  OK(pcomm_context_free(&context));
}

/* ---- Rounds ---- */

TEST(only_what_a_plan_lacks_is_added) {
  static const struct {
    const char *name, *added;
  } plans[] = {{"current/rres", NULL},
               {"current/respkt", NULL},
               {"current/pwsf", NULL},
               {"legacy/put", "with an opening handshake\n"},
               {"current/glres", "with a closing handshake\n"},
               {"current/rre", "with an opening handshake and a closing handshake\n"}};
  for (size_t i = 0; i < TEST_COUNT(plans); i++) {
    const char *printed = run_own(plans[i].name, (trial_options){.rounds = 1});
    if (plans[i].added)
      CONTAINS(printed, "%s", plans[i].added);
    else
      ck_assert_msg(!strstr(printed, ", with "), "%s", printed);
  }
}

/* As written, rank 0's second launch would overwrite what rank 1 has yet to copy. */
TEST_IF(a_rank_that_is_a_launch_ahead_overwrites_nothing, !test_on_device() && test_size == 2) {
  trial run = trial_open(test_context(), own_plan("legacy/put"), (trial_options){0});
  trial_fill(&run, 1);
  OK(pcomm_start(run.channel, NULL));
  for (int round = 1; round <= 20; round++) {
    if (test_rank == 1) test_sleep(0.002);
    OK(pcomm_wait(run.channel, NULL));
    trial_expect(&run, round);
    trial_fill(&run, round + 1);
    OK(pcomm_start(run.channel, NULL));
  }
  OK(pcomm_wait(run.channel, NULL));
  trial_close(&run);
}

TEST(testing_alone_gets_there) {
  run_own("current/res", (trial_options){.polls = true});
  run_own("current/respkt", (trial_options){.polls = true});
}

TEST_IF(more_blocks_than_the_gpu_holds_take_turns, test_on_device()) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, "blocks=1");
  CONTAINS(trial_run(context, own_plan("current/barrier"), (trial_options){0}), "in 1 block,");
  trial_run(context, own_plan("current/pipeline"), (trial_options){0});
  OK(pcomm_context_free(&context));
}

TEST_IF(a_round_is_one_kernel, test_on_device()) {
  trial run =
      trial_open(test_context(), own_plan("current/rre"), (trial_options){.memory = MEMORY_POOL});
  device_capture_begin(test_stream);
  test_round(run.channel, 2);
  device_graph *graph = device_capture_end(test_stream);
  ck_assert_uint_eq(device_graph_kernels(graph), 1);
  device_graph_destroy(graph);
  trial_close(&run);
}

TEST(a_channel_holds_plans_and_messages_and_outlives_the_plans) {
  char *out = test_alloc(test_path->memory, 64), *in = test_alloc(test_path->memory, 64);
  trial runs[] = {trial_load(own_plan("current/res"), (trial_options){0}),
                  trial_load(own_plan("legacy/ppkt"), (trial_options){0})};
  pcomm_channel *channel = runs[0].channel = runs[1].channel = test_channel();
  OK(pcomm_send_init(channel, out, 64, MPI_BYTE, test_next, 0));
  OK(pcomm_recv_init(channel, in, 64, MPI_BYTE, test_previous, 0));
  pcomm_plan *recorded;
  OK(pcomm_plan_load(own_plan("current/res"), &recorded));
  OK(pcomm_plan_init(channel, recorded, runs[0].buffers[0], runs[0].counts[0], runs[0].buffers[1],
                     runs[0].counts[1], MPI_INT));
  OK(pcomm_plan_free(&recorded));
  ck_assert(!recorded);
  OK(trial_record(&runs[1], NULL));
  OK(pcomm_commit(channel));
  for (int round = 1; round <= 4; round++) {
    test_fill(out, 64, test_seed(test_rank, round, 0));
    trial_fill(&runs[0], round);
    trial_fill(&runs[1], round);
    test_round(channel, round);
    test_expect(in, 64, test_seed(test_previous, round, 0));
    trial_expect(&runs[0], round);
    trial_expect(&runs[1], round);
  }
  runs[1].channel = NULL;
  trial_close(&runs[0]);
  trial_close(&runs[1]);
}

/* Each kernel spins through its time slice, so the ranks get on only by being preempted. */
TEST_IF(a_gpu_shared_without_mps_is_right_and_says_so_once, test_on_device() && test_lacks_mps()) {
  static const char *const names[] = {"current/rre", "current/respkt", "current/barrier"};
  test_stderr_begin();
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  for (size_t i = 0; i < TEST_COUNT(names); i++)
    trial_run(context, own_plan(names[i]), (trial_options){0});
  OK(pcomm_context_free(&context));
  ck_assert_int_eq(test_sum(test_occurrences(test_stderr_end(), "under MPS")), 1);
}

TEST_LOOP(a_missing_rank_is_a_timeout, 2) {
  const char *path = own_plan(_i ? "current/respkt" : "current/res");
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  trial run = trial_open(context, path, (trial_options){0});
  test_stderr_begin();
  hurry(context);
  if (test_rank == 0) {
    pcomm_status status = pcomm_exchange(run.channel, test_stream);
    FAILS(PCOMM_ERR_TIMEOUT, status == PCOMM_OK ? pcomm_fence(run.channel, test_stream) : status);
    ERROR_SAYS("for rank 1");
  }
  test_barrier();
  /* Rank 1 finds out here, since rank 0's free is now local. */
  FAILS(test_rank ? PCOMM_ERR_TIMEOUT : PCOMM_OK, pcomm_channel_free(&run.channel));
  trial_close(&run);
  OK(pcomm_context_free(&context));
  ck_assert_int_eq(test_occurrences(test_stderr_end(), "pcomm: "), 1);
}

/* ---- Refusals ---- */

TEST(bad_arguments_record_nothing) {
  trial run = trial_load(own_plan("current/res"), (trial_options){0});
  pcomm_channel *channel = run.channel = test_channel();
  char *in = run.buffers[PLAN_INPUT], *out = run.buffers[PLAN_OUTPUT];
  size_t count = run.counts[PLAN_INPUT];
  pcomm_plan *plan;
  FAILS(PCOMM_ERR_ARG, pcomm_plan_init(channel, NULL, in, count, out, count, MPI_INT));
  FAILS(PCOMM_ERR_ARG, pcomm_plan_init(channel, run.plan, NULL, count, out, count, MPI_INT));
  ERROR_SAYS("the input is NULL");
  FAILS(PCOMM_ERR_ARG,
        pcomm_plan_init(channel, run.plan, MPI_IN_PLACE, count, out, count, MPI_INT));
  FAILS(PCOMM_ERR_ARG,
        pcomm_plan_init(channel, run.plan, in, count, out, count, MPI_DATATYPE_NULL));
  FAILS(PCOMM_ERR_UNSUPPORTED,
        pcomm_plan_init(channel, run.plan, in, count, out, count, MPI_SHORT));
  ERROR_SAYS("but not MPI_SHORT");
  FAILS(PCOMM_ERR_PLAN, pcomm_plan_load(OWN_PLANS "/absent.json", &plan));
  ERROR_SAYS("absent.json: cannot be read: No such file");
  OK(pcomm_plan_load(OWN_PLANS "/current/res_4.json", &plan));
  FAILS(PCOMM_ERR_ARG, pcomm_plan_init(channel, plan, in, 16, out, 16, MPI_INT));
  ERROR_SAYS("is for 4 ranks, but the context has 2");
  OK(pcomm_plan_free(&plan));
  OK(trial_record(&run, NULL));
  OK(pcomm_commit(channel));
  trial_rounds(&run);
  FAILS(PCOMM_ERR_STATE, trial_record(&run, NULL));
  trial_close(&run);
}

TEST(init_refuses_what_the_checker_finds) {
  static const char *const flaws[][2] = {{"range", "out of range: "},
                                         {"deadlock", "deadlock: "},
                                         {"race", "race: "},
                                         {"racy_pipeline", "race: "},
                                         {"uninitialised", "uninitialised: "}};
  for (size_t i = 0; i < TEST_COUNT(flaws); i++) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.json", OWN_PLANS, flaws[i][0]);
    trial run = trial_load(path, (trial_options){.chunk = 4 << 20});
    FAILS(PCOMM_ERR_PLAN, trial_record(&run, test_context()));
    ERROR_SAYS("%s", flaws[i][1]);
    trial_close(&run);
  }
}

TEST(ranks_must_record_the_same) {
  const trial_options options[] = {{0}, {.chunk = 16 + 16 * test_rank}, {.number = test_rank}};
  for (size_t i = 0; i < TEST_COUNT(options); i++) {
    trial run = trial_load(own_plan(!i && test_rank ? "current/rres" : "current/res"), options[i]);
    OK(trial_record(&run, test_context()));
    FAILS(PCOMM_ERR_MATCH, pcomm_commit(run.channel));
    ERROR_SAYS("same plans");
    trial_close(&run);
  }
}

TEST(a_receive_may_not_overlap_a_plan) {
  trial run = trial_load(own_plan("current/res"), (trial_options){0});
  OK(trial_record(&run, test_context()));
  OK(pcomm_send_init(run.channel, test_alloc(test_path->memory, 4), 1, MPI_INT, test_next, 0));
  OK(pcomm_recv_init(run.channel, run.buffers[PLAN_INPUT], 1, MPI_INT, test_previous, 0));
  FAILS(PCOMM_ERR_ARG, pcomm_commit(run.channel));
  ERROR_SAYS("the input of a plan");
  trial_close(&run);
}

TEST(memory_channels_do_not_reach_other_nodes) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, "ranks_per_node=1");
  trial run = trial_load(own_plan("current/res"), (trial_options){0});
  OK(trial_record(&run, context));
  FAILS(PCOMM_ERR_UNSUPPORTED, pcomm_commit(run.channel));
  ERROR_SAYS("(put) uses a memory or switch channel to rank 1, which is on another node");
  trial_close(&run);
  OK(pcomm_context_free(&context));
}
