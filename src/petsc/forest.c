#include <petsc/private/sfimpl.h>

#include <petsc/private/hashmap.h>

#include "exchange.h"
#include "forest.h"

/* The operations of one direction and unit take the first of their queues that is not busy, so a
 * forest has one for each that it has had in flight at once. */
typedef struct queue {
  pcomm_sf_exchange exchange;
  int64_t uses, next_try;
  int64_t begun; /* its operation's place among the forest's, or 0 if none is in flight */
  struct queue *next;
} queue;

typedef struct {
  pcomm_sf_graph graph;
  int64_t number, operations;
  queue *queues;
} forest;

static struct _PetscSFOps basic;

/* sf->data is the basic type's. A table is cheaper than an object composed with each forest. */
/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): in PETSc's own macro */
PETSC_HASH_MAP(Forests, PetscSF, forest *, PetscHashPointer, PetscHashEqual, NULL)
static PetscForests forests; /* NULL while it would be empty */

static PetscErrorCode get_forest(PetscSF sf, forest **self) {
  *self = NULL;
  if (forests) PetscCall(PetscForestsGet(forests, sf, self));
  return PETSC_SUCCESS;
}

/* ---- Operations ---- */

/* The predefined type that `type` repeats or duplicates, or else MPI_DATATYPE_NULL. `named` says
 * whether it is `type` itself. */
static PetscErrorCode find_element(MPI_Datatype type, MPI_Datatype *element, bool *named) {
  int integers, addresses, types, combiner, count;
  MPI_Aint unused;
  MPI_Datatype inner;
  bool inner_named;
  PetscCallMPI(MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner));
  *named = combiner == MPI_COMBINER_NAMED;
  *element = *named ? type : MPI_DATATYPE_NULL;
  if (combiner != MPI_COMBINER_DUP && combiner != MPI_COMBINER_CONTIGUOUS) return PETSC_SUCCESS;
  PetscCallMPI(MPI_Type_get_contents(type, integers, 0, 1, &count, &unused, &inner));
  PetscCall(find_element(inner, element, &inner_named));
  if (!inner_named) PetscCallMPI(MPI_Type_free(&inner));
  return PETSC_SUCCESS;
}

static PetscErrorCode describe(MPI_Datatype type, pcomm_sf_unit *unit) {
  MPI_Aint lower, extent;
  MPI_Count size;
  bool named;
  *unit = (pcomm_sf_unit){type, MPIU_SCALAR, sizeof(PetscScalar)};
  if (type == MPIU_SCALAR) return PETSC_SUCCESS;
  PetscCall(find_element(type, &unit->element, &named));
  PetscCallMPI(MPI_Type_size_x(type, &size));
  PetscCallMPI(MPI_Type_get_extent(type, &lower, &extent));
  unit->bytes = unit->element != MPI_DATATYPE_NULL && size == extent ? (size_t)size : 0;
  return PETSC_SUCCESS;
}

static bool are_alike(const pcomm_sf_operation *a, const pcomm_sf_operation *b) {
  return a->reduces == b->reduces && a->unit.element == b->unit.element &&
         a->unit.bytes == b->unit.bytes;
}

/* `depth` counts the busy queues that were passed over. */
static PetscErrorCode take_queue(forest *self, const pcomm_sf_operation *operation, queue **taken,
                                 int64_t *depth) {
  queue **link = &self->queues;
  for (*depth = 0; *link; link = &(*link)->next) {
    if (!are_alike(&(*link)->exchange.operation, operation)) continue;
    if (!(*link)->begun) break;
    ++*depth;
  }
  if (!*link) {
    PetscCall(PetscNew(link));
    **link = (queue){.exchange.graph = &self->graph, .next_try = pcomm_sf.after};
  }
  *taken = *link;
  (*taken)->exchange.operation = *operation;
  (*taken)->begun = ++self->operations;
  return PETSC_SUCCESS;
}

/* A rank with no leaves, or no roots, may pass the same arrays to several operations. Take the
 * newest, as PETSc does, so that nested ones free the same queue on all ranks. */
static queue *find_queue(const forest *self, const pcomm_sf_operation *operation) {
  queue *found = NULL;
  for (queue *next = self->queues; next; next = next->next) {
    const pcomm_sf_operation *begun = &next->exchange.operation;
    if (next->begun && are_alike(begun, operation) &&
        begun->source.data == operation->source.data &&
        begun->target.data == operation->target.data && (!found || next->begun > found->begun))
      found = next;
  }
  return found;
}

/* Counts a use, and tries for a channel when it is time: at the same use on every rank, and after a
 * failure at twice that. */
static PetscErrorCode consider(const forest *self, queue *busy, int64_t depth) {
  pcomm_sf_exchange *exchange = &busy->exchange;
  const int64_t uses = busy->uses++;
  pcomm_sf_exchange_observe(exchange);
  if (uses < busy->next_try) return PETSC_SUCCESS;
  busy->next_try = 2 * uses + 1;
  const pcomm_sf_subject subject = {{self->number, self->operations,
                                     2 * depth + exchange->operation.reduces,
                                     (int64_t)exchange->operation.unit.bytes}};
  PetscCall(pcomm_sf_exchange_commit(exchange, subject));
  PetscCall(PetscInfo(self->graph.sf, "After %lld %s with a unit of %zu bytes, %s\n",
                      (long long)uses, exchange->operation.reduces ? "reductions" : "broadcasts",
                      exchange->operation.unit.bytes,
                      exchange->channel ? "pcomm takes over" : "pcomm cannot take over yet"));
  return PETSC_SUCCESS;
}

static bool has_channel(const queue *self) {
  return self && self->exchange.channel && self->exchange.channel->handle;
}

static PetscErrorCode begin(PetscSF sf, MPI_Datatype unit, pcomm_sf_operation operation) {
  forest *self;
  queue *taken = NULL;
  int64_t depth = 0;
  PetscCall(get_forest(sf, &self));
  PetscCall(describe(unit, &operation.unit));
  if (self && operation.unit.bytes) PetscCall(take_queue(self, &operation, &taken, &depth));
  if (taken && !taken->exchange.channel) PetscCall(consider(self, taken, depth));
  if (has_channel(taken)) return pcomm_sf_exchange_begin(&taken->exchange);
  return (operation.reduces ? basic.ReduceBegin : basic.BcastBegin)(
      sf, unit, operation.source.memory, operation.source.data, operation.target.memory,
      operation.target.data, operation.op);
}

static PetscErrorCode end(PetscSF sf, MPI_Datatype unit, pcomm_sf_operation operation) {
  forest *self;
  PetscCall(get_forest(sf, &self));
  PetscCall(describe(unit, &operation.unit));
  queue *found = self ? find_queue(self, &operation) : NULL;
  if (found) found->begun = 0;
  if (!has_channel(found))
    return (operation.reduces ? basic.ReduceEnd : basic.BcastEnd)(
        sf, unit, operation.source.data, operation.target.data, operation.op);
  found->exchange.operation.unit = operation.unit; /* begin's handle may have been freed */
  found->exchange.operation.op = operation.op;     /* PETSc unpacks with the end's */
  return pcomm_sf_exchange_end(&found->exchange);
}

static PetscErrorCode bcast_begin(PetscSF sf, MPI_Datatype unit, PetscMemType root_memory,
                                  const void *roots, PetscMemType leaf_memory, void *leaves,
                                  MPI_Op op) {
  return begin(
      sf, unit,
      (pcomm_sf_operation){.source = {(char *)roots, root_memory}, {leaves, leaf_memory}, op});
}

static PetscErrorCode bcast_end(PetscSF sf, MPI_Datatype unit, const void *roots, void *leaves,
                                MPI_Op op) {
  return end(sf, unit,
             (pcomm_sf_operation){.source.data = (char *)roots, .target.data = leaves, .op = op});
}

static PetscErrorCode reduce_begin(PetscSF sf, MPI_Datatype unit, PetscMemType leaf_memory,
                                   const void *leaves, PetscMemType root_memory, void *roots,
                                   MPI_Op op) {
  return begin(sf, unit,
               (pcomm_sf_operation){
                   true, .source = {(char *)leaves, leaf_memory}, {roots, root_memory}, op});
}

static PetscErrorCode reduce_end(PetscSF sf, MPI_Datatype unit, const void *leaves, void *roots,
                                 MPI_Op op) {
  return end(
      sf, unit,
      (pcomm_sf_operation){true, .source.data = (char *)leaves, .target.data = roots, .op = op});
}

/* ---- The forest's life ---- */

static PetscErrorCode set_up(PetscSF sf) {
  MPI_Comm comm = PetscObjectComm((PetscObject)sf);
  forest *self;
  int ranks;
  PetscCall(basic.SetUp(sf));
  PetscCallMPI(MPI_Comm_size(comm, &ranks));
  if (ranks == 1) return PETSC_SUCCESS;
  PetscCall(PetscNew(&self));
  self->graph.sf = sf;
  PetscCall(pcomm_sf_enrol(comm, &self->number));
  if (!forests) PetscCall(PetscForestsCreate(&forests));
  PetscCall(PetscForestsSet(forests, sf, self));
  sf->ops->BcastBegin = bcast_begin;
  sf->ops->BcastEnd = bcast_end;
  sf->ops->ReduceBegin = reduce_begin;
  sf->ops->ReduceEnd = reduce_end;
  return PETSC_SUCCESS;
}

static PetscErrorCode drop_state(PetscSF sf) {
  forest *self;
  PetscCall(get_forest(sf, &self));
  if (!self) return PETSC_SUCCESS;
  for (const queue *next = self->queues; next; next = next->next)
    PetscCheck(!next->begun, PETSC_COMM_SELF, PETSC_ERR_ARG_WRONGSTATE,
               "A broadcast or reduction on this forest has begun and not ended");
  while (self->queues) {
    queue *first = self->queues;
    self->queues = first->next;
    PetscCall(pcomm_sf_exchange_destroy(&first->exchange));
    PetscCall(PetscFree(first));
  }
  PetscCall(pcomm_sf_graph_forget(&self->graph));
  PetscCall(PetscFree(self));
  PetscCall(PetscForestsDel(forests, sf));
  if (!kh_size(forests)) PetscCall(PetscForestsDestroy(&forests));
  return PETSC_SUCCESS;
}

static PetscErrorCode reset(PetscSF sf) {
  PetscCall(drop_state(sf));
  return basic.Reset(sf);
}

static PetscErrorCode destroy(PetscSF sf) {
  PetscCall(drop_state(sf));
  return basic.Destroy(sf);
}

/* The copy has taken the name of the original's type, which for a scatter is "basic". */
static PetscErrorCode duplicate(PetscSF sf, PetscSFDuplicateOption option, PetscSF copy) {
  (void)sf, (void)option;
  return PetscSFSetType(copy, PCOMM_SF_TYPE);
}

/* PetscSFSetFromOptions may change the type of a forest that is set up, as DMSetFromOptions does.
 * That drops the old type's data, and PETSc would not set up the new one's. */
static PetscErrorCode set_up_again(PetscSF sf) {
  PetscCheck(sf->remote || !sf->nleaves || sf->pattern != PETSCSF_PATTERN_GENERAL, PETSC_COMM_SELF,
             PETSC_ERR_SUP, "The type of a scatter cannot be set after VecScatterRemap()");
  PetscCall(PetscFree4(sf->ranks, sf->roffset, sf->rmine, sf->rremote));
  sf->setupcalled = PETSC_FALSE;
  return PetscSFSetUp(sf);
}

static PetscErrorCode create_general(PetscSF sf) {
  PetscErrorCode (*create_basic)(PetscSF);
  PetscCall(PetscFunctionListFind(PetscSFList, PETSCSFBASIC, &create_basic));
  PetscCall(create_basic(sf));
  basic = *sf->ops;
  sf->ops->SetUp = set_up;
  sf->ops->Reset = reset;
  sf->ops->Destroy = destroy;
  sf->ops->Duplicate = duplicate;
  /* VecScatterRemap, and so DMLocalToLocal, refuses a type that it does not know, but needs only
   * the basic type's data. VecScatterCreate allows repeated leaves before it sets the type. */
  if (sf->vscat.bs || sf->allow_multi_leaves)
    PetscCall(PetscObjectChangeTypeName((PetscObject)sf, PETSCSFBASIC));
  return PETSC_SUCCESS;
}

PetscErrorCode pcomm_sf_create(PetscSF sf) {
  /* A graph that was set with a pattern is one of MPI's collectives, and lists no edges. */
  if (!sf->map)
    PetscCall(create_general(sf));
  else if (sf->pattern == PETSCSF_PATTERN_ALLTOALL)
    PetscCall(PetscSFSetType(sf, PETSCSFALLTOALL));
  else
    PetscCall(PetscSFSetType(sf, sf->pattern == PETSCSF_PATTERN_GATHER ? PETSCSFGATHERV
                                                                       : PETSCSFALLGATHERV));
  if (sf->setupcalled) PetscCall(set_up_again(sf));
  return PETSC_SUCCESS;
}
