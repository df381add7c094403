/* MPI as the bootstrap's carrier. */
#include "bootstrap/carrier.h"
#include "bootstrap/leftovers.h"
#include "bootstrap/nodes.h"

static pcomm_status send_message(pcomm_context *context, int transfer, int peer, int tag,
                                 size_t bytes, bool synchronous) {
  const void *data = context->bootstrap->buffers[transfer];
  MPI_Request *request = &context->bootstrap->requests[transfer];
  if (synchronous)
    return PCOMM_MPI(MPI_Issend, data, (int)bytes, MPI_BYTE, peer, tag, context->comm, request);
  return PCOMM_MPI(MPI_Isend, data, (int)bytes, MPI_BYTE, peer, tag, context->comm, request);
}

static pcomm_status receive(pcomm_context *context, int transfer, int peer, int tag) {
  return PCOMM_MPI(MPI_Irecv, context->bootstrap->buffers[transfer], PCOMM_BOOTSTRAP_CHUNK,
                   MPI_BYTE, peer, tag, context->comm, &context->bootstrap->requests[transfer]);
}

static pcomm_status probe(pcomm_context *context, int tag, int *peer, size_t *bytes) {
  int found = 0, count = 0;
  MPI_Status status;
  *peer = -1;
  PCOMM_TRY(PCOMM_MPI(MPI_Iprobe, MPI_ANY_SOURCE, tag, context->comm, &found, &status));
  if (!found) return PCOMM_OK;
  PCOMM_TRY(PCOMM_MPI(MPI_Get_count, &status, MPI_BYTE, &count));
  *peer = status.MPI_SOURCE;
  *bytes = (size_t)count;
  return PCOMM_OK;
}

static pcomm_status test(pcomm_context *context, int transfer, bool *done) {
  int flag = 0;
  PCOMM_TRY(PCOMM_MPI(MPI_Test, &context->bootstrap->requests[transfer], &flag, MPI_STATUS_IGNORE));
  *done = flag;
  return PCOMM_OK;
}

/* While all is well, an agreement has said it. */
static void depart(pcomm_context *context) {
  const pcomm_nodes *nodes = context->nodes;
  if (!pcomm_context_failed(context) || !nodes) return;
  for (size_t i = 0; i < nodes->node.count; i++)
    if (nodes->node.at[i] != context->rank)
      pcomm_leftovers_notify(context, nodes->node.at[i], PCOMM_MPI_TAG_DEPARTED);
}

static bool node_has_departed(pcomm_context *context) {
  return (size_t)pcomm_leftovers_departures(context) + 1 >= context->nodes->node.count;
}

/* After a failure the communicator stays: peers may still send on it, and MPI would hand what they
 * send to the next one that it makes. */
static bool close_carrier(pcomm_context *context) {
  if (!pcomm_context_failed(context)) {
    if (context->comm != MPI_COMM_NULL) (void)MPI_Comm_free(&context->comm); /* at worst it leaks */
    return true;
  }
  for (int transfer = 0; transfer < PCOMM_TRANSFERS; transfer++)
    pcomm_leftovers_adopt(context, &context->bootstrap->requests[transfer],
                          transfer == PCOMM_TRANSFER_CHUNK || transfer == PCOMM_TRANSFER_RECEIVE,
                          NULL);
  return pcomm_leftovers_settle(context);
}

static const pcomm_carrier carrier = {send_message, receive,           probe,        test,
                                      depart,       node_has_departed, close_carrier};

/* Makes MPI return a communicator's errors, where the program's handler would end the job. */
static pcomm_status catch_errors(MPI_Comm comm, MPI_Errhandler *before) {
  PCOMM_TRY(PCOMM_MPI(MPI_Comm_get_errhandler, comm, before));
  pcomm_status status = PCOMM_MPI(MPI_Comm_set_errhandler, comm, MPI_ERRORS_RETURN);
  if (status != PCOMM_OK) (void)MPI_Errhandler_free(before); /* at worst it leaks */
  return status;
}

/* Returns `status`, if that is a failure. */
static pcomm_status restore_errors(MPI_Comm comm, MPI_Errhandler before, pcomm_status status) {
  int code = MPI_Comm_set_errhandler(comm, before);
  (void)MPI_Errhandler_free(&before); /* at worst it leaks */
  return status != PCOMM_OK ? status : pcomm_mpi_status(code, "MPI_Comm_set_errhandler");
}

/* Open MPI does not survive an MPI_Comm_idup that finds no communicator left, so each rank first
 * tries one by itself. A program that uses only sessions has no MPI_COMM_SELF to try with. */
static pcomm_status try_communicator(bool *left) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  MPI_Errhandler before;
  MPI_Comm trial;
  int has_world = 0;
  *left = true;
  PCOMM_TRY(PCOMM_MPI(MPI_Initialized, &has_world));
  if (!has_world) return PCOMM_OK;
  (void)pthread_mutex_lock(&lock); /* a default mutex fails only when misused */
  pcomm_status status = catch_errors(MPI_COMM_SELF, &before);
  if (status == PCOMM_OK) {
    *left = MPI_Comm_dup(MPI_COMM_SELF, &trial) == MPI_SUCCESS;
    status =
        restore_errors(MPI_COMM_SELF, before, *left ? PCOMM_MPI(MPI_Comm_free, &trial) : status);
  }
  (void)pthread_mutex_unlock(&lock);
  return status;
}

/* Finds what all ranks have, on the program's own communicator. Later versions must keep this
 * reduction, so that a mixed job is told so. */
static pcomm_status compare_ranks(pcomm_context *context, MPI_Comm comm) {
  enum { VERSION, NOT_VERSION, THREAD_LEVEL, EXHAUSTED, WORDS };
  pcomm_bootstrap *self = context->bootstrap;
  uint64_t *least = self->buffers[PCOMM_TRANSFER_SEND];
  int level = MPI_THREAD_SINGLE;
  bool left;
  PCOMM_TRY(try_communicator(&left));
  PCOMM_TRY(PCOMM_MPI(MPI_Query_thread, &level));
  least[VERSION] = PCOMM_VERSION;
  least[NOT_VERSION] = INT32_MAX - PCOMM_VERSION;
  least[THREAD_LEVEL] = (uint64_t)level;
  least[EXHAUSTED] = (uint64_t)(left ? context->size : context->rank);
  PCOMM_TRY(PCOMM_MPI(MPI_Iallreduce, MPI_IN_PLACE, least, WORDS, MPI_UINT64_T, MPI_MIN, comm,
                      &self->requests[PCOMM_TRANSFER_SEND]));
  PCOMM_TRY(pcomm_bootstrap_await(context, PCOMM_TRANSFER_SEND, -1));
  context->thread_level = (int)least[THREAD_LEVEL];
  if (least[VERSION] != INT32_MAX - least[NOT_VERSION])
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "the ranks run different versions of pcomm, %d and %d",
                      (int)least[VERSION], (int)(INT32_MAX - least[NOT_VERSION]));
  if (least[EXHAUSTED] == (uint64_t)context->size) return PCOMM_OK;
  return PCOMM_FAIL(PCOMM_ERR_MPI,
                    "MPI has no communicator left on rank %d; free some, or some contexts",
                    (int)least[EXHAUSTED]);
}

/* The copy inherits the error handler that returns. */
static pcomm_status duplicate(pcomm_context *context, MPI_Comm comm) {
  pcomm_bootstrap *self = context->bootstrap;
  PCOMM_TRY(compare_ranks(context, comm));
  PCOMM_TRY(PCOMM_MPI(MPI_Comm_idup, comm, &self->duplicate, &self->requests[PCOMM_TRANSFER_SEND]));
  PCOMM_TRY(pcomm_bootstrap_await(context, PCOMM_TRANSFER_SEND, -1));
  context->comm = self->duplicate;
  return PCOMM_OK;
}

/* MPI promises the attribute on MPI_COMM_WORLD, and where there is none on any communicator. */
static pcomm_status find_tag_limit(pcomm_context *context) {
  int has_world = 0, found = 0, *value = NULL;
  PCOMM_TRY(PCOMM_MPI(MPI_Initialized, &has_world));
  PCOMM_TRY(PCOMM_MPI(MPI_Comm_get_attr, has_world ? MPI_COMM_WORLD : context->comm, MPI_TAG_UB,
                      &value, &found));
  context->tag_limit = found && value ? *value : 32767;
  return PCOMM_OK;
}

pcomm_status pcomm_bootstrap_open_mpi(pcomm_context *context, pcomm_bootstrap *bootstrap,
                                      MPI_Comm comm) {
  pcomm_bootstrap_open(context, bootstrap, &carrier);
  for (int transfer = 0; transfer < PCOMM_TRANSFERS; transfer++)
    bootstrap->requests[transfer] = MPI_REQUEST_NULL;
  PCOMM_TRY(PCOMM_MPI(MPI_Comm_rank, comm, &context->rank));
  PCOMM_TRY(PCOMM_MPI(MPI_Comm_size, comm, &context->size));
  context->monitor.rank = context->rank;
  MPI_Errhandler before;
  PCOMM_TRY(catch_errors(comm, &before));
  pcomm_status status = restore_errors(comm, before, duplicate(context, comm));
  if (status == PCOMM_OK) status = find_tag_limit(context);
  /* The other ranks may already be sending on the copy. */
  return status == PCOMM_OK || context->comm == MPI_COMM_NULL ? status
                                                              : pcomm_context_fail(context, status);
}
