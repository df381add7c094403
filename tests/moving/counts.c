/* Counts that change. random.c mixes them with the rest. */
#include <pcomm/detail/flexible.h>

#include "support/harness.h"

#define TAG 5

typedef struct {
  pcomm_channel *channel;
  uint64_t *out, *in;
  size_t *sent, *received, capacity;
} counted_ring;

static void *alloc(size_t bytes) {
  return test_alloc(test_path->memory, bytes);
}

static counted_ring record_ring(size_t capacity) {
  counted_ring ring = {test_channel(), alloc(8 * capacity), alloc(8 * capacity), alloc(8), alloc(8),
                       capacity};
  OK(pcomm_send_init_counted(ring.channel, ring.out, capacity, ring.sent, MPI_UINT64_T, test_next,
                             TAG));
  OK(pcomm_recv_init_counted(ring.channel, ring.in, capacity, ring.received, MPI_UINT64_T,
                             test_previous, TAG));
  return ring;
}

static void load(const counted_ring *ring, size_t count, int round) {
  test_write(ring->sent, &count, sizeof count);
  test_fill(ring->out, 8 * ring->capacity, test_seed(test_rank, round, 0));
}

static void expect(const counted_ring *ring, size_t count, int round) {
  test_expect_bytes(ring->received, &count, sizeof count);
  test_expect(ring->in, 8 * count, test_seed(test_previous, round, 0));
}

/* The counts grow, so what lies beyond each has never been sent. They pass from packets to copies,
 * and from one batch of a single copy to several. */
TEST_PATHS(only_the_count_is_written) {
  static const size_t counts[] = {0, 1, 129, 5000, 131072, 131073, 300000, 400000};
  counted_ring ring = record_ring(400000);
  OK(pcomm_commit(ring.channel));
  test_expect_route(ring.channel, 0, test_route_to(test_next));
  CONTAINS(test_printed(ring.channel), "up to 3200000 bytes");
  if (test_copies_once() && test_size > 1) CONTAINS(test_printed(ring.channel), "in one copy");
  for (int round = 0; round < (int)TEST_COUNT(counts); round++) {
    const size_t count = counts[round];
    load(&ring, count, round);
    OK(pcomm_start(ring.channel, test_stream));
    for (int ready = round % 2; !ready; test_sleep(1e-5))
      OK(pcomm_test(ring.channel, &ready));
    OK(pcomm_wait(ring.channel, test_stream));
    expect(&ring, count, round);
    test_expect_blank(ring.in + count, 8 * (ring.capacity - count));
  }
  test_finish(&ring.channel);
}

TEST_PATHS(a_count_above_the_capacity_sends_nothing_and_is_reported) {
  const pcomm_status at_wait = test_on_device() ? PCOMM_OK : PCOMM_ERR_CAPACITY;
  const pcomm_status later = test_on_device() ? PCOMM_ERR_CAPACITY : PCOMM_OK;
  counted_ring ring = record_ring(5000);
  char *out = alloc(64), *in = alloc(64);
  OK(pcomm_send_init(ring.channel, out, 64, MPI_BYTE, test_next, 0));
  OK(pcomm_recv_init(ring.channel, in, 64, MPI_BYTE, test_previous, 0));
  OK(pcomm_commit(ring.channel));
  test_stderr_begin();
  for (int round = 0; round < 2; round++) {
    load(&ring, round ? SIZE_MAX : 5001, round);
    test_fill(out, 64, test_seed(test_rank, round, 1));
    FAILS(at_wait, pcomm_exchange(ring.channel, test_stream));
    FAILS(later, pcomm_fence(ring.channel, test_stream));
    ERROR_SAYS("count of %zu is above its capacity of 5000", round ? SIZE_MAX : 5001);
    OK(pcomm_fence(ring.channel, test_stream));
    expect(&ring, 0, round);
    test_expect_blank(ring.in, 8 * 5000);
    test_expect(in, 64, test_seed(test_previous, round, 1));
  }
  const char *said = test_stderr_end();
  CONTAINS(said, "rank %d sent nothing to rank %d with tag 5: its count of 5001", test_rank,
           test_next);
  ck_assert_int_eq(test_occurrences(said, "sent nothing"), 1);
  load(&ring, 7, 2);
  test_round(ring.channel, 2);
  expect(&ring, 7, 2);
  load(&ring, 5001, 3);
  FAILS(at_wait, pcomm_exchange(ring.channel, test_stream));
  FAILS(later, pcomm_channel_free(&ring.channel));
  ck_assert(!ring.channel);
}

TEST_PATHS(items_of_no_bytes_are_counted) {
  size_t *counts = alloc(16);
  MPI_Datatype nothing;
  MPI_Type_contiguous(0, MPI_INT, &nothing);
  pcomm_channel *channel = test_channel();
  OK(pcomm_send_init_counted(channel, NULL, 9, counts, nothing, test_next, 0));
  OK(pcomm_recv_init_counted(channel, NULL, 9, counts + 1, nothing, test_previous, 0));
  MPI_Type_free(&nothing);
  OK(pcomm_commit(channel));
  for (size_t count = 7; count <= 9; count++) {
    test_write(counts, &count, sizeof count);
    test_round(channel, (int)count);
    test_expect_bytes(counts + 1, &count, sizeof count);
  }
  test_finish(&channel);
}

TEST_PATHS(a_receive_from_no_one_counts_zero) {
  size_t *count = alloc(8);
  char *in = alloc(64);
  pcomm_channel *channel = test_channel();
  OK(pcomm_recv_init_counted(channel, in, 64, count, MPI_BYTE, MPI_PROC_NULL, 0));
  OK(pcomm_commit(channel));
  test_expect_route(channel, 0, "none");
  for (int round = 0; round < 2; round++) {
    test_fill(count, 8, (uint64_t)round);
    test_round(channel, round);
    test_expect_bytes(count, &(size_t){0}, 8);
  }
  test_expect_blank(in, 64);
  test_finish(&channel);
}

TEST_LOOP(ends_that_do_not_suit_each_other_fail_to_commit, 5) {
  static const char *const says[] = {"the matching receive is not", "receive for 3 of 8",
                                     "receive for 16 of 4", "whole items of 8",
                                     "the count of a receive"};
  char *out = alloc(64), *in = alloc(64);
  size_t *counts = alloc(16);
  MPI_Datatype eight, four;
  MPI_Type_contiguous(8, MPI_BYTE, &eight);
  MPI_Type_contiguous(4, MPI_BYTE, &four);
  pcomm_channel *channel = test_channel();
  OK(_i == 3 ? pcomm_send_init(channel, out, 3, four, test_next, 0)
             : pcomm_send_init_counted(channel, out, 4, counts, eight, test_next, 0));
  OK(_i == 0
         ? pcomm_recv_init(channel, in, 4, eight, test_previous, 0)
         : pcomm_recv_init_counted(channel, in,
                                   _i == 1   ? 3
                                   : _i == 2 ? 16
                                             : 4,
                                   counts + (_i != 4), _i == 2 ? four : eight, test_previous, 0));
  FAILS(_i == 4 ? PCOMM_ERR_ARG : PCOMM_ERR_MATCH, pcomm_commit(channel));
  ERROR_SAYS("%s", says[_i]);
  OK(pcomm_channel_free(&channel));
  MPI_Type_free(&eight);
  MPI_Type_free(&four);
}

/* No test can run 2^32 rounds, after which a packet that is never written would seem to arrive. */
TEST(packets_beyond_the_count_are_renewed_in_turn) {
  enum { PACKETS = 16, USED = 3, FIRST = PCOMM_HEADER_BYTES / 8 + 4 };
  const pcomm_counted counted = {.packet_bytes = 4 * PACKETS, .packets = 32};
  uint64_t slots[2][FIRST + PACKETS] = {{0}};
  for (uint64_t round = 1001; round <= 1000 + 2 * PACKETS; round++)
    pcomm_renew_packet(slots[round % 2], &counted, 4 * USED - 1, round);
  for (int i = 0; i < FIRST + PACKETS; i++)
    for (int half = 0; half < 2; half++)
      ck_assert((slots[half][i] >> 32 > 1000) == (i >= FIRST + USED));
}

/* Nothing orders a hint with its flag, so a GPU may see the hint of the slot's last round. */
TEST(a_hint_counts_only_in_its_own_round) {
  const uint64_t round = (UINT64_C(1) << 31) + 2, header = 77;
  const uint64_t hints[] = {pcomm_count_hint(5, round), pcomm_count_hint(5, round - 2), 0,
                            pcomm_count_hint(UINT64_C(1) << 32, round)};
  for (size_t i = 0; i < TEST_COUNT(hints); i++) {
    _Alignas(16) uint64_t slot[4] = {round, hints[i], header};
    pcomm_flag_cache cache = {round, hints[i], 0};
    for (int cached = 0; cached < 2; cached++) {
      pcomm_tile tile = {
          .slot = {.data = (char *)(slot + 4), .flag = slot, .cache = cached ? &cache : NULL}};
      pcomm_waiter waiter = pcomm_waiter_for(NULL, PCOMM_AWAIT_MESSAGE, 0, round);
      uint64_t items = 0;
      ck_assert(pcomm_await_header(&tile, &(pcomm_counted){.proxied = true}, &waiter,
                                   (pcomm_team){0, 1}, &items));
      ck_assert_uint_eq(items, i ? header : 5);
    }
  }
}

TEST(a_bad_count_records_nothing) {
  char *data = alloc(64), *host = test_alloc(MEMORY_MALLOC, 64);
  size_t messages;
  pcomm_channel *channel = test_channel();
  FAILS(PCOMM_ERR_ARG, pcomm_send_init_counted(channel, data, 8, NULL, MPI_BYTE, test_next, 0));
  ERROR_SAYS("the count is NULL");
  FAILS(PCOMM_ERR_ARG,
        pcomm_recv_init_counted(channel, data, 8, (void *)(data + 33), MPI_BYTE, test_next, 0));
  if (test_on_device()) {
    FAILS(PCOMM_ERR_ARG,
          pcomm_send_init_counted(channel, host, 8, (void *)data, MPI_BYTE, test_next, 0));
    ERROR_SAYS("the data is on the host, which cannot reach the count");
  }
  OK(pcomm_channel_messages(channel, &messages));
  ck_assert_uint_eq(messages, 0);
  OK(pcomm_commit(channel));
  test_finish(&channel);
}
