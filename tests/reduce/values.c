/* What pcomm_allreduce computes: against the recorded form bit for bit, and against MPI wherever
 * the order of operations cannot matter.
 *
 * TEST_CASES is the number of random calls, and TEST_SEED the first one's seed. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "support/internal.h"
#include "types/generate.h"

typedef struct {
  MPI_Datatype type;
  size_t size;
  MPI_Op op;
  bool as_mpi; /* MPI must give the same bytes */
} operation;

typedef struct {
  operation operation;
  size_t count;
  memory_kind from, to;
  bool in_place;
  size_t offset[2]; /* in elements, from an aligned address */
  uint64_t seed;
} call;

static operation any_operation(dice *dice) {
  const operation all[] = {{MPI_DOUBLE, 8, MPI_SUM, false},
                           {MPI_FLOAT, 4, MPI_SUM, false},
                           {MPI_DOUBLE, 8, MPI_MAX, false},
                           {MPI_FLOAT, 4, MPI_PROD, false},
                           {MPI_INT64_T, 8, MPI_MIN, true},
                           {MPI_UINT32_T, 4, MPI_SUM, true},
                           {MPI_SHORT, 2, MPI_MAX, true},
                           {MPI_BYTE, 1, MPI_BXOR, true},
                           {MPI_INT, 4, MPI_BAND, true},
                           {MPI_2INT, 8, MPI_MINLOC, true},
                           {MPI_DOUBLE_INT, 16, MPI_MAXLOC, false},
                           {MPI_C_DOUBLE_COMPLEX, 16, MPI_SUM, false}};
  return all[roll(dice, 0, (int)TEST_COUNT(all) - 1)];
}

/* Random bits; but floats get like magnitudes, so that the order of a sum shows, and some zeros of
 * either sign, so that the order of a maximum does. */
static void invent_input(const call *it, char *data, size_t bytes) {
  const MPI_Datatype type = it->operation.type;
  uint64_t state = test_seed(test_rank + 1, 0, 0) ^ it->seed << 24;
  pattern_fill((pattern_span){(unsigned char *)data, bytes, state, NULL}, 0, 1);
  for (size_t at = 0; !it->operation.as_mpi && at < bytes; at += type == MPI_FLOAT ? 4 : 8) {
    const int64_t bits = (int64_t)test_random(&state);
    const double value = (double)bits * (at % 3 ? 0x1p-62 : 0);
    if (type == MPI_FLOAT)
      memcpy(data + at, &(float){(float)value}, 4);
    else
      memcpy(data + at, &value, 8);
  }
}

static void run_recorded(pcomm_context *context, const call *it, const char *input, char *result) {
  pcomm_channel *channel = test_channel_on(context);
  OK(pcomm_allreduce_init(channel, input, result, it->count, it->operation.type, it->operation.op));
  OK(pcomm_commit(channel));
  OK(pcomm_exchange(channel, PCOMM_STREAM_NONE));
  OK(pcomm_channel_free(&channel));
}

/* `reference` has the same placement, and routes for host memory. */
static void try_call(pcomm_context *context, pcomm_context *reference, const call *it) {
  const operation *how = &it->operation;
  const size_t bytes = it->count * how->size;
  char *input = test_alloc(MEMORY_MALLOC, bytes), *wanted = test_alloc(MEMORY_MALLOC, bytes);
  char *got = test_alloc(MEMORY_MALLOC, bytes);
  char *out = test_alloc(it->from, bytes + it->offset[0] * how->size);
  char *in = test_alloc(it->to, bytes + it->offset[1] * how->size);
  char *recv = in + it->offset[1] * how->size;
  char *send = it->in_place ? recv : out + it->offset[0] * how->size;
  invent_input(it, input, bytes);
  run_recorded(reference, it, input, wanted);
  test_write(send, input, bytes);
  OK(pcomm_allreduce(context, it->in_place && test_rank % 2 ? MPI_IN_PLACE : send, recv, it->count,
                     how->type, how->op, test_stream));
  if (memory_follows_stream(it->to)) test_read(got, recv, bytes);
  ck_assert_msg(!memcmp(memory_follows_stream(it->to) ? got : recv, wanted, bytes),
                "TEST_SEED=%" PRIu64 ": %zu elements differ from the recorded form's", it->seed,
                it->count);
  if (!it->in_place) test_expect_bytes(send, input, bytes);
  test_expect_blank(in, (size_t)(recv - in));
  if (how->as_mpi) {
    MPI_Request request;
    MPI_Iallreduce(input, got, (int)it->count, how->type, how->op, MPI_COMM_WORLD, &request);
    test_await(&request);
    ck_assert_msg(!memcmp(got, wanted, bytes), "TEST_SEED=%" PRIu64 ": MPI differs", it->seed);
  }
  test_free_all();
}

static memory_kind any_memory(dice *shared, dice *own) {
  if (!test_on_device()) return MEMORY_MALLOC;
  if (one_in(shared, 3)) return one_in(own, 2) ? MEMORY_MALLOC : MEMORY_PINNED;
  return one_in(own, 4) ? MEMORY_MANAGED : MEMORY_DEVICE;
}

typedef struct {
  pcomm_context *subject, *reference;
} contexts;

static contexts open_contexts(int per_node) {
  char settings[80];
  if (test_on_route("port") && !per_node) per_node = 1;
  const int used = snprintf(settings, sizeof settings, "ranks_per_node=%d", per_node);
  /* A path with only the shm route cannot leave a node. */
  if (per_node && test_on_route("shm")) snprintf(settings + used, 40, " routes=shm,mpi");
  pcomm_context *subject = test_context_with(MPI_COMM_WORLD, settings);
  snprintf(settings + used, 40, " routes=shm,mpi");
  return (contexts){subject, test_context_with(MPI_COMM_WORLD, settings)};
}

static void close_contexts(contexts *both) {
  OK(pcomm_context_free(&both->subject));
  OK(pcomm_context_free(&both->reference));
}

TEST_CASE(random_calls_give_the_recorded_bits, true, 2, true) {
  const uint64_t first = option("TEST_SEED", 1 + 1000 * (uint64_t)_i);
  contexts both = open_contexts(_i ? (test_size + 1) / 2 - (test_size == 5) : 0);
  for (uint64_t seed = first; seed < first + option("TEST_CASES", 12); seed++) {
    dice shared = {seed, 0}, own = {test_seed(test_rank + 1, 0, 0) ^ seed, 0};
    call it = {any_operation(&shared), .seed = seed};
    it.count = (size_t)roll(&shared, 1, 1 << roll(&shared, 0, seed % 2 ? 15 : 7));
    it.from = any_memory(&shared, &own);
    it.to = any_memory(&shared, &own);
    /* A second call finds all that it needs, and has other pointers. */
    for (int again = 0; again < 2; again++, it.seed ^= 1 << 20) {
      it.in_place =
          memory_follows_stream(it.from) == memory_follows_stream(it.to) && one_in(&own, 2);
      for (int i = 0; i < 2; i++)
        it.offset[i] = (size_t)roll(&own, 0, 3);
      try_call(both.subject, both.reference, &it);
    }
  }
  close_contexts(&both);
}

/* The recorded form cuts this into other parts. */
TEST_CASE(a_large_call_gives_the_recorded_bits, false, 3, true) {
  if (_i == 2 && !test_on_device()) return;
  contexts both = open_contexts(test_on_device() ? 0 : _i);
  const call it = {{MPI_DOUBLE, 8, test_size > 2 ? MPI_SUM : MPI_MAX, false},
                   (9 << 17) + 5,
                   _i == 2 ? MEMORY_MALLOC : test_path->memory,
                   _i == 1 ? MEMORY_MALLOC : test_path->memory,
                   !_i && test_rank % 2,
                   .seed = 1};
  try_call(both.subject, both.reference, &it);
  close_contexts(&both);
}

/* The sizes around those at which the way changes, from one kind of memory to the same. */
TEST(small_calls_give_the_recorded_bits) {
  static const size_t counts[] = {1, 2, 3, 5, 127, 128, 129, 256, 257};
  contexts both = open_contexts(0);
  dice shared = {1, 0};
  for (size_t i = 0; i < 4 * TEST_COUNT(counts); i++) {
    const call it = {any_operation(&shared),
                     counts[i / 4],
                     test_path->memory,
                     test_path->memory,
                     i % 2 == (size_t)test_rank % 2,
                     {i % 3, 1},
                     i};
    try_call(both.subject, both.reference, &it);
  }
  close_contexts(&both);
}

/* Those at which the way between nodes changes, with one rank in each and with two. */
TEST_CASE(small_calls_between_nodes_give_the_recorded_bits, false, 2, !test_on_device()) {
  static const size_t counts[] = {1, 3, 166, 167, 249, 250, 499, 500};
  contexts both = open_contexts(1 + _i);
  for (size_t i = 0; i < 2 * TEST_COUNT(counts); i++) {
    const call it = {{MPI_DOUBLE, 8, i % 4 == 3 ? MPI_MAX : MPI_SUM, false},
                     counts[i / 2],
                     MEMORY_MALLOC,
                     MEMORY_MALLOC,
                     i % 2 == (size_t)test_rank % 2,
                     {i % 3, 1},
                     i};
    try_call(both.subject, both.reference, &it);
  }
  close_contexts(&both);
}

/* More sizes than get channels of their own, with nothing between the calls. */
TEST_IF(one_call_follows_another_of_each_size, test_size <= 2 && !test_on_route("staged")) {
  enum { MOST = 200 };
  static uint32_t got[MOST * MOST], input[MOST * MOST];
  for (int routes = 0; routes < (test_on_device() ? 1 : 2); routes++) {
    pcomm_context *context = test_context_with(MPI_COMM_WORLD, routes ? "routes=mpi" : NULL);
    uint32_t *data = test_alloc(test_path->memory, sizeof got);
    for (uint32_t i = 0; i < MOST * MOST; i++)
      input[i] = i * (uint32_t)(test_rank + 1);
    test_write(data, input, sizeof input);
    for (size_t count = 1; count<MOST; count += test_size> 3 ? 9 : 1)
      OK(pcomm_allreduce(context, MPI_IN_PLACE, data + count * MOST, count, MPI_UINT32_T, MPI_SUM,
                         test_stream));
    test_read(got, data, sizeof got);
    for (uint32_t i = 0, count = 0; i < MOST * MOST; count = ++i / MOST) {
      const bool summed = i % MOST < count;
      ck_assert_uint_eq(got[i],
                        summed ? i * (uint32_t)(test_size * (test_size + 1) / 2) : input[i]);
    }
    OK(pcomm_context_free(&context));
  }
}

TEST(sixteen_bit_floats_count_as_predefined) {
  MPI_Datatype half;
  OK(pcomm_type_float16(&half));
  static const uint16_t counted[] = {0, 0x3c00, 0x4000, 0x4200, 0x4400, 0x4500};
  uint16_t *value = test_alloc(test_path->memory, 2), sum = 0;
  test_write(value, &counted[1], 2);
  OK(pcomm_allreduce(test_context(), value, &sum, 1, half, MPI_SUM, test_stream));
  ck_assert_uint_eq(sum, counted[test_size]);
  MPI_Type_free(&half);
}
