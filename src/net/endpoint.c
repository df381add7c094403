#include "net/endpoint.h"

#include <stdlib.h>

#include "bootstrap/nodes.h"

const pcomm_transport *pcomm_transport_table(pcomm_transport_id id, bool replayed) {
  if (id == PCOMM_TRANSPORT_COPY) return &pcomm_transport_copy;
  if (id == PCOMM_TRANSPORT_VERBS) return &pcomm_transport_verbs;
  if (id == PCOMM_TRANSPORT_LIBFABRIC) return &pcomm_transport_libfabric;
  return replayed ? &pcomm_transport_mpi_replay : &pcomm_transport_mpi_put;
}

static const pcomm_interface_ops *ops_of(pcomm_transport_id id) {
  return pcomm_transport_table(id, false)->interface;
}

pcomm_status pcomm_endpoint_open(pcomm_context *context) {
  if (context->endpoint) return PCOMM_OK;
  PCOMM_TRY(PCOMM_ALLOC(context->endpoint, 1));
  context->endpoint->proxy.context = context;
  context->endpoint->proxy.calls_mpi = context->thread_level == MPI_THREAD_MULTIPLE &&
                                       context->settings.transports >> PCOMM_TRANSPORT_MPI & 1;
  return PCOMM_OK;
}

void pcomm_endpoint_close(pcomm_context *context) {
  pcomm_endpoint *self = context->endpoint;
  if (!self) return;
  pcomm_endpoint_close_nic(self);
  pcomm_proxy_stop(&self->proxy);
  for (pcomm_verdicts *earlier; self->verdicts; self->verdicts = earlier) {
    earlier = self->verdicts->earlier;
    free(self->verdicts);
  }
  free(self);
  context->endpoint = NULL;
}

pcomm_status pcomm_endpoint_enrol(pcomm_context *context, const pcomm_gpu *gpu,
                                  pcomm_worker *worker) {
  PCOMM_TRY(pcomm_endpoint_open(context));
  return pcomm_worker_enrol(worker, &context->endpoint->proxy, gpu);
}

/* ---- Who can be reached ---- */

static pcomm_status check_allowed(const pcomm_context *context, pcomm_transport_id id) {
  if (id == PCOMM_TRANSPORT_MPI && context->by_id)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, PCOMM_NO_MPI_BY_ID);
  if (!(context->settings.transports >> id & 1))
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "not in PCOMM_TRANSPORTS");
  if (id == PCOMM_TRANSPORT_MPI && context->thread_level < MPI_THREAD_MULTIPLE)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
  return PCOMM_OK;
}

static int by_peer(const void *peer, const void *verdict) {
  return PCOMM_COMPARE(*(const int *)peer, ((const pcomm_verdict *)verdict)->peer);
}

const pcomm_verdict *pcomm_endpoint_verdict(const pcomm_context *context, int peer) {
  if (!context->endpoint) return NULL;
  for (const pcomm_verdicts *all = context->endpoint->verdicts; all; all = all->earlier) {
    const pcomm_verdict *found = bsearch(&peer, all->at, all->count, sizeof *found, by_peer);
    if (found && found->state != PCOMM_UNPROVEN) return found;
  }
  return NULL;
}

pcomm_status pcomm_endpoint_use(pcomm_context *context, const pcomm_gpu *gpu, pcomm_transport_id id,
                                int peer, void **interface) {
  *interface = NULL;
  PCOMM_TRY(check_allowed(context, id));
  if (!ops_of(id)) return PCOMM_OK;
  PCOMM_TRY(pcomm_endpoint_open(context));
  const pcomm_endpoint *self = context->endpoint;
  if (self->interface && self->id != id)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "this rank's NIC is %s",
                      pcomm_name_nic(self->nic).text);
  PCOMM_TRY(pcomm_endpoint_find_nics(context, gpu, id));
  const pcomm_verdict *verdict = pcomm_endpoint_verdict(context, peer);
  if (verdict && verdict->state == PCOMM_UNREACHED)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "%s", verdict->why);
  *interface = self->interface;
  return *interface ? PCOMM_OK
                    : PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "it opens only for a peer on another node");
}

const char *pcomm_endpoint_obstacle(pcomm_context *context, const pcomm_gpu *gpu, bool look) {
  if (context->endpoint && context->endpoint->obstacle[0]) return context->endpoint->obstacle;
  if (!look || pcomm_endpoint_open(context) != PCOMM_OK) return NULL;
  pcomm_endpoint *self = context->endpoint;
  if (pcomm_endpoint_find_nics(context, gpu, PCOMM_TRANSPORT_VERBS) == PCOMM_OK ||
      pcomm_endpoint_find_nics(context, gpu, PCOMM_TRANSPORT_LIBFABRIC) == PCOMM_OK ||
      check_allowed(context, PCOMM_TRANSPORT_MPI) == PCOMM_OK)
    return NULL;
  (void)snprintf(self->obstacle, sizeof self->obstacle,
                 "rank %d has no transport (mpi: %.60s; verbs: %.190s; libfabric: %.190s)",
                 context->rank, pcomm_error_text(), self->nics[PCOMM_TRANSPORT_VERBS].failure.text,
                 self->nics[PCOMM_TRANSPORT_LIBFABRIC].failure.text);
  return self->obstacle;
}

const char *pcomm_endpoint_peer_obstacle(const pcomm_context *context, int peer) {
  const pcomm_verdict *verdict = pcomm_endpoint_verdict(context, peer);
  return verdict && verdict->obstacle[0] ? verdict->obstacle : NULL;
}

/* ---- The NIC ---- */

static pcomm_status search(pcomm_context *context, const pcomm_gpu *gpu, pcomm_transport_id id) {
  PCOMM_TRY(check_allowed(context, id));
  /* By the place on the machine: with ranks dealt out cyclically, the context's rank would give all
   * of a node's ranks one NIC. */
  const pcomm_nic_wish wish = {.near = pcomm_place_on_bus(gpu ? gpu->device.bus : ""),
                               .turn = pcomm_ranks_find(&context->nodes->machine, context->rank)};
  return ops_of(id)->find(context, wish, &context->endpoint->nics[id].choices);
}

pcomm_status pcomm_endpoint_find_nics(pcomm_context *context, const pcomm_gpu *gpu,
                                      pcomm_transport_id id) {
  pcomm_endpoint *self = context->endpoint;
  if (!self->nics[id].searched) pcomm_error_save(&self->nics[id].failure, search(context, gpu, id));
  self->nics[id].searched = true;
  return pcomm_error_restore(&self->nics[id].failure);
}

/* It owes nothing, so the proxy may sleep between its turns. */
static pcomm_status make_progress(pcomm_worker *worker, pcomm_activity *activity) {
  const pcomm_endpoint *self = (pcomm_endpoint *)worker;
  (void)activity;
  return ops_of(self->id)->progress(self->interface);
}

pcomm_status pcomm_endpoint_open_nic(pcomm_context *context, const pcomm_gpu *gpu,
                                     pcomm_transport_id id, size_t choice) {
  pcomm_endpoint *self = context->endpoint;
  self->id = id;
  self->nic = &self->nics[id].choices.at[choice];
  pcomm_status status = ops_of(id)->open(context, self->nic, &self->interface);
  if (status == PCOMM_OK && ops_of(id)->progress) {
    self->progress = (pcomm_worker){.turn = make_progress, .what = PCOMM_AWAIT_FREE};
    status = pcomm_endpoint_enrol(context, gpu, &self->progress);
    if (status == PCOMM_OK) pcomm_worker_start(&self->progress);
  }
  if (status != PCOMM_OK) pcomm_endpoint_close_nic(self);
  return status;
}

static void free_keys(pcomm_probe_memory *memory) {
  pcomm_key_free(&memory->host);
  pcomm_key_free(&memory->device);
}

void pcomm_endpoint_close_nic(pcomm_endpoint *endpoint) {
  if (!endpoint->interface) return;
  pcomm_worker_retire(&endpoint->progress);
  for (pcomm_probe_memory *memory = endpoint->abandoned; memory; memory = memory->next)
    free_keys(memory);
  ops_of(endpoint->id)->close(endpoint->interface);
  endpoint->interface = NULL;
  for (pcomm_probe_memory *next; endpoint->abandoned; endpoint->abandoned = next) {
    next = endpoint->abandoned->next;
    pcomm_probe_memory_free(endpoint, endpoint->abandoned, false);
  }
}

pcomm_status pcomm_endpoint_register(pcomm_endpoint *endpoint, const pcomm_gpu *gpu, void *data,
                                     size_t bytes, bool replayed, pcomm_key *key) {
  const pcomm_interface_ops *ops = ops_of(endpoint->id);
  PCOMM_TRY(ops->register_memory(endpoint->interface, gpu, data, bytes, replayed, key));
  key->ops = ops;
  key->interface = endpoint->interface;
  return PCOMM_OK;
}

void pcomm_key_free(pcomm_key *key) {
  if (key->ops) key->ops->deregister(key->interface, key->registration);
  *key = (pcomm_key){0};
}

void pcomm_probe_memory_free(pcomm_endpoint *endpoint, pcomm_probe_memory *memory, bool in_use) {
  if (!memory) return;
  if (in_use) {
    memory->next = endpoint->abandoned;
    endpoint->abandoned = memory;
    return;
  }
  free_keys(memory);
  pcomm_arena_free(&memory->arena);
  free(memory);
}
