/* Buffers that move. */
#include <stdlib.h>
#include <string.h>

#include "support/harness.h"

#define ALL_BYTES (1 << 17)
#define PLACES 3

static char *alloc(size_t bytes) {
  return test_alloc(test_path->memory, bytes);
}

static bool can_capture(void) {
  return test_on_device() && !test_on_route("staged");
}

/* A ring whose send is movable 0, and whose receive is movable 1. Both are declared at `at`. */
static pcomm_channel *moving_ring(char *at, size_t bytes) {
  pcomm_channel *channel = test_channel();
  OK(pcomm_movable_init(channel, at, bytes));
  OK(pcomm_send_init(channel, at, bytes, MPI_BYTE, test_next, 0));
  OK(pcomm_movable_init(channel, at, bytes));
  OK(pcomm_recv_init(channel, at, bytes, MPI_BYTE, test_previous, 0));
  OK(pcomm_commit(channel));
  test_expect_route(channel, 0, test_route_to(test_next));
  return channel;
}

/* No round is awaited before the next rebind, so those enqueued must keep their bases. */
TEST_PATHS(each_round_uses_its_own_bases_at_any_alignment) {
  static const size_t sizes[] = {8, 1000, 70000}, skews[] = {0, 8, 4, 1, 16, 2};
  for (size_t s = 0; s < TEST_COUNT(sizes); s++) {
    const size_t bytes = sizes[s];
    char *declared = alloc(bytes), *in[TEST_COUNT(skews)];
    pcomm_channel *channel = moving_ring(declared, bytes);
    test_free(declared);
    for (int r = 0; r < (int)TEST_COUNT(skews); r++) {
      char *out = alloc(bytes + 16) + skews[(r + test_rank) % (int)TEST_COUNT(skews)];
      in[r] = alloc(bytes + 16) + skews[r];
      test_fill(out, bytes, test_seed(test_rank, r, 0));
      OK(pcomm_rebind(channel, 0, out));
      OK(pcomm_rebind(channel, 1, in[r]));
      test_round(channel, r);
    }
    for (int r = 0; r < (int)TEST_COUNT(skews); r++)
      test_expect(in[r], bytes, test_seed(test_previous, r, 0));
    test_finish(&channel);
  }
}

TEST_PATHS_IF(a_graph_keeps_the_bases_of_its_capture, can_capture()) {
  char *out[2] = {alloc(4096), alloc(4096)}, *in[2] = {alloc(4096), alloc(4096)};
  pcomm_channel *channel = moving_ring(out[0], 4096);
  device_capture_begin(test_stream);
  for (int i = 0; i < 2; i++) {
    OK(pcomm_rebind(channel, 0, out[i]));
    OK(pcomm_rebind(channel, 1, in[i]));
    test_round(channel, i);
  }
  device_graph *graph = device_capture_end(test_stream);
  char *other = alloc(4096);
  OK(pcomm_rebind(channel, 1, other));
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < 2; i++)
      test_fill(out[i], 4096, test_seed(test_rank, round, i));
    device_graph_launch(graph, test_stream);
    for (int i = 0; i < 2; i++)
      test_expect(in[i], 4096, test_seed(test_previous, round, i));
  }
  test_expect_blank(other, 4096);
  device_graph_destroy(graph);
  test_finish(&channel);
}

/* Records something on a field of ALL_BYTES. */
typedef void recorder(pcomm_channel *channel, char *field);

static void record_halo(pcomm_channel *channel, char *field) {
  const pcomm_view view = pcomm_view_right(field, MPI_INT64_T, 3, (size_t[]){20, 24, 30});
  OK(pcomm_halo_init(channel, &view, (int[]){1, 2, 1}, PCOMM_STENCIL_BOX));
}

static void record_halo_sum(pcomm_channel *channel, char *field) {
  const pcomm_view view = pcomm_view_left(field, MPI_INT64_T, 3, (size_t[]){20, 24, 30});
  OK(pcomm_halo_accumulate_init(channel, &view, (int[]){1, 2, 1}, PCOMM_STENCIL_BOX, MPI_SUM));
}

static void record_allreduces(pcomm_channel *channel, char *field) {
  OK(pcomm_allreduce_init(channel, field, field + 8, 1, MPI_INT64_T, MPI_SUM));
  OK(pcomm_allreduce_init(channel, MPI_IN_PLACE, field + 64, 9000, MPI_INT64_T, MPI_BXOR));
}

static void record_lists(pcomm_channel *channel, char *field) {
  MPI_Datatype even, ragged;
  MPI_Type_create_indexed_block(4, 2, (int[]){9, 0, 20, 4}, MPI_INT64_T, &even);
  MPI_Type_indexed(3, (int[]){1, 3, 2}, (int[]){8, 0, 5}, MPI_INT64_T, &ragged);
  OK(pcomm_send_init(channel, field, 1, even, test_next, 0));
  OK(pcomm_recv_init(channel, field + 1024, 1, even, test_previous, 0));
  OK(pcomm_send_init(channel, field + 4096, 50, ragged, test_previous, 1));
  OK(pcomm_recv_init(channel, field + 16384, 50, ragged, test_next, 1));
  MPI_Type_free(&even);
  MPI_Type_free(&ragged);
}

/* Against a channel that is fixed at the same address. The movable is declared where a fixed
 * accumulate also lies. */
static void compare_with_fixed(pcomm_context *context, recorder *record) {
  static char wanted[ALL_BYTES];
  char *declared = alloc(ALL_BYTES);
  pcomm_channel *moving = test_channel_on(context);
  OK(pcomm_send_init(moving, declared + 8, 1, MPI_INT64_T, test_next, 9));
  OK(pcomm_accumulate_init(moving, declared, 1, MPI_INT64_T, MPI_REPLACE, test_previous, 9));
  OK(pcomm_movable_init(moving, declared, ALL_BYTES));
  record(moving, declared);
  OK(pcomm_commit(moving));
  for (int place = 0; place < PLACES; place++) {
    char *field = alloc(ALL_BYTES + 16) + (int[]){0, 8, 3}[place];
    pcomm_channel *fixed = test_channel_on(context);
    record(fixed, field);
    OK(pcomm_commit(fixed));
    test_fill(field, ALL_BYTES, test_seed(test_rank, place, 0));
    test_round(fixed, place);
    test_read(wanted, field, ALL_BYTES);
    test_finish(&fixed);
    test_fill(field, ALL_BYTES, test_seed(test_rank, place, 0));
    test_fill(declared + 8, 8, test_seed(test_rank, place, 1));
    OK(pcomm_rebind(moving, 0, field));
    test_round(moving, place);
    test_expect_bytes(field, wanted, ALL_BYTES);
    test_expect(declared, 8, test_seed(test_previous, place, 1));
  }
  test_expect_blank(declared + 16, ALL_BYTES - 16);
  test_finish(&moving);
}

/* A GPU has other kernels for a start and a wait where the movable was declared. */
static void leave_and_return(pcomm_context *context, recorder *record) {
  static char wanted[ALL_BYTES];
  char *fields[2] = {alloc(ALL_BYTES), alloc(ALL_BYTES)}, *reference = alloc(ALL_BYTES);
  pcomm_channel *moving = test_channel_on(context), *fixed = test_channel_on(context);
  OK(pcomm_movable_init(moving, fields[0], ALL_BYTES));
  record(moving, fields[0]);
  record(fixed, reference);
  OK(pcomm_commit(moving));
  OK(pcomm_commit(fixed));
  for (int round = 0; round < 3; round++) {
    test_fill(reference, ALL_BYTES, test_seed(test_rank, round, 0));
    OK(pcomm_exchange(fixed, test_stream));
    test_read(wanted, reference, ALL_BYTES);
    test_fill(fields[round % 2], ALL_BYTES, test_seed(test_rank, round, 0));
    OK(pcomm_rebind(moving, 0, fields[round % 2]));
    OK(pcomm_start(moving, test_stream));
    OK(pcomm_wait(moving, test_stream));
    test_expect_bytes(fields[round % 2], wanted, ALL_BYTES);
  }
  test_finish(&fixed);
  test_finish(&moving);
}

TEST_PATHS(every_init_call_follows_its_movable) {
  static recorder *const recorders[] = {record_halo, record_halo_sum, record_allreduces,
                                        record_lists};
  MPI_Comm grid;
  MPI_Cart_create(MPI_COMM_WORLD, 3, (int[]){test_size, 1, 1}, (int[]){1, 1, 1}, 0, &grid);
  pcomm_context *context = test_context_with(grid, NULL);
  for (size_t i = 0; i < TEST_COUNT(recorders); i++) {
    compare_with_fixed(context, recorders[i]);
    leave_and_return(context, recorders[i]);
  }
  OK(pcomm_context_free(&context));
  MPI_Comm_free(&grid);
}

TEST(a_buffer_belongs_to_the_last_movable_that_holds_it) {
  char *memory = alloc(256);
  MPI_Datatype around;
  MPI_Type_vector(2, 8, 248, MPI_BYTE, &around);
  pcomm_channel *channel = test_channel();
  OK(pcomm_movable_init(channel, memory + 16, 128));
  OK(pcomm_movable_init(channel, memory + 32, 32));
  OK(pcomm_movable_init(channel, NULL, 0));
  FAILS(PCOMM_ERR_ARG, pcomm_send_init(channel, memory + 8, 16, MPI_BYTE, test_next, 0));
  ERROR_SAYS("only partly in movable 0");
  OK(pcomm_send_init(channel, memory + 32, 32, MPI_BYTE, test_next, 0));
  OK(pcomm_send_init(channel, memory + 48, 32, MPI_BYTE, test_next, 0));
  OK(pcomm_send_init(channel, memory, 1, around, test_next, 0));
  OK(pcomm_send_init(channel, memory + 8, 16, MPI_BYTE, MPI_PROC_NULL, 0));
  OK(pcomm_send_init(channel, memory + 32, 0, MPI_BYTE, test_next, 0));
  const char *text = test_printed(channel);
  CONTAINS(text, "in movable 1\n  1:");
  CONTAINS(text, "in movable 0\n  2:");
  ck_assert_int_eq(test_occurrences(text, "movable"), 2);
  MPI_Type_free(&around);
  OK(pcomm_channel_free(&channel));
}

TEST(overlap_is_checked_within_a_movable) {
  char *memory = alloc(64);
  pcomm_channel *channel = test_channel();
  OK(pcomm_movable_init(channel, memory, 64));
  OK(pcomm_send_init(channel, memory, 16, MPI_BYTE, test_next, 0));
  OK(pcomm_recv_init(channel, memory + 8, 16, MPI_BYTE, test_previous, 0));
  FAILS(PCOMM_ERR_ARG, pcomm_commit(channel));
  ERROR_SAYS("overlaps");
  OK(pcomm_channel_free(&channel));
}

TEST(a_bad_declaration_is_refused) {
  char *memory = alloc(64);
  pcomm_channel *channel = test_channel();
  FAILS(PCOMM_ERR_ARG, pcomm_movable_init(NULL, memory, 8));
  FAILS(PCOMM_ERR_ARG, pcomm_movable_init(channel, NULL, 8));
  FAILS(PCOMM_ERR_ARG, pcomm_movable_init(channel, memory, SIZE_MAX));
  for (int i = 0; i < 32; i++)
    OK(pcomm_movable_init(channel, memory, i ? 8 : 0));
  FAILS(PCOMM_ERR_UNSUPPORTED, pcomm_movable_init(channel, memory, 8));
  FAILS(PCOMM_ERR_STATE, pcomm_rebind(channel, 0, memory));
  OK(pcomm_commit(channel));
  FAILS(PCOMM_ERR_STATE, pcomm_movable_init(channel, memory, 8));
  OK(pcomm_rebind(channel, 0, NULL));
  OK(pcomm_rebind(channel, 31, memory + 8));
  test_finish(&channel);
}

TEST_PATHS(a_bad_rebind_changes_nothing) {
  char *out = alloc(64), *in = alloc(64);
  pcomm_channel *channel = moving_ring(out, 64);
  OK(pcomm_rebind(channel, 1, in));
  FAILS(PCOMM_ERR_ARG, pcomm_rebind(channel, 2, in));
  FAILS(PCOMM_ERR_ARG, pcomm_rebind(channel, 1, NULL));
  if (test_on_device()) {
    FAILS(PCOMM_ERR_ARG, pcomm_rebind(channel, 1, test_alloc(MEMORY_MALLOC, 64)));
    ERROR_SAYS("declared in device memory, but the base is in ordinary host memory");
    FAILS(PCOMM_ERR_ARG, pcomm_rebind(channel, 1, test_alloc(MEMORY_PINNED, 64)));
  }
  test_fill(out, 64, test_seed(test_rank, 1, 0));
  OK(pcomm_start(channel, test_stream));
  FAILS(PCOMM_ERR_STATE, pcomm_rebind(channel, 1, out));
  OK(pcomm_wait(channel, test_stream));
  test_expect(in, 64, test_seed(test_previous, 1, 0));
  test_finish(&channel);
}
