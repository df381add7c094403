/* Processes that no mpiexec has started. Each passes a number round a ring, and they sum what came.
 *
 *   no_launcher FILE RANK SIZE        rank 0 writes the id to FILE, and the others wait for it */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pcomm/pcomm.h>

static void fail(const char *text) {
  fprintf(stderr, "%s\n", text);
  exit(EXIT_FAILURE);
}

static void check(pcomm_status status) {
  if (status != PCOMM_OK) fail(pcomm_last_error());
}

/* The id holds a secret, so only its owner may read the file. */
static void write_id(const char *path, const pcomm_id *id) {
  const int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (file < 0 || dprintf(file, "%s\n", id->text) < 0 || close(file))
    fail("no_launcher: cannot write the id; FILE must not exist yet");
}

/* The end of the line shows that the whole id is there. */
static void read_id(const char *path, pcomm_id *id) {
  for (int tries = 0; tries < 6000; tries++, usleep(10000)) {
    FILE *file = fopen(path, "r");
    if (!file) continue;
    const int whole = fgets(id->text, sizeof id->text, file) && strchr(id->text, '\n');
    fclose(file);
    if (whole) return;
  }
  fail("no_launcher: rank 0 has written no id in a minute");
}

int main(int argc, char **argv) {
  int rank, size;
  if (argc != 4 || sscanf(argv[2], "%d", &rank) != 1 || sscanf(argv[3], "%d", &size) != 1)
    fail("usage: no_launcher FILE RANK SIZE");

  MPI_Init(NULL, NULL); /* alone, for the datatypes */
  pcomm_id id;
  if (rank == 0) {
    check(pcomm_id_create(&id));
    write_id(argv[1], &id);
  } else {
    read_id(argv[1], &id);
  }
  pcomm_context *context;
  check(pcomm_context_create_by_id(&id, rank, size, MPI_INFO_NULL, &context));
  if (rank == 0) unlink(argv[1]); /* all have joined, and an id serves once */

  const int left = (rank + size - 1) % size;
  long out, in, sum;
  pcomm_channel *channel;
  check(pcomm_channel_create(context, &channel));
  check(pcomm_send_init(channel, &out, 1, MPI_LONG, (rank + 1) % size, 0));
  check(pcomm_recv_init(channel, &in, 1, MPI_LONG, left, 0));
  check(pcomm_commit(channel));
  for (long round = 1; round <= 100; round++) {
    out = round * (rank + 1);
    check(pcomm_exchange(channel, PCOMM_STREAM_NONE));
    check(pcomm_allreduce(context, &in, &sum, 1, MPI_LONG, MPI_SUM, PCOMM_STREAM_NONE));
    if (in != round * (left + 1) || sum != round * size * (size + 1) / 2)
      fail("no_launcher: a value is wrong");
  }
  check(pcomm_channel_free(&channel));
  check(pcomm_context_free(&context));

  if (rank == 0) printf("no_launcher: 100 rounds on %d ranks, all correct\n", size);
  MPI_Finalize();
  return 0;
}
