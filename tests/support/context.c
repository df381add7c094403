/* Contexts for tests. */
#include <stdlib.h>

#include "support/internal.h"

static pcomm_context *shared;

static void add_settings(MPI_Info info, const char *settings) {
  char name[64], key[80], value[256];
  for (int used; settings && *settings; settings += used) {
    ck_assert_msg(sscanf(settings, " %63[^=]=%255s %n", name, value, &used) == 2,
                  "bad settings: %s", settings);
    snprintf(key, sizeof key, "pcomm_%s", name);
    MPI_Info_set(info, key, value);
  }
}

MPI_Info test_info(const char *settings) {
  MPI_Info info;
  MPI_Info_create(&info);
  /* A fault should not hold a GPU for long; the rest may share few cores with a compiler. */
  add_settings(info, test_stream && !device_is_simulated() ? "timeout=10" : "timeout=60");
  add_settings(info, test_path->settings);
  add_settings(info, settings);
  return info;
}

bool test_by_id(void) {
  return getenv("TEST_BY_ID") != NULL;
}

pcomm_id test_id(MPI_Comm comm) {
  pcomm_id id;
  MPI_Request request;
  int rank;
  MPI_Comm_rank(comm, &rank);
  ck_assert(!setenv("PCOMM_INTERFACE", "lo", 0));
  if (rank == 0) OK(pcomm_id_create(&id));
  MPI_Ibcast(id.text, sizeof id.text, MPI_CHAR, 0, comm, &request);
  test_await(&request);
  return id;
}

static pcomm_status create_by_id(MPI_Comm comm, MPI_Info info, pcomm_context **context) {
  int rank, size;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  const pcomm_id id = test_id(comm);
  return pcomm_context_create_by_id(&id, rank, size, info, context);
}

pcomm_context *test_context_with(MPI_Comm comm, const char *settings) {
  MPI_Info info = test_info(settings);
  pcomm_context *context;
  OK((test_by_id() ? create_by_id : pcomm_context_create)(comm, info, &context));
  MPI_Info_free(&info);
  return context;
}

pcomm_context *test_context(void) {
  if (!shared) shared = test_context_with(MPI_COMM_WORLD, NULL);
  return shared;
}

void test_context_close(void) {
  if (shared) OK(pcomm_context_free(&shared));
}

static bool shares_node(int peer) {
  const char *setting = getenv("PCOMM_RANKS_PER_NODE");
  if (!setting) return !test_on_route("port");
  int per_node = (int)strtol(setting, NULL, 10);
  return !per_node || peer / per_node == test_rank / per_node;
}

const char *test_route_to(int peer) {
  if (peer == MPI_PROC_NULL) return "none";
  if (peer == test_rank) return "self";
  if (test_on_route("port") && shares_node(peer)) return test_on_device() ? "memory" : "shm";
  return test_path->route;
}

const char *test_route_between(int peer, memory_kind one, memory_kind other) {
  int on_device = memory_follows_stream(one) + memory_follows_stream(other);
  if (on_device == 2 || peer == MPI_PROC_NULL || peer == test_rank) return test_route_to(peer);
  if (!on_device) return shares_node(peer) ? "shm" : test_by_id() ? "port" : "mpi";
  if (test_by_id()) return "port";
  return test_threads == MPI_THREAD_MULTIPLE && !test_on_route("staged") ? "port" : "staged";
}
