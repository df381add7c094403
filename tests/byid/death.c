/* Three processes that no mpiexec has started, of which one is killed. The others have no deadline,
 * so only word of the death can end their wait. They then go on in a context of their own.
 *
 *   test_byid_death VICTIM join|round */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <pcomm/pcomm.h>

#define EXPECT(condition) expect(condition, #condition)

static void expect(int holds, const char *text) {
  if (holds) return;
  fprintf(stderr, "FAILED: %s\n  last error: %s\n", text, pcomm_last_error());
  exit(EXIT_FAILURE);
}

static void expect_death(pcomm_status status, int victim) {
  char text[32];
  snprintf(text, sizeof text, "rank %d has died", victim);
  EXPECT(status == PCOMM_ERR_TIMEOUT && strstr(pcomm_last_error(), text));
}

/* Runs rounds of a ring until one fails. This rank is killed after round `last`, if it `dies`. */
static pcomm_status run_ring(const pcomm_id *id, int rank, int size, int last, int dies) {
  pcomm_context *context;
  pcomm_channel *channel;
  int out, in;
  const int left = (rank + size - 1) % size;
  EXPECT(!pcomm_context_create_by_id(id, rank, size, MPI_INFO_NULL, &context));
  EXPECT(!pcomm_channel_create(context, &channel));
  EXPECT(!pcomm_send_init(channel, &out, 1, MPI_INT, (rank + 1) % size, 0));
  EXPECT(!pcomm_recv_init(channel, &in, 1, MPI_INT, left, 0));
  pcomm_status status = pcomm_commit(channel);
  for (int round = 1; round <= last && status == PCOMM_OK; round++) {
    out = 10 * round + rank;
    status = pcomm_exchange(channel, PCOMM_STREAM_NONE);
    EXPECT(status != PCOMM_OK || in == 10 * round + left);
  }
  if (dies) raise(SIGKILL);
  EXPECT(!pcomm_channel_free(&channel) && !pcomm_context_free(&context));
  return status;
}

/* Rank 3 never comes, so the victim is sure to die while all are joining. */
static pcomm_status join_in_vain(const pcomm_id *id, int rank, int ready) {
  pcomm_context *context;
  EXPECT(write(ready, "", 1) == 1);
  return pcomm_context_create_by_id(id, rank, 4, MPI_INFO_NULL, &context);
}

static int be_rank(const pcomm_id ids[2], int rank, int victim, int ready) {
  alarm(60);
  MPI_Init(NULL, NULL);
  expect_death(ready >= 0 ? join_in_vain(&ids[0], rank, ready)
                          : run_ring(&ids[0], rank, 3, rank == victim ? 10 : 100, rank == victim),
               victim);
  EXPECT(!run_ring(&ids[1], rank - (rank > victim), 2, 10, 0));
  MPI_Finalize();
  return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  pcomm_id ids[2];
  pid_t ranks[3];
  int ready[2], status;
  EXPECT(argc == 3 && !pipe(ready));
  const int victim = (int)strtol(argv[1], NULL, 10), in_join = !strcmp(argv[2], "join");
  EXPECT(!setenv("PCOMM_INTERFACE", "lo", 1) && !setenv("PCOMM_TIMEOUT", "0", 1));
  EXPECT(!pcomm_id_create(&ids[0]) && !pcomm_id_create(&ids[1]));
  for (int rank = 0; rank < 3; rank++) {
    EXPECT((ranks[rank] = fork()) >= 0);
    if (!ranks[rank]) return be_rank(ids, rank, victim, in_join ? ready[1] : -1);
  }
  for (int rank = 0; in_join && rank < 3; rank++)
    EXPECT(read(ready[0], &status, 1) == 1);
  if (in_join) EXPECT(!sleep(1) && !kill(ranks[victim], SIGKILL));
  for (int rank = 0; rank < 3; rank++) {
    EXPECT(waitpid(ranks[rank], &status, 0) == ranks[rank]);
    EXPECT(rank == victim ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0);
  }
  return EXIT_SUCCESS;
}
