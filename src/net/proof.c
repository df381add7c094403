/* A proof goes in attempts, which all ranks make together. Attempt number `id * PCOMM_NIC_TRIES +
 * n` tries each rank's n-th NIC for transport `id`, or starts again from its first if it has fewer.
 * A rank keeps a NIC that has reached another node. Every attempt probes every new peer, so
 * the last one gives the verdicts. */
#include "net/proof.h"

#include <stdlib.h>

#include "bootstrap/nodes.h"
#include "net/probe.h"

#define NO_ATTEMPT ((uint64_t)PCOMM_TRANSPORT_COUNT * PCOMM_NIC_TRIES)

/* Maxima over the ranks. The earlier the attempt, or the lower the rank, the larger its vote. */
enum { FALLS, PASSES_OVER, ATTEMPT = PCOMM_COUNT((pcomm_totals){0}.max) - 1 };

typedef struct {
  pcomm_connection_card connection;
  uint64_t inbox;
  pcomm_remote_key key;
} card;

typedef struct {
  pcomm_context *context;
  pcomm_gpu *gpu;
  pcomm_status *local;
  size_t count; /* of new peers, and so of the next two */
  pcomm_verdicts *verdicts;
  pcomm_probe *probes;
  bool has_far_peer;
  bool had_nic, keeps_nic;
  uint64_t attempt;
  pcomm_probe_memory *memory;
  char *data; /* what this rank sends, and then an inbox for each peer */
} session;

static const char no_offer[] = "the peer has no NIC to try";

pcomm_status pcomm_proof_add(pcomm_proof *proof, int peer) {
  if (pcomm_endpoint_verdict(proof->context, peer)) return PCOMM_OK;
  return PCOMM_APPEND(proof->peers, peer);
}

/* ---- Which NIC ---- */

static bool has_choice(const session *self, uint64_t attempt) {
  pcomm_context *context = self->context;
  const pcomm_transport_id id = (pcomm_transport_id)(attempt / PCOMM_NIC_TRIES);
  /* On Slingshot a job of one node has no network, and cannot open the provider. */
  const bool needless = id == PCOMM_TRANSPORT_LIBFABRIC && !self->has_far_peer &&
                        !context->settings.libfabric_provider[0] && !context->by_id;
  return pcomm_transport_table(id, false)->interface && !needless &&
         pcomm_endpoint_find_nics(context, self->gpu, id) == PCOMM_OK &&
         attempt % PCOMM_NIC_TRIES < context->endpoint->nics[id].choices.count;
}

static uint64_t vote_for_attempt(const session *self, uint64_t least) {
  while (least < NO_ATTEMPT && !has_choice(self, least))
    least += PCOMM_NIC_TRIES - least % PCOMM_NIC_TRIES;
  return NO_ATTEMPT - least;
}

static pcomm_status take_nic(session *self) {
  pcomm_context *context = self->context;
  pcomm_endpoint *endpoint = context->endpoint;
  const pcomm_transport_id id = (pcomm_transport_id)(self->attempt / PCOMM_NIC_TRIES);
  if (!self->keeps_nic) {
    pcomm_endpoint_close_nic(endpoint);
    if (!has_choice(self, (uint64_t)id * PCOMM_NIC_TRIES)) {
      PCOMM_TRY(pcomm_error_restore(&endpoint->nics[id].failure));
      return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "it opens only for a peer on another node");
    }
    PCOMM_TRY(pcomm_endpoint_open_nic(context, self->gpu, id,
                                      self->attempt % PCOMM_NIC_TRIES %
                                          endpoint->nics[id].choices.count));
  }
  return pcomm_probe_memory_create(context, NULL, 1 + self->count, &self->memory, &self->data);
}

/* ---- One attempt ---- */

static uint64_t seed_of(const session *self, int rank) {
  return (uint64_t)rank * NO_ATTEMPT + self->attempt;
}

static char *inbox_of(const session *self, size_t index) {
  return self->data + (1 + index) * PCOMM_PROBE_BYTES;
}

/* Lists a record for each peer, unless this rank has failed. */
static bool list_peers(const session *self, pcomm_pairing *pairing) {
  if (*self->local == PCOMM_OK) *self->local = pcomm_pairing_reserve(pairing, self->count);
  for (size_t i = 0; i < self->count && *self->local == PCOMM_OK; i++)
    (void)pcomm_pairing_add(pairing, self->verdicts->at[i].peer, 0);
  return *self->local == PCOMM_OK && self->count;
}

static void open_probes(session *self, pcomm_pairing *cards) {
  const pcomm_status status = take_nic(self);
  for (size_t i = 0; i < self->count; i++)
    pcomm_probe_note(&self->probes[i], status);
  if (status != PCOMM_OK) return;
  pcomm_probe_fill(self->data, seed_of(self, self->context->rank));
  for (size_t i = 0; i < self->count; i++) {
    card *mine = pcomm_pairing_record(cards, i);
    pcomm_probe_open(&self->probes[i], self->context, self->gpu, self->verdicts->at[i].peer,
                     &mine->connection);
    mine->inbox = (uintptr_t)inbox_of(self, i);
    mine->key = self->memory->host.remote;
  }
}

/* A peer with no offer gives its own reason later. One with no card has a bundle that does not
 * match, and commit is about to say so. */
static void connect_probe(const session *self, pcomm_probe *probe, const card *theirs) {
  if (!self->memory || probe->why[0]) return;
  if (!theirs || !theirs->connection.offers) {
    (void)stpcpy(probe->why, no_offer);
    return;
  }
  probe->put =
      (pcomm_transfer){self->data,  theirs->inbox,    PCOMM_PROBE_BYTES, self->memory->host.local,
                       theirs->key, PCOMM_NOTE_SIGNAL};
  pcomm_probe_connect(probe, &theirs->connection);
}

static pcomm_status swap_cards(session *self) {
  pcomm_pairing cards = {.size = sizeof(card)};
  if (list_peers(self, &cards)) open_probes(self, &cards);
  pcomm_status status = pcomm_pair_ends(self->context, self->local, &cards, NULL);
  for (size_t i = 0; i < self->count && status == PCOMM_OK && *self->local == PCOMM_OK; i++)
    connect_probe(self, &self->probes[i], cards.ends.at[i].theirs);
  pcomm_pairing_free(&cards);
  return status;
}

/* Gives a probe that has failed at either end a cause at both. */
static void hear(const session *self, size_t index, const char *theirs) {
  pcomm_probe *probe = &self->probes[index];
  pcomm_verdict *verdict = &self->verdicts->at[index];
  if (!theirs) return;
  const bool blames_peer = *theirs && (!probe->why[0] || !strcmp(probe->why, no_offer));
  if (!verdict->why[0] && (blames_peer || probe->why[0]))
    (void)snprintf(verdict->why, sizeof verdict->why, "on rank %d, %.*s",
                   blames_peer ? verdict->peer : self->context->rank, PCOMM_CAUSE_BYTES - 24,
                   blames_peer ? theirs : probe->why);
  if (!probe->why[0]) (void)stpcpy(probe->why, theirs);
  verdict->lost |= probe->why[0] && probe->connection.transport;
  verdict->state = probe->why[0] ? PCOMM_UNREACHED : PCOMM_REACHED;
}

static pcomm_status swap_outcomes(session *self, pcomm_totals *totals) {
  pcomm_pairing outcomes = {.size = PCOMM_CAUSE_BYTES};
  if (list_peers(self, &outcomes))
    for (size_t i = 0; i < self->count; i++)
      (void)stpcpy(pcomm_pairing_record(&outcomes, i), self->probes[i].why);
  pcomm_status status = pcomm_pair_ends(self->context, self->local, &outcomes, totals);
  for (size_t i = 0; i < self->count && status == PCOMM_OK && *self->local == PCOMM_OK; i++)
    hear(self, i, outcomes.ends.at[i].theirs);
  pcomm_pairing_free(&outcomes);
  return status;
}

/* The first peer whose probe has failed in this attempt; or if not `now`, in an earlier one. Ranks
 * of one node have little to lose, and a peer that has not taken part is no loss. */
static const pcomm_verdict *find_failure(const session *self, bool now) {
  for (size_t i = 0; i < self->count; i++) {
    const pcomm_verdict *verdict = &self->verdicts->at[i];
    const pcomm_probe *probe = &self->probes[i];
    const bool matters =
        probe->connection.transport || !pcomm_is_near(self->context, verdict->peer);
    if (verdict->state != PCOMM_UNPROVEN && matters && (now ? probe->why[0] : verdict->why[0]))
      return verdict;
  }
  return NULL;
}

static uint64_t own_vote(const pcomm_context *context) {
  return (uint64_t)(context->size - context->rank);
}

static void run_probes(session *self, pcomm_totals *votes) {
  pcomm_probes_run(self->context, self->probes, self->count);
  self->keeps_nic = self->had_nic;
  for (size_t i = 0; i < self->count; i++) {
    const int peer = self->verdicts->at[i].peer;
    pcomm_probe *probe = &self->probes[i];
    if (!probe->why[0]) pcomm_probe_check(probe, inbox_of(self, i), seed_of(self, peer));
    self->keeps_nic |=
        !probe->why[0] && !(self->has_far_peer && pcomm_is_near(self->context, peer));
  }
  if (!self->keeps_nic) votes->max[ATTEMPT] = vote_for_attempt(self, self->attempt + 1);
  if (find_failure(self, true)) votes->max[FALLS] = own_vote(self->context);
  if (find_failure(self, false)) votes->max[PASSES_OVER] = own_vote(self->context);
}

/* One rank speaks for all, once for a context. */
static void give_notice(const session *self, const pcomm_totals *votes) {
  pcomm_context *context = self->context;
  const int kind = votes->max[FALLS] ? FALLS : PASSES_OVER;
  if (!votes->max[kind] || context->endpoint->has_said[kind]) return;
  context->endpoint->has_said[kind] = true;
  const pcomm_verdict *verdict =
      votes->max[kind] == own_vote(context) ? find_failure(self, kind == FALLS) : NULL;
  if (verdict && kind == FALLS)
    pcomm_say("ranks %d and %d take a slower way than their NICs: %s", context->rank, verdict->peer,
              verdict->why);
  else if (verdict)
    pcomm_say("rank %d reaches rank %d by %s, after a try that failed: %s", context->rank,
              verdict->peer, pcomm_name_nic(context->endpoint->nic).text, verdict->why);
}

static void close_probes(session *self) {
  bool in_use = false;
  for (pcomm_probe *probe = self->probes; probe < self->probes + self->count; probe++) {
    in_use |= probe->connection.transport && probe->why[0];
    pcomm_connection_close(&probe->connection);
    *probe = (pcomm_probe){0};
  }
  pcomm_probe_memory_free(self->context->endpoint, self->memory, in_use);
  self->memory = NULL;
}

static pcomm_status make_attempt(session *self, pcomm_totals *votes) {
  *votes = (pcomm_totals){0};
  PCOMM_TRY(swap_cards(self));
  /* A packet for a queue pair that has not yet connected is dropped, and sent again seconds later.
   */
  PCOMM_TRY(swap_outcomes(self, NULL));
  if (*self->local == PCOMM_OK && self->count) run_probes(self, votes);
  PCOMM_TRY(swap_outcomes(self, votes));
  if (*self->local == PCOMM_OK && !votes->max[ATTEMPT]) give_notice(self, votes);
  return PCOMM_OK;
}

/* ---- The whole ---- */

static int by_rank(const void *left, const void *right) {
  return PCOMM_COMPARE(*(const int *)left, *(const int *)right);
}

static pcomm_status begin(session *self, const pcomm_proof *proof) {
  const size_t most = proof->peers.count;
  PCOMM_TRY(pcomm_endpoint_open(self->context));
  self->verdicts = calloc(1, sizeof *self->verdicts + most * sizeof *self->verdicts->at);
  if (!self->verdicts) return PCOMM_NO_MEMORY();
  PCOMM_TRY(PCOMM_ALLOC(self->probes, most));
  if (most) qsort(proof->peers.at, most, sizeof(int), by_rank);
  for (size_t i = 0; i < most; i++)
    if (!i || proof->peers.at[i] != proof->peers.at[i - 1])
      self->verdicts->at[self->count++].peer = proof->peers.at[i];
  self->verdicts->count = self->count;
  return PCOMM_OK;
}

/* Hands the verdicts to the endpoint. A NIC that has reached nobody is closed, so that a proof with
 * other peers begins anew. */
static void conclude(session *self) {
  pcomm_context *context = self->context;
  bool reached = self->had_nic;
  void *none;
  const bool has_mpi =
      pcomm_endpoint_use(context, self->gpu, PCOMM_TRANSPORT_MPI, 0, &none) == PCOMM_OK;
  for (pcomm_verdict *one = self->verdicts->at; one < self->verdicts->at + self->count; one++) {
    reached |= one->state == PCOMM_REACHED;
    if (one->state == PCOMM_UNREACHED && !has_mpi)
      (void)snprintf(one->obstacle, sizeof one->obstacle,
                     "no transport works (mpi: %.60s; NIC: %s)", pcomm_error_text(), one->why);
  }
  if (!reached) pcomm_endpoint_close_nic(context->endpoint);
  self->verdicts->earlier = context->endpoint->verdicts;
  context->endpoint->verdicts = self->verdicts;
}

static pcomm_status prove(session *self, const pcomm_proof *proof, pcomm_totals votes) {
  pcomm_context *context = self->context;
  self->keeps_nic = self->had_nic;
  pcomm_status status = PCOMM_OK;
  if (*self->local == PCOMM_OK) *self->local = begin(self, proof);
  while (status == PCOMM_OK && votes.max[ATTEMPT]) {
    self->attempt = NO_ATTEMPT - votes.max[ATTEMPT];
    status = make_attempt(self, &votes);
    close_probes(self);
  }
  free(self->probes);
  if (status == PCOMM_OK && *self->local == PCOMM_OK) {
    conclude(self);
    return PCOMM_OK;
  }
  pcomm_saved_error failure;
  pcomm_error_save(&failure, status != PCOMM_OK ? status : *self->local);
  if (!self->had_nic && context->endpoint) pcomm_endpoint_close_nic(context->endpoint);
  free(self->verdicts);
  self->verdicts = NULL;
  (void)pcomm_error_restore(&failure);
  return status;
}

static pcomm_status ask_for_proof(session *self, const pcomm_proof *proof, uint64_t *vote) {
  pcomm_context *context = self->context;
  if (!proof->peers.count) return PCOMM_OK;
  PCOMM_TRY(pcomm_endpoint_open(context));
  for (size_t i = 0; i < proof->peers.count; i++)
    self->has_far_peer |= !pcomm_is_near(context, proof->peers.at[i]);
  *vote = self->had_nic ? NO_ATTEMPT - (uint64_t)context->endpoint->id * PCOMM_NIC_TRIES
                        : vote_for_attempt(self, 0);
  return PCOMM_OK;
}

pcomm_status pcomm_pair_proven(pcomm_proof *proof, pcomm_status *local, pcomm_pairing *cards,
                               pcomm_status (*open)(void *owner, pcomm_pairing *cards), void *owner,
                               pcomm_totals *totals) {
  pcomm_context *context = proof->context;
  session self = {.context = context,
                  .gpu = proof->gpu,
                  .local = local,
                  .had_nic = context->endpoint && context->endpoint->interface};
  uint64_t vote = 0;
  if (*local == PCOMM_OK) *local = ask_for_proof(&self, proof, &vote);
  /* A rank that has nothing to prove expects that no other has, and its cards stay good if one has.
   */
  if (*local == PCOMM_OK && !vote) *local = open(owner, cards);
  pcomm_totals votes = *totals;
  votes.max[ATTEMPT] = vote;
  pcomm_status status = pcomm_pair_ends(context, local, cards, &votes);
  if (status == PCOMM_OK && votes.max[ATTEMPT]) {
    pcomm_blobs_free(&cards->in);
    status = prove(&self, proof, votes);
    if (status == PCOMM_OK && *local == PCOMM_OK && vote) *local = open(owner, cards);
    if (status == PCOMM_OK) status = pcomm_pair_ends(context, local, cards, totals);
    /* A rank that has failed may have missed its verdicts, and then none may keep them. */
    if (status != PCOMM_OK && self.verdicts) {
      context->endpoint->verdicts = self.verdicts->earlier;
      free(self.verdicts);
    }
  } else {
    *totals = votes;
  }
  free(proof->peers.at);
  return status;
}
