/* Creating and freeing a context. */
#include <stdlib.h>

#include "base/trace.h"
#include "bootstrap/carrier.h"
#include "bootstrap/leftovers.h"
#include "bootstrap/nodes.h"
#include "bootstrap/tags.h"
#include "context/trace.h"
#include "cuda/watchdog.h"
#include "gpu/trace.h"
#include "net/endpoint.h"

typedef struct whole {
  pcomm_context context; /* first, so that it leads to the rest */
  pcomm_bootstrap bootstrap;
  struct whole *next; /* that has been freed, but still holds something */
} whole;

/* ---- Tearing down. Both stages accept a half-built context. ---- */

/* Stops its threads, and lets go of the peers' memory. */
static void stop(pcomm_context *context) {
  pcomm_endpoint_close(context);
  pcomm_watchdog_stop(context);
  for (pcomm_gpu *gpu = context->gpus; gpu; gpu = gpu->next)
    pcomm_gpu_trace_close(gpu);
  pcomm_pools_unmap(context);
}

/* Releases the rest, but not the context itself. After a failure it keeps what MPI or a peer may
 * still reach, and returns false until it is called at a time when they no longer can. */
static bool release(pcomm_context *context) {
  const bool failed = pcomm_context_failed(context);
  const bool mpi_is_done = !failed || pcomm_leftovers_settle(context);
  const bool peers_are_done =
      !failed || !context->nodes || context->bootstrap->carrier->node_has_departed(context);
  if (!pcomm_pools_free(context, mpi_is_done, peers_are_done) || !pcomm_bootstrap_close(context))
    return false;
  pcomm_gpus_close(context);
  pcomm_leftovers_free(context);
  pcomm_tags_free(context);
  pcomm_nodes_free(context);
  return true;
}

/* Takes over `old`, which may be NULL, and frees it and all earlier ones that can be. */
static void collect(whole *old) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static whole *lingering;
  (void)pthread_mutex_lock(&lock); /* a default mutex fails only when misused */
  whole *list = lingering;
  lingering = NULL;
  (void)pthread_mutex_unlock(&lock);
  if (old) old->next = list;
  for (whole *one = old ? old : list, *next; one; one = next) {
    next = one->next;
    if (release(&one->context)) {
      free(one);
      continue;
    }
    (void)pthread_mutex_lock(&lock);
    one->next = lingering;
    lingering = one;
    (void)pthread_mutex_unlock(&lock);
  }
}

/* Follows `stop`. */
static void depart(pcomm_context *context) {
  context->bootstrap->carrier->depart(context);
  pcomm_trace_close(context);
}

/* ---- Creating ---- */

/* A communicator may come from a session, with no MPI_Init. */
static pcomm_status check_comm(MPI_Comm comm) {
  int started = 0, inter = 0;
  PCOMM_TRY(PCOMM_MPI(MPI_Initialized, &started));
  PCOMM_TRY(pcomm_mpi_alive());
  if (!started && (MPI_VERSION < 4 || comm == MPI_COMM_WORLD || comm == MPI_COMM_SELF))
    return PCOMM_FAIL(PCOMM_ERR_STATE, "a context needs MPI, which has not been initialised");
  if (comm == MPI_COMM_NULL) return PCOMM_FAIL(PCOMM_ERR_ARG, "the communicator is MPI_COMM_NULL");
  PCOMM_TRY(PCOMM_MPI(MPI_Comm_test_inter, comm, &inter));
  if (inter) return PCOMM_FAIL(PCOMM_ERR_ARG, "the communicator is an intercommunicator");
  return PCOMM_OK;
}

static void set_deadlines(pcomm_context *context) {
  context->monitor.watch.warn_ns = context->settings.warn_after;
  context->monitor.watch.timeout_ns = context->settings.timeout;
}

/* The ranks meet by `rendezvous`, or if that is NULL on `comm`. `local` is this rank's status so
 * far. */
static pcomm_status build(whole *made, MPI_Comm comm, const pcomm_rendezvous *rendezvous,
                          MPI_Info info, pcomm_status local) {
  pcomm_context *context = &made->context;
  pcomm_saved_error allocated, read;
  pcomm_own_settings own = {0};
  context->comm = MPI_COMM_NULL;
  pcomm_monitor_init(&context->monitor, context);
  pcomm_error_save(&allocated, local);
  /* Rank 0's settings count, but each rank needs a deadline until it has heard them. */
  pcomm_error_save(&read, pcomm_settings_read(info, &context->settings));
  set_deadlines(context);
  PCOMM_TRY(rendezvous ? pcomm_bootstrap_open_tcp(context, &made->bootstrap, rendezvous)
                       : pcomm_bootstrap_open_mpi(context, &made->bootstrap, comm));
  local = pcomm_error_restore(&allocated);
  if (context->rank == 0 && local == PCOMM_OK) local = pcomm_error_restore(&read);
  if (context->rank == 0 && local == PCOMM_OK) local = pcomm_settings_check_names(info);
  if (context->rank != 0 && local == PCOMM_OK) local = pcomm_settings_read_own(info, &own);
  PCOMM_TRY(pcomm_agree(context, local));
  PCOMM_TRY(pcomm_bootstrap_broadcast(context, 0, &context->settings, sizeof context->settings));
  pcomm_settings_apply_own(&own, &context->settings);
  if (context->by_id) pcomm_settings_leave_out_mpi(&context->settings);
  set_deadlines(context);
  PCOMM_TRY(pcomm_nodes_find(context));
  if (context->by_id) PCOMM_TRY(pcomm_bootstrap_watch_node(context));
  return pcomm_trace_open(context);
}

/* With no memory a rank still takes part, on its stack, to tell the others. */
__attribute__((noinline)) static pcomm_status refuse(MPI_Comm comm, MPI_Info info) {
  whole spare = {0};
  pcomm_status status = build(&spare, comm, NULL, info, PCOMM_NO_MEMORY());
  (void)release(&spare.context); /* it has no list in which to keep what is left */
  return status;
}

/* Hands over a context that has been built, or tears down one that has not. */
static pcomm_status finish(whole *made, pcomm_status built, pcomm_context **context) {
  if (built == PCOMM_OK) {
    pcomm_mpi_vouch(1);
    *context = &made->context;
    return PCOMM_OK;
  }
  pcomm_saved_error outcome;
  pcomm_error_save(&outcome, built);
  depart(&made->context);
  collect(made);
  return pcomm_error_restore(&outcome);
}

pcomm_status pcomm_context_create(MPI_Comm comm, MPI_Info info, pcomm_context **context) {
  PCOMM_NEED(context);
  *context = NULL;
  PCOMM_TRY(check_comm(comm));
  collect(NULL);
  whole *made = calloc(1, sizeof *made);
  if (!made) return refuse(comm, info);
  return finish(made, build(made, comm, NULL, info, PCOMM_OK), context);
}

pcomm_status pcomm_context_create_by_id(const pcomm_id *id, int rank, int size, MPI_Info info,
                                        pcomm_context **context) {
  PCOMM_NEED(context);
  *context = NULL;
  PCOMM_NEED(id);
  PCOMM_TRY(check_comm(MPI_COMM_SELF));
  if (rank < 0 || rank >= size)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "a context of size %d has no rank %d", size, rank);
  pcomm_rendezvous rendezvous;
  PCOMM_TRY(pcomm_id_parse(id, &rendezvous));
  collect(NULL);
  whole *made;
  PCOMM_TRY(PCOMM_ALLOC(made, 1));
  made->context.by_id = true;
  made->context.rank = rank;
  made->context.size = size;
  return finish(made, build(made, MPI_COMM_NULL, &rendezvous, info, PCOMM_OK), context);
}

/* ---- Queries ---- */

pcomm_status pcomm_context_rank(const pcomm_context *context, int *rank) {
  PCOMM_NEED(context);
  PCOMM_NEED(rank);
  *rank = context->rank;
  return PCOMM_OK;
}

pcomm_status pcomm_context_size(const pcomm_context *context, int *size) {
  PCOMM_NEED(context);
  PCOMM_NEED(size);
  *size = context->size;
  return PCOMM_OK;
}

/* ---- Freeing ---- */

pcomm_status pcomm_context_free(pcomm_context **context) {
  PCOMM_NEED(context);
  pcomm_context *old = *context;
  if (!old) return PCOMM_OK;
  if (old->objects)
    return PCOMM_FAIL(PCOMM_ERR_STATE,
                      "the context still has %zu channels or other objects; free them first",
                      (size_t)old->objects);
  PCOMM_TRY(pcomm_mpi_alive());
  const bool had_failed = pcomm_context_status(old) != PCOMM_OK;
  if (old->reducer) PCOMM_TRY(old->reducer->detach(old->reducer));
  stop(old);
  pcomm_bootstrap_begin(old, PCOMM_AWAIT_FREE, 0);
  pcomm_status status = had_failed ? PCOMM_OK : pcomm_agree(old, PCOMM_OK);
  if (!had_failed && status == PCOMM_OK) status = pcomm_trace_align(old);
  pcomm_saved_error outcome;
  pcomm_error_save(&outcome, had_failed ? pcomm_context_status(old) : status);
  depart(old);
  collect((whole *)old);
  pcomm_mpi_vouch(-1);
  *context = NULL;
  (void)pcomm_error_restore(&outcome); /* the last error stays that of the failure */
  return status;
}
