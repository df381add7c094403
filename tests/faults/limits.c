/* Large round numbers, a small /dev/shm, mixed versions and a finalised MPI. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/context.h"
#include "faults/sample.h"

TEST_CASE(rounds_pass_a_power_of_two, true, 2, true) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  context->last_round = (UINT64_C(1) << (31 + _i)) - 5;
  sample ring = sample_alloc();
  sample_record(&ring, context, NULL);
  OK(pcomm_commit(ring.channel));
  /* A chain runs on credits, and its head runs ahead. */
  pcomm_channel *chain = test_channel_on(context);
  char *out = test_alloc(test_path->memory, 64), *in = test_alloc(test_path->memory, 64);
  OK(pcomm_send_init(chain, out, 64, MPI_BYTE, test_next ? test_next : MPI_PROC_NULL, 0));
  OK(pcomm_recv_init(chain, in, 64, MPI_BYTE, test_rank ? test_previous : MPI_PROC_NULL, 0));
  OK(pcomm_commit(chain));
  for (int round = 1; round <= 10; round++)
    sample_round(&ring, round);
  for (int round = 1; round <= 10; round++) {
    if (test_rank) test_sleep(1e-3);
    test_fill(out, 64, test_seed(test_rank, round, 0));
    OK(pcomm_exchange(chain, test_stream));
    if (test_rank) test_expect(in, 64, test_seed(test_previous, round, 0));
  }
  test_finish(&chain);
  test_finish(&ring.channel);
  OK(pcomm_context_free(&context));
}

/* Tiles that a count does not reach keep the flags of earlier rounds. */
TEST_CASE(counts_that_rise_and_fall_pass_a_power_of_two, true, 2, true) {
  static const size_t counts[] = {200000, 150000, 0, 1, 200000, 9000, 5, 200000, 0, 70000};
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  context->last_round = (UINT64_C(1) << (31 + _i)) - 5;
  char *out = test_alloc(test_path->memory, counts[0]),
       *in = test_alloc(test_path->memory, counts[0]);
  size_t *count = test_alloc(test_path->memory, 2 * sizeof *count);
  pcomm_channel *channel = test_channel_on(context);
  OK(pcomm_send_init_counted(channel, out, counts[0], count, MPI_BYTE, test_next, 0));
  OK(pcomm_recv_init_counted(channel, in, counts[0], count + 1, MPI_BYTE, test_previous, 0));
  OK(pcomm_commit(channel));
  for (int round = 0; round < (int)TEST_COUNT(counts); round++) {
    test_write(count, &counts[round], sizeof *count);
    test_fill(out, counts[0], test_seed(test_rank, round, 0));
    test_round(channel, round);
    test_expect_bytes(count + 1, &counts[round], sizeof *count);
    test_expect(in, counts[round], test_seed(test_previous, round, 0));
  }
  test_finish(&channel);
  OK(pcomm_context_free(&context));
}

TEST_CASE(allreduces_pass_a_power_of_two, false, 2, true) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL);
  context->last_round = (UINT64_C(1) << (31 + _i)) - 5;
  uint64_t *out = test_alloc(test_path->memory, 8);
  for (int round = 1; round <= 10; round++) {
    uint64_t sum, wanted = 0;
    test_fill(out, 8, test_seed(test_rank, round, 0));
    OK(pcomm_allreduce(context, out, &sum, 1, MPI_UINT64_T, MPI_SUM, test_stream));
    for (int rank = 0; rank < test_size; rank++)
      wanted += pattern_word(test_seed(rank, round, 0), 0);
    ck_assert_uint_eq(sum, wanted);
  }
  OK(pcomm_context_free(&context));
}

/* Whether every rank now has mounts of its own, which no other process sees. */
static bool may_mount(void) {
  static int all = -1;
  if (all >= 0) return all;
  all = !unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
        !mount("pcomm-test", "/dev/shm", "tmpfs", 0, "size=4k") && !umount("/dev/shm");
  MPI_Allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  return all;
}

/* Too small, full and read-only. MPI has made its own files by now, and keeps them. */
TEST_CASE(without_room_in_dev_shm_mpi_takes_over, false, 3, !test_on_device() && may_mount()) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, "routes=shm,mpi");
  sample it = sample_alloc();
  sample_record(&it, context, NULL);
  ck_assert(!mount("pcomm-test", "/dev/shm", "tmpfs", _i == 2 ? MS_RDONLY : 0,
                   _i ? "size=1m" : "size=8k"));
  if (_i == 1) {
    int file = open("/dev/shm/filler", O_CREAT | O_WRONLY, 0600);
    ck_assert(file >= 0 && !posix_fallocate(file, 0, 1 << 20) && !close(file));
  }
  OK(pcomm_commit(it.channel));
  /* It fails while anything there is open or mapped. */
  ck_assert(!umount("/dev/shm"));
  test_expect_route(it.channel, 0, "mpi");
  CONTAINS(test_printed(it.channel), "/dev/shm");
  for (int round = 1; round <= 3; round++)
    sample_round(&it, round);
  test_finish(&it.channel);
  sample_ring(&it, context);
  test_expect_route(it.channel, 0, "shm");
  test_finish(&it.channel);
  OK(pcomm_context_free(&context));
}

static bool pretend_newer;

/* All versions open a context with the same reduction. This changes what one rank puts in. */
int MPI_Iallreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm, MPI_Request *request) {
  uint64_t *words = recv;
  if (pretend_newer && count == 4 && words[1] == INT32_MAX - PCOMM_VERSION) {
    words[0]++;
    words[1]--;
  }
  return PMPI_Iallreduce(send, recv, count, type, op, comm, request);
}

TEST(ranks_of_different_versions_are_refused) {
  pcomm_context *context;
  pretend_newer = test_rank == 1;
  FAILS(PCOMM_ERR_UNSUPPORTED, pcomm_context_create(MPI_COMM_WORLD, MPI_INFO_NULL, &context));
  pretend_newer = false;
  ERROR_SAYS("versions of pcomm, %d and %d", PCOMM_VERSION, PCOMM_VERSION + 1);
  ck_assert(!context);
}

/* It ends the program, so it comes last. Destructors of static objects make these calls. */
TEST_IF(calls_after_mpi_finalize_are_errors, getenv("TEST_FINALIZE")) {
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, NULL), *another;
  sample it = sample_alloc();
  sample_ring(&it, context);
  pcomm_channel *recording = test_channel_on(context);
  MPI_Finalize();
  FAILS(PCOMM_ERR_STATE, pcomm_send_init(recording, it.out, 1, MPI_INT, 0, 0));
  FAILS(PCOMM_ERR_STATE, pcomm_allreduce_init(recording, it.out, it.sum, 1, MPI_INT, MPI_SUM));
  pcomm_view cut = pcomm_subview(pcomm_view_right(it.out, MPI_INT, 1, (size_t[]){4}), 0, 1, 2);
  FAILS(PCOMM_ERR_STATE, pcomm_send_init_view(recording, &cut, 0, 0));
  FAILS(PCOMM_ERR_STATE, pcomm_commit(recording));
  OK(pcomm_channel_free(&recording));
  FAILS(PCOMM_ERR_STATE, pcomm_context_create(MPI_COMM_WORLD, MPI_INFO_NULL, &another));
  /* A route that needs no MPI still works, even when it has to wait. */
  if (test_rank) test_sleep(0.01);
  FAILS(test_on_route("shm") ? PCOMM_OK : PCOMM_ERR_STATE, sample_ring_round(&it, 1));
  FAILS(PCOMM_ERR_STATE, pcomm_channel_free(&it.channel));
  ERROR_SAYS("before MPI_Finalize");
  FAILS(PCOMM_ERR_STATE, pcomm_context_free(&context));
  _exit(EXIT_SUCCESS);
}
