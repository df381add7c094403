/* Single copies, from one rank's buffer into another's. */
#include <limits.h>
#include <string.h>
#include <sys/mman.h>

#include "faults/intercept.h"
#include "faults/sample.h"
#include "support/ring.h"

#define ONCE "route shm in one copy"
#define MIB ((size_t)1 << 20)

static pcomm_channel *one_way(pcomm_context *context, void *memory, size_t bytes) {
  pcomm_channel *channel = test_channel_on(context);
  OK(test_rank ? pcomm_recv_init(channel, memory, bytes, MPI_BYTE, 0, 5)
               : pcomm_send_init(channel, memory, bytes, MPI_BYTE, 1, 5));
  OK(pcomm_commit(channel));
  return channel;
}

/* `denied` makes rank 1 find that it may not read other processes, as under Yama. */
static void expect_way(const char *settings, size_t bytes, bool denied, const char *way) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, settings);
  ring ring = ring_record(context, bytes, 0);
  fault_arm((fault){denied && test_rank ? CALL_SYSTEM : 0, "process_vm_readv", 1, true, NULL});
  OK(pcomm_commit(ring.channel));
  fault_disarm();
  const char *printed = test_printed(ring.channel);
  ck_assert_msg(test_occurrences(printed, way) == 2, "no \"%s\" in %s", way, printed);
  if (denied) CONTAINS(printed, "reading the peer's memory failed: Operation not permitted");
  ring_run(&ring, 1, 3);
  test_finish(&ring.channel);
  OK(pcomm_context_free(&context));
}

TEST_IF(the_limits_choose_the_way, test_copies_once()) {
  expect_way("routes=shm,mpi slot_limit=1K", 1024, false, "route shm\n");
  expect_way("routes=shm,mpi slot_limit=1K", 1025, false, ONCE);
  expect_way("routes=shm,mpi slot_limit=1K shm_limit=2K", 2048, false, ONCE);
  expect_way("routes=shm,mpi slot_limit=1K shm_limit=2K", 2049, false, "route mpi");
  expect_way("routes=mpi slot_limit=1K", 2049, false, "route mpi");
}

TEST_IF(without_permission_both_ends_take_another_way, test_copies_once()) {
  expect_way("routes=shm,mpi slot_limit=1K", 1025, true, "route mpi");
  expect_way("routes=shm,mpi slot_limit=1K shm_limit=2K", 1025, true, "route mpi");
  expect_way("routes=shm slot_limit=1K", 1025, true, "route shm (");
}

TEST_IF(memory_that_cannot_be_reached_at_commit_takes_slots, test_copies_once()) {
  char *memory = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ck_assert(memory != MAP_FAILED);
  pcomm_channel *channel = one_way(test_context(), memory, MIB);
  CONTAINS(test_printed(channel), "cannot reach this kind of memory");
  ck_assert(!mprotect(memory, MIB, PROT_READ | PROT_WRITE));
  for (int round = 1; round <= 2; round++) {
    memset(memory, test_rank ? 0 : round, MIB);
    test_round(channel, round);
    ck_assert(memory[0] == round && !memcmp(memory, memory + 1, MIB - 1));
  }
  test_finish(&channel);
  ck_assert(!munmap(memory, MIB));
}

/* Batches end in the middle of messages, and where the count of pieces runs out. In two rounds of
 * three one rank stays out of pcomm from its start until the other has finished. */
TEST_IF(either_end_copies_all_of_many_batches, test_copies_once()) {
  enum { MESSAGES = 700 };
  size_t at[MESSAGES + 1] = {0};
  for (size_t m = 0; m < MESSAGES; m++)
    at[m + 1] = at[m] + (m % 300 == 2 ? 2 * MIB + m : 1 + m % 97);
  char *out = test_alloc(MEMORY_MALLOC, at[MESSAGES]),
       *in = test_alloc(MEMORY_MALLOC, at[MESSAGES]);
  pcomm_channel *channel = test_channel();
  for (size_t m = 0; m < MESSAGES; m++) {
    OK(pcomm_send_init(channel, out + at[m], at[m + 1] - at[m], MPI_BYTE, test_next, 0));
    OK(pcomm_recv_init(channel, in + at[m], at[m + 1] - at[m], MPI_BYTE, test_next, 0));
  }
  OK(pcomm_commit(channel));
  for (int round = 1; round <= 9; round++) {
    test_fill(out, at[MESSAGES], test_seed(test_rank, round, 0));
    OK(pcomm_start(channel, NULL));
    if (round % 3 == test_rank) test_await_signal(test_next);
    OK(pcomm_wait(channel, NULL));
    if (round % 3 == test_next) test_signal(test_next);
    test_expect(in, at[MESSAGES], test_seed(test_next, round, 0));
  }
  test_finish(&channel);
}

/* Two messages of `bytes[rank]` from each rank that has any. The data changes in some rounds, which
 * differ between the ranks, and in two rounds of three one rank stays out of pcomm from its start
 * until the other has finished. Unchanged rounds are never in a slot, and changed ones always are
 * if `slotted`. */
static void mix_changed_and_unchanged(const size_t bytes[2], bool slotted) {
  static const char *const changes[] = {"x..xx.x.x..xxx..", "xx..x..xxx.x...x"};
  const size_t sent = bytes[test_rank], received = bytes[test_next];
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, "slot_limit=64");
  pcomm_channel *channel = test_channel_on(context);
  char *out = test_alloc(MEMORY_MALLOC, 2 * sent), *in = test_alloc(MEMORY_MALLOC, 2 * received);
  for (size_t m = 0; m < 2; m++) {
    if (sent) OK(pcomm_send_init(channel, out + m * sent, sent, MPI_BYTE, test_next, 0));
    if (received) OK(pcomm_recv_init(channel, in + m * received, received, MPI_BYTE, test_next, 0));
  }
  OK(pcomm_commit(channel));
  int version[2] = {0, 0};
  for (int round = 0; changes[0][round]; round++) {
    bool copies = false;
    for (int rank = 0; rank < 2; rank++) {
      version[rank] += changes[rank][round] == 'x';
      copies |= bytes[rank] && !(slotted && changes[rank][round] == 'x');
    }
    test_fill(out, 2 * sent, test_seed(test_rank, version[test_rank], 0));
    memset(in, 0, 2 * received);
    OK(pcomm_start(channel, NULL));
    if (round % 3 == test_rank) test_await_signal(test_next);
    fault_arm((fault){CALL_SYSTEM, "process_vm_readv", LONG_MAX, false, NULL});
    OK(pcomm_wait(channel, NULL));
    if (round % 3 == test_next) ck_assert_int_eq(fault_calls_seen() > 0, copies);
    fault_disarm();
    if (round % 3 == test_next) test_signal(test_next);
    test_expect(in, 2 * received, test_seed(test_next, version[test_next], 0));
  }
  test_finish(&channel);
  OK(pcomm_context_free(&context));
}

TEST_IF(changed_data_takes_a_slot_in_a_small_channel, test_copies_once()) {
  mix_changed_and_unchanged((size_t[]){1024, 1024}, true);
  mix_changed_and_unchanged((size_t[]){65, 1001}, true);
  mix_changed_and_unchanged((size_t[]){1001, 0}, true);
  mix_changed_and_unchanged((size_t[]){0, 1001}, true);
  mix_changed_and_unchanged((size_t[]){1024, 1025}, false);
}

static void let_the_peer_give_up(void) {
  test_signal(test_next);
  test_await_signal(test_next);
}

/* Rank `_i` has claimed the batch, and is held up in its copy until the other has timed out. The
 * other's free succeeds only once that copy has ended. */
TEST_CASE(a_claimed_batch_holds_up_the_peers_free, false, 2, test_copies_once()) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  void *memory = test_alloc(MEMORY_MALLOC, 64);
  pcomm_channel *channel = one_way(context, memory, 64);
  test_fill(memory, 64, test_seed(test_rank, 1, 0));
  OK(pcomm_start(channel, NULL));
  test_barrier();
  sample_hurry(context, 0.1);
  if (test_rank != _i) test_await_signal(_i);
  fault_arm((fault){test_rank == _i ? CALL_SYSTEM : 0, NULL, 1, false, let_the_peer_give_up});
  test_stderr_begin();
  FAILS(PCOMM_ERR_TIMEOUT, pcomm_wait(channel, NULL));
  test_stderr_end();
  ERROR_SAYS("tag 5, round 1");
  fault_disarm();
  if (test_rank != _i) {
    FAILS(PCOMM_ERR_TIMEOUT, pcomm_channel_free(&channel));
    ERROR_SAYS("still holds its buffers");
    test_signal(_i);
  }
  test_barrier();
  OK(pcomm_channel_free(&channel));
  OK(pcomm_context_free(&context));
  test_fill(memory, 64, test_seed(test_rank, 2, 0));
  test_barrier();
  test_expect(memory, 64, test_seed(test_rank, 2, 0));
}

/* Rank `_i` fails in another channel, so its wait for this one returns at once. */
TEST_CASE(a_wait_that_finds_the_context_failed_shuts_the_peer_out, false, 2, test_copies_once()) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  void *memory = test_alloc(MEMORY_MALLOC, 64);
  pcomm_channel *channel = one_way(context, memory, 64);
  ring other = ring_open(context, 8, 0);
  sample_hurry(context, 0.1);
  OK(pcomm_start(channel, NULL));
  test_stderr_begin();
  if (test_rank == _i) FAILS(PCOMM_ERR_TIMEOUT, pcomm_exchange(other.channel, NULL));
  if (test_rank != _i) test_await_signal(_i);
  test_fill(memory, 64, test_seed(test_rank, 1, 0));
  FAILS(PCOMM_ERR_TIMEOUT, pcomm_wait(channel, NULL));
  test_stderr_end();
  if (test_rank == _i) test_signal(1 - _i);
  test_barrier();
  test_expect(memory, 64, test_seed(test_rank, 1, 0));
  OK(pcomm_channel_free(&other.channel));
  OK(pcomm_channel_free(&channel));
  OK(pcomm_context_free(&context));
}

/* Either rank copies, in a wait or in a test, and half of the sender's buffer has gone. */
TEST_CASE(a_copy_that_stops_short_is_an_error, false, 4, test_copies_once()) {
  const int copier = _i % 2, tests = _i / 2;
  int ready;
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  char *memory = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ck_assert(memory != MAP_FAILED);
  pcomm_channel *channel = one_way(context, memory, MIB);
  if (test_rank == 0) ck_assert(!mprotect(memory + MIB / 2, MIB / 2, PROT_NONE));
  OK(pcomm_start(channel, NULL));
  test_barrier();
  if (test_rank != copier) {
    test_await_signal(copier);
    sample_hurry(context, 0.1);
  }
  test_stderr_begin();
  if (tests && test_rank == copier) FAILS(PCOMM_ERR_SYSTEM, pcomm_test(channel, &ready));
  FAILS(test_rank == copier ? PCOMM_ERR_SYSTEM : PCOMM_ERR_TIMEOUT, pcomm_wait(channel, NULL));
  test_stderr_end();
  if (test_rank == copier) {
    ERROR_SAYS("of rank %d failed: Bad address", 1 - copier);
    test_signal(1 - copier);
  }
  OK(pcomm_channel_free(&channel));
  OK(pcomm_context_free(&context));
  ck_assert(!munmap(memory, MIB));
}
