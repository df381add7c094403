/* Allreduce. Each rank can work out every rank's input, so the checks need no MPI. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/ring.h"
#include "types/sums.h"

/* LARGE goes in slices on three ranks or more, and no number of ranks here divides it. */
enum { SMALL = 5, LARGE = 23003 };

/* In the last two, ranks differ in layout and in whether they work in place. */
static void run_every_form(pcomm_context *context, memory_kind sending, memory_kind receiving) {
  pcomm_channel *channel = test_channel_on(context);
  size_t odd = (size_t)test_rank % 2, third = (size_t)test_rank % 3;
  sum sums[7];
  sums[0] = record_sum(channel, sending, receiving, 0, 1, 1);
  sums[1] = record_sum(channel, sending, receiving, 1, 1, 1);
  sums[2] = record_sum(channel, sending, receiving, SMALL, 0, 1);
  sums[3] = record_sum(channel, sending, receiving, LARGE, 1, 1);
  sums[4] = record_sum(channel, sending, receiving, LARGE, 0, 1);
  sums[5] = record_sum(channel, sending, receiving, SMALL, third, 2 - odd);
  sums[6] = record_sum(channel, sending, receiving, LARGE, third, 2 - odd);
  run_sums(channel, sums, TEST_COUNT(sums));
}

TEST_PATHS(sums_of_every_form) {
  run_every_form(test_context(), test_path->memory, test_path->memory);
}

/* Nodes of one rank, and nodes of uneven sizes. */
TEST_CASE(sums_across_nodes, false, 2, test_size > 2) {
  char settings[80];
  snprintf(settings, sizeof settings, "ranks_per_node=%d routes=self,memory,shm,mpi,staged",
           !_i             ? 1
           : test_size % 2 ? 2
                           : 3);
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, settings);
  run_every_form(context, test_path->memory, test_path->memory);
  OK(pcomm_context_free(&context));
}

/* A node's first rank has three steps, and its others two. In the second case the first step has a
 * large message too, and so a launch of its own. */
TEST_CASE(small_steps_share_a_launch, false, 2, test_on_route("port") && test_size > 2) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, "ranks_per_node=2 gpu_wait=spin");
  ring ring = ring_record(context, _i ? 100000 : 8, 0);
  const sum it = plain_sum(ring.channel, SMALL);
  OK(pcomm_commit(ring.channel));
  device_capture_begin(test_stream);
  OK(pcomm_exchange(ring.channel, test_stream));
  device_graph *graph = device_capture_end(test_stream);
  ck_assert_uint_eq(device_graph_kernels(graph), 1 + (size_t)_i);
  for (int round = 1; round <= 4 * ROUNDS; round++) {
    fill_sum(&it, round);
    ring_fill(&ring, round);
    if (round % 2)
      device_graph_launch(graph, test_stream);
    else
      run_round(ring.channel, round);
    check_sum(&it, round);
    ring_expect(&ring, round);
  }
  device_graph_destroy(graph);
  test_finish(&ring.channel);
  OK(pcomm_context_free(&context));
}

TEST_IF(host_and_device_buffers_mix, test_on_device()) {
  run_every_form(test_context(), test_rank % 2 ? MEMORY_DEVICE : MEMORY_MALLOC,
                 test_rank % 4 == 2 || test_rank == 1 ? MEMORY_MALLOC : MEMORY_DEVICE);
}

/* The rest take many rounds or commits, which are slow on more ranks than cores. */
#define FEW_RANKS (test_size <= 4)

TEST_PATHS_IF(beside_a_halo, FEW_RANKS) {
  MPI_Comm ring;
  MPI_Cart_create(MPI_COMM_WORLD, 1, &test_size, (int[]){1}, 0, &ring);
  pcomm_context *context = test_context_with(ring, NULL);
  pcomm_channel *channel = test_channel_on(context);
  uint64_t *field = test_alloc(test_path->memory, 24);
  pcomm_view view = strided(field, 3, 1);
  sum before = plain_sum(channel, 2);
  OK(pcomm_halo_init(channel, &view, (int[]){1}, PCOMM_STENCIL_STAR));
  sum after = plain_sum(channel, LARGE);
  OK(pcomm_commit(channel));
  for (int round = 1; round <= ROUNDS; round++) {
    fill_sum(&before, round);
    fill_sum(&after, round);
    test_fill(field + 1, 8, test_seed(test_rank, round, 0));
    run_round(channel, round);
    test_expect(field, 8, test_seed(test_previous, round, 0));
    test_expect(field + 2, 8, test_seed(test_next, round, 0));
    check_sum(&before, round);
    check_sum(&after, round);
  }
  test_finish(&channel);
  OK(pcomm_context_free(&context));
  MPI_Comm_free(&ring);
}

TEST_PATHS_IF(replays_mix_with_direct_rounds, test_on_device() && !test_on_route("staged")) {
  pcomm_channel *channel = test_channel();
  sum small = plain_sum(channel, 4), large = plain_sum(channel, LARGE);
  OK(pcomm_commit(channel));
  device_capture_begin(test_stream);
  OK(pcomm_exchange(channel, test_stream));
  device_graph *graph = device_capture_end(test_stream);
  for (int round = 1; round <= 5; round++) {
    fill_sum(&small, round);
    fill_sum(&large, round);
    if (round == 3)
      OK(pcomm_exchange(channel, test_stream));
    else
      device_graph_launch(graph, test_stream);
    OK(pcomm_fence(channel, test_stream));
    check_sum(&small, round);
    check_sum(&large, round);
  }
  device_graph_destroy(graph);
  test_finish(&channel);
}

/* Of many magnitudes, so that the order of a sum shows in its bits. */
static double rough(int rank, size_t i) {
  uint64_t word = term(rank, 0, 0, i);
  return ldexp((double)(int32_t)word, (int)(word >> 32) % 30);
}

static void reduce_once(void *values, size_t count, MPI_Datatype type, MPI_Op op,
                        memory_kind kind) {
  MPI_Aint low, extent;
  MPI_Type_get_extent(type, &low, &extent);
  size_t bytes = count * (size_t)extent;
  void *memory = test_alloc(kind, bytes);
  pcomm_channel *channel = test_channel();
  OK(pcomm_allreduce_init(channel, MPI_IN_PLACE, memory, count, type, op));
  OK(pcomm_commit(channel));
  test_write(memory, values, bytes);
  run_round(channel, 1);
  test_read(values, memory, bytes);
  test_finish(&channel);
}

TEST_CASE(a_node_sums_in_rank_order, false, 2, !test_on_route("port")) {
  static double values[LARGE];
  size_t count = _i ? LARGE : 100;
  for (size_t i = 0; i < count; i++)
    values[i] = rough(test_rank, i);
  reduce_once(values, count, MPI_DOUBLE, MPI_SUM, test_path->memory);
  for (size_t i = 0; i < count; i++) {
    double wanted = rough(0, i);
    for (int rank = 1; rank < test_size; rank++)
      wanted += rough(rank, i);
    ck_assert_msg(values[i] == wanted, "element %zu is %a, not %a", i, values[i], wanted);
  }
}

static void expect_same_on_all_ranks(const void *values, int bytes) {
  char *first = malloc((size_t)bytes);
  MPI_Request request;
  ck_assert(first);
  memcpy(first, values, (size_t)bytes);
  MPI_Ibcast(first, bytes, MPI_BYTE, 0, MPI_COMM_WORLD, &request);
  test_await(&request);
  test_expect_bytes(values, first, (size_t)bytes);
  free(first);
}

/* Processors differ in the NaNs that they make and pass on. Odd ranks reduce on the host. */
TEST_CASE(special_values_give_the_same_bits, false, 5, FEW_RANKS) {
  const MPI_Datatype types[] = {MPI_FLOAT, MPI_DOUBLE, MPI_FLOAT, MPI_C_DOUBLE_COMPLEX, MPI_DOUBLE};
  const MPI_Op ops[] = {MPI_SUM, MPI_SUM, MPI_PROD, MPI_PROD, MPI_MIN};
  const double special[] = {0.0, -0.0, INFINITY, -INFINITY, nan("1"), -nan("2"), 1e-310, 1e-40};
  union {
    double wide[256];
    float narrow[512];
  } values;
  int size, count = types[_i] == MPI_FLOAT ? 512 : 256;
  MPI_Type_size(types[_i], &size);
  for (int i = 0; i < count; i++) {
    uint64_t pick = term(test_rank, 1, 0, (size_t)i) % 16;
    double value = pick < 8 ? special[pick] : rough(test_rank, (size_t)i) * 1e-12;
    if (types[_i] == MPI_FLOAT)
      values.narrow[i] = (float)value;
    else
      values.wide[i] = value;
  }
  reduce_once(&values, sizeof values / (size_t)size, types[_i], ops[_i],
              test_rank % 2 ? MEMORY_MALLOC : test_path->memory);
  expect_same_on_all_ranks(&values, sizeof values);
}

/* Small whole numbers, so that every order of reduction is exact. */
static void small_numbers(MPI_Datatype type, int rank, size_t bytes, void *out) {
  int size;
  MPI_Type_size(type, &size);
  bool single = type == MPI_FLOAT || type == MPI_C_FLOAT_COMPLEX;
  bool wide = type == MPI_DOUBLE || type == MPI_C_DOUBLE_COMPLEX;
  size_t unit = single ? 4 : wide ? 8 : (size_t)size;
  for (size_t i = 0; i < bytes / unit; i++) {
    int64_t value = (int64_t)(term(rank, 2, 0, i) % 6) - 2;
    if (type == MPI_C_BOOL) value &= 1;
    /* Some MPIs saturate small sums, and some compare unsigned numbers as signed. */
    if (type == MPI_UINT16_T || type == MPI_UNSIGNED) value += 2;
    float as_float = (float)value + 0.5F;
    double as_double = (double)value + 0.5;
    memcpy((char *)out + i * unit,
           single ? (void *)&as_float
           : wide ? (void *)&as_double
                  : (void *)&value,
           unit);
  }
}

TEST_IF(every_operation_agrees_with_mpi, FEW_RANKS) {
  enum { BYTES = 160, MOST = 100 };
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                        MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  const struct {
    MPI_Datatype type;
    int first, end; /* its operations */
  } types[] = {{MPI_INT8_T, 0, 10},         {MPI_UINT16_T, 0, 10},       {MPI_INT, 0, 10},
               {MPI_UNSIGNED, 0, 10},       {MPI_INT64_T, 0, 10},        {MPI_FLOAT, 0, 4},
               {MPI_DOUBLE, 0, 4},          {MPI_C_BOOL, 4, 7},          {MPI_BYTE, 7, 10},
               {MPI_C_FLOAT_COMPLEX, 0, 2}, {MPI_C_DOUBLE_COMPLEX, 0, 2}};
  static _Alignas(16) char own[MOST][BYTES], wanted[MOST][BYTES], other[BYTES];
  char *memory = test_alloc(test_path->memory, sizeof own);
  pcomm_channel *channel = test_channel();
  size_t used = 0;
  for (size_t t = 0; t < TEST_COUNT(types); t++)
    for (int op = types[t].first, size; op < types[t].end; op++, used++) {
      MPI_Datatype type = types[t].type;
      MPI_Type_size(type, &size);
      small_numbers(type, test_rank, BYTES, own[used]);
      small_numbers(type, 0, BYTES, wanted[used]);
      for (int rank = 1; rank < test_size; rank++) {
        small_numbers(type, rank, BYTES, other);
        MPI_Reduce_local(other, wanted[used], BYTES / size, type, ops[op]);
      }
      OK(pcomm_allreduce_init(channel, MPI_IN_PLACE, memory + used * BYTES, (size_t)(BYTES / size),
                              type, ops[op]));
    }
  OK(pcomm_commit(channel));
  test_write(memory, own, sizeof own);
  run_round(channel, 1);
  test_expect_bytes(memory, wanted, used * BYTES);
  test_finish(&channel);
}

TEST_IF(an_irregular_type_keeps_its_gaps, FEW_RANKS) {
  MPI_Datatype type;
  MPI_Type_indexed(3, (int[]){2, 1, 1}, (int[]){5, 0, 2}, MPI_INT, &type);
  MPI_Type_commit(&type);
  int values[14];
  for (int i = 0; i < 14; i++)
    values[i] = 100 * test_rank + i;
  reduce_once(values, 2, type, MPI_MAX, test_path->memory);
  for (int i = 0; i < 14; i++)
    ck_assert_int_eq(values[i], 100 * (0x65 >> i % 7 & 1 ? test_size - 1 : test_rank) + i);
  MPI_Type_free(&type);
}

TEST_IF(left_and_right_views_meet_index_by_index, FEW_RANKS) {
  const size_t extent[] = {2, 3};
  int *send = test_alloc(test_path->memory, 24), *recv = test_alloc(test_path->memory, 24);
  const int as_left[] = {0, 3, 1, 4, 2, 5}, as_right[] = {0, 1, 2, 3, 4, 5};
  pcomm_view from = (test_rank % 2 ? pcomm_view_right : pcomm_view_left)(send, MPI_INT, 2, extent);
  pcomm_view to = pcomm_view_left(recv, MPI_INT, 2, extent);
  pcomm_channel *channel = test_channel();
  OK(pcomm_allreduce_init_view(channel, &from, &to, MPI_SUM));
  OK(pcomm_commit(channel));
  test_write(send, test_rank % 2 ? as_right : as_left, 24);
  run_round(channel, 1);
  int wanted[6];
  for (int i = 0; i < 6; i++)
    wanted[i] = test_size * as_left[i];
  test_expect_bytes(recv, wanted, 24);
  test_finish(&channel);
}

TEST_CASE(ranks_that_disagree_fail_to_commit, false, 7, test_size > 1 && FEW_RANKS) {
  const struct {
    size_t count;
    MPI_Datatype type;
    MPI_Op op;
  } cases[] = {{4, MPI_DOUBLE, MPI_SUM},     {3, MPI_DOUBLE, MPI_SUM},  {0, MPI_DOUBLE, MPI_SUM},
               {LARGE, MPI_DOUBLE, MPI_SUM}, {4, MPI_INT64_T, MPI_SUM}, {8, MPI_FLOAT, MPI_SUM},
               {4, MPI_DOUBLE, MPI_MAX}};
  bool odd = test_rank == test_size - 1;
  int mine = odd ? _i : 0;
  void *memory = test_alloc(test_path->memory, 8 * LARGE);
  pcomm_channel *channel = test_channel();
  /* In the first case it records none. */
  if (!odd || _i)
    OK(pcomm_allreduce_init(channel, memory, memory, cases[mine].count, cases[mine].type,
                            cases[mine].op));
  FAILS(PCOMM_ERR_MATCH, pcomm_commit(channel));
  OK(pcomm_channel_free(&channel));
}

TEST_CASE(overlapping_buffers_fail_to_commit, false, 3, FEW_RANKS) {
  double *memory = test_alloc(test_path->memory, 128);
  pcomm_channel *channel = test_channel();
  OK(pcomm_allreduce_init(channel, memory, memory + (_i ? 4 : 3), 4, MPI_DOUBLE, MPI_SUM));
  if (_i == 1) OK(pcomm_allreduce_init(channel, memory + 7, memory + 8, 1, MPI_DOUBLE, MPI_SUM));
  if (_i == 2) {
    OK(pcomm_send_init(channel, memory + 8, 1, MPI_DOUBLE, test_next, 0));
    OK(pcomm_recv_init(channel, memory, 1, MPI_DOUBLE, test_previous, 0));
  }
  FAILS(PCOMM_ERR_ARG, pcomm_commit(channel));
  ERROR_SAYS("of an allreduce");
  OK(pcomm_channel_free(&channel));
}

TEST_IF(a_refused_init_records_nothing, FEW_RANKS) {
  uint64_t *memory = test_alloc(test_path->memory, 128);
  pcomm_channel *channel = test_channel();
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init(channel, memory, NULL, 1, MPI_INT, MPI_SUM));
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init(channel, NULL, memory, 1, MPI_INT, MPI_SUM));
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init(channel, memory, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM));
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init(channel, memory, memory, 1, MPI_INT, MPI_REPLACE));
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init(channel, memory, memory, 1, MPI_FLOAT, MPI_BOR));
  FAILS(PCOMM_ERR_UNSUPPORTED,
        pcomm_allreduce_init(channel, memory, memory, 1, MPI_LONG_DOUBLE_INT, MPI_MAXLOC));
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init(channel, memory, memory, 1, MPI_DOUBLE, MPI_MINLOC));
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init(channel, memory, memory, 1, MPI_DOUBLE_INT, MPI_MAX));
  pcomm_view three = strided(memory, 3, 1), four = strided(memory + 8, 4, 1);
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init_view(channel, &three, &four, MPI_SUM));
  ERROR_SAYS("24 bytes");
  pcomm_view wide = pcomm_view_right(memory, MPI_INT, 2, (size_t[]){2, 3});
  pcomm_view tall = pcomm_view_right(memory + 8, MPI_INT, 2, (size_t[]){3, 2});
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init_view(channel, &wide, &tall, MPI_SUM));
  ERROR_SAYS("extents");
  FAILS(PCOMM_ERR_ARG, pcomm_allreduce_init_view(channel, NULL, &tall, MPI_SUM));
  size_t messages;
  OK(pcomm_channel_messages(channel, &messages));
  ck_assert_uint_eq(messages, 0);
  sum good = plain_sum(channel, SMALL);
  run_sums(channel, &good, 1);
}
