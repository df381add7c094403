/* Allreduce, recorded as steps of messages.
 *
 * Ranks work in groups: a node, then up to RADIX leaders of nodes, then up to RADIX leaders of
 * those groups, and so on. Each group reduces to its first member, the top group reduces to all its
 * members, and the result goes back down. A reduction is done by one member, or by several in
 * the same order, so all ranks get the same bits. That order is the group's, however the payload is
 * cut, which lets pcomm_allreduce give those bits too.
 *
 * Hosts may relay a small payload within the top group, so that each sends to fewer of the others.
 * In a medium payload each member reduces one slice. A large one is also cut into chunks, which
 * take turns in the same scratch memory and the same steps, and so in the same inboxes. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/nodes.h"
#include "patterns/allreduce_pieces.h"

#define RADIX 8
/* Whole payloads from a group would take too much memory beyond this, so they go in slices. */
#define WHOLE_BYTES (512 << 10)
#define LARGE_GROUP 128
/* Where all ranks are known to have one kind of memory, slices also begin once the other ranks'
 * payloads together pass these. Hosts pay less for a step, and more for a copy. */
#define HOST_WHOLE_BYTES (32 << 10)
#define DEVICE_WHOLE_BYTES (512 << 10)
/* A payload of more than two of these goes in chunks. More chunks would save more memory, but each
 * costs a GPU four launches. */
#define CHUNK_BYTES (UINT64_C(4) << 20)
#define MOST_CHUNKS 16

typedef struct {
  const pcomm_buffer *buffer;
  uint32_t scratch; /* 0 for the program's memory */
} operand;

typedef struct {
  pcomm_channel *channel;
  pcomm_context *context;
  pcomm_op op;
  uint64_t bytes;
  uint32_t signature, step;
  bool sliced, chunked;
  bool relayed;  /* the top group of leaders takes two steps, and sends fewer messages */
  bool copied;   /* the input is first copied to where the results go */
  operand input; /* this rank's contribution so far */
  operand work;  /* where results go */
} allreduce;

typedef struct {
  int *rank;
  int count; /* 0 if this rank is in no group at this level */
  int self;
} group;

typedef struct {
  uint64_t begin, end;
} byte_range;

static byte_range whole(const allreduce *all) {
  return (byte_range){0, all->bytes};
}

static byte_range from_zero(byte_range part) {
  return (byte_range){0, part.end - part.begin};
}

/* One of `shares` nearly equal parts. Every element's size divides that of a pair. */
static byte_range share_of(uint64_t bytes, uint64_t shares, uint64_t number) {
  uint64_t each = pcomm_round_up(pcomm_div_up(bytes, shares), sizeof(pcomm_pair));
  return (byte_range){pcomm_min(number * each, bytes), pcomm_min((number + 1) * each, bytes)};
}

static byte_range slice_of(const allreduce *all, const group *members, int member) {
  return all->sliced ? share_of(all->bytes, (uint64_t)members->count, (uint64_t)member)
                     : whole(all);
}

static pcomm_status record(const allreduce *all, pcomm_message message, operand where,
                           byte_range part) {
  message.exact = true;
  message.tag = PCOMM_TAG_COLLECTIVE;
  message.step = all->step;
  message.signature = all->signature;
  message.scratch = where.scratch;
  message.buffer = *where.buffer;
  const pcomm_layout *layout = &where.buffer->layout;
  if (all->sliced) message.buffer.shape = (pcomm_shape){0};
  if (part.end - part.begin == layout->bytes)
    PCOMM_TRY(pcomm_layout_clone(layout, &message.buffer.layout));
  else
    message.buffer.layout =
        pcomm_layout_contiguous(layout->base + part.begin, part.end - part.begin);
  return pcomm_record_message(all->channel, &message);
}

static pcomm_status send_part(const allreduce *all, operand from, byte_range part, int peer) {
  return record(all, (pcomm_message){.is_send = true, .peer = peer}, from, part);
}

static pcomm_status receive_part(const allreduce *all, operand to, byte_range part, int peer,
                                 pcomm_op op) {
  return record(all, (pcomm_message){.peer = peer, .op = (uint8_t)op}, to, part);
}

static pcomm_status copy_part(const allreduce *all, operand to, byte_range to_part, operand from,
                              byte_range from_part) {
  PCOMM_TRY(send_part(all, from, from_part, all->context->rank));
  return receive_part(all, to, to_part, all->context->rank, PCOMM_OP_NONE);
}

static pcomm_status copy(const allreduce *all, operand to, operand from) {
  return copy_part(all, to, whole(all), from, whole(all));
}

/* Contiguous scratch memory of the same elements and side as `like`. `buffer` will describe it. */
static pcomm_status make_scratch(const allreduce *all, operand like, uint64_t bytes,
                                 pcomm_buffer *buffer, operand *made) {
  *buffer = (pcomm_buffer){.layout = pcomm_layout_contiguous(0, bytes),
                           .element = like.buffer->element,
                           .space = like.buffer->space};
  made->buffer = buffer;
  return pcomm_record_scratch(all->channel, buffer->space, bytes, &made->scratch);
}

/* Whether swapping the operands leaves the bits. A minimum or maximum keeps the first of a tie. */
static bool commutes(pcomm_op op) {
  return op != PCOMM_OP_MIN && op != PCOMM_OP_MAX && op < PCOMM_OP_MINLOC;
}

/* One step: each of the first `reducers` members reduces its slice, in the group's order. Where
 * the input has been copied, the second may begin with its own contribution, which saves copying
 * that twice. */
static pcomm_status reduce_slices(allreduce *all, const group *members, int reducers) {
  const int self = members->self,
            first = (all->chunked || all->copied) && self == 1 && commutes(all->op);
  const byte_range own = slice_of(all, members, self);
  const bool in_place = self == first && all->input.buffer == all->work.buffer;
  for (int to = 0; to < reducers; to++)
    if (to != self || !in_place)
      PCOMM_TRY(send_part(all, all->input, slice_of(all, members, to), members->rank[to]));
  if (self < reducers && !in_place)
    PCOMM_TRY(receive_part(all, all->work, own, members->rank[first], PCOMM_OP_REPLACE));
  for (int from = 0; from < members->count && self < reducers; from++)
    if (from != first) PCOMM_TRY(receive_part(all, all->work, own, members->rank[from], all->op));
  all->input = all->work;
  return PCOMM_OK;
}

/* One step: the members from `first` to before `end` collect everyone else's slice. */
static pcomm_status gather_slices(const allreduce *all, const group *members, int first, int end) {
  int self = members->self;
  for (int to = first; to < end; to++)
    if (to != self)
      PCOMM_TRY(send_part(all, all->work, slice_of(all, members, self), members->rank[to]));
  for (int from = 0; from < members->count && self >= first && self < end; from++)
    if (from != self)
      PCOMM_TRY(receive_part(all, all->work, slice_of(all, members, from), members->rank[from],
                             PCOMM_OP_NONE));
  return PCOMM_OK;
}

/* One step: the first member hands every other its slice. */
static pcomm_status scatter_slices(const allreduce *all, const group *members) {
  if (members->self)
    return receive_part(all, all->work, slice_of(all, members, members->self), members->rank[0],
                        PCOMM_OP_NONE);
  for (int to = 1; to < members->count; to++)
    PCOMM_TRY(send_part(all, all->work, slice_of(all, members, to), members->rank[to]));
  return PCOMM_OK;
}

/* Leaves the result with the first `takers` members. Steps pass for ranks in no group too. */
static pcomm_status reduce(allreduce *all, const group *members, int takers) {
  bool busy = members->count > 1;
  if (busy) PCOMM_TRY(reduce_slices(all, members, all->sliced ? members->count : takers));
  all->step++;
  if (busy && all->sliced) PCOMM_TRY(gather_slices(all, members, 0, takers));
  all->step += all->sliced;
  return PCOMM_OK;
}

static byte_range payloads(const allreduce *all, int first, int count) {
  return (byte_range){(uint64_t)first * all->bytes, (uint64_t)(first + count) * all->bytes};
}

/* The least with which two steps reach a whole group. */
static int relay_radix(int count) {
  _Static_assert(RADIX <= 3 * 3, "two steps must be enough");
  return count <= 2 * 2 ? 2 : 3;
}

/* One step of Bruck's allgather. Each member has the payloads of the `have` members from itself on,
 * in that order, and ends with the radix times as many. */
static pcomm_status relay(const allreduce *all, const group *members, operand gathered, int have) {
  const int count = members->count, self = members->self;
  for (int apart = have; apart < count && apart < relay_radix(count) * have; apart += have) {
    const int more = have < count - apart ? have : count - apart;
    PCOMM_TRY(send_part(all, have > 1 ? gathered : all->input, payloads(all, 0, more),
                        members->rank[(self + count - apart) % count]));
    PCOMM_TRY(receive_part(all, gathered, payloads(all, apart, more),
                           members->rank[(self + apart) % count], PCOMM_OP_NONE));
  }
  return PCOMM_OK;
}

/* Every member collects all the payloads, and then reduces them in the group's order. */
static pcomm_status reduce_relayed(allreduce *all, const group *members) {
  const int count = members->count, rank = all->context->rank;
  pcomm_buffer buffer;
  operand gathered = {0};
  if (count) {
    PCOMM_TRY(make_scratch(all, all->work, payloads(all, 0, count).end, &buffer, &gathered));
    PCOMM_TRY(copy(all, gathered, all->input));
  }
  for (int step = 0; step < 2; step++, all->step++)
    PCOMM_TRY(relay(all, members, gathered, step ? relay_radix(count) : 1));
  for (int from = 0; from < count; from++) {
    const int place = (from + count - members->self) % count;
    PCOMM_TRY(send_part(all, gathered, payloads(all, place, 1), rank));
    PCOMM_TRY(receive_part(all, all->work, whole(all), rank, from ? all->op : PCOMM_OP_REPLACE));
  }
  all->step++;
  return PCOMM_OK;
}

static pcomm_status broadcast(allreduce *all, const group *members) {
  bool busy = members->count > 1;
  if (busy) PCOMM_TRY(scatter_slices(all, members));
  all->step++;
  if (busy && all->sliced) PCOMM_TRY(gather_slices(all, members, 1, members->count));
  all->step += all->sliced;
  return PCOMM_OK;
}

/* This rank's group among the leaders that are `span` apart, or its node if `span` is 0. */
static pcomm_status find_group(const pcomm_context *context, int64_t span, group *members) {
  const pcomm_ranks *among = span ? &context->nodes->leaders : &context->nodes->node;
  const int place = pcomm_ranks_find(among, context->rank), size = (int)among->count;
  int64_t most = span ? RADIX : size, apart = span ? span : 1;
  if (place < 0 || place % apart) return PCOMM_OK;
  int64_t first = place - place % (apart * most), count = (size - first + apart - 1) / apart;
  members->count = (int)(count < most ? count : most);
  members->self = (int)((place - first) / apart);
  PCOMM_TRY(PCOMM_ALLOC(members->rank, (size_t)members->count));
  for (int i = 0; i < members->count; i++)
    members->rank[i] = among->at[first + i * apart];
  return PCOMM_OK;
}

static pcomm_status record_level(allreduce *all, int64_t span) {
  int64_t next = span ? span * RADIX : 1;
  bool top = (int64_t)all->context->nodes->leaders.count <= next;
  group members = {0};
  pcomm_status status = find_group(all->context, span, &members);
  if (status == PCOMM_OK)
    status = top && all->relayed ? reduce_relayed(all, &members)
                                 : reduce(all, &members, top ? members.count : 1);
  if (status == PCOMM_OK && !top) status = record_level(all, next);
  if (status == PCOMM_OK && !top) status = broadcast(all, &members);
  free(members.rank);
  return status;
}

/* Ends a step that stays within this rank. */
static pcomm_status end_local_step(allreduce *all) {
  uint32_t step = all->step++;
  return all->chunked ? pcomm_record_schedule(all->channel, step) : PCOMM_OK;
}

/* Each chunk is copied into scratch memory, reduced there, and copied out. The last may be short;
 * what lies beyond it is reduced too, and dropped. */
static pcomm_status record_chunks(allreduce *all) {
  const uint64_t chunks = pcomm_min(pcomm_div_up(all->bytes, CHUNK_BYTES), MOST_CHUNKS);
  allreduce chunk = *all;
  chunk.bytes = share_of(all->bytes, chunks, 0).end;
  pcomm_buffer buffers[2];
  PCOMM_TRY(make_scratch(all, all->work, chunk.bytes, &buffers[0], &chunk.work));
  chunk.input = chunk.work;
  /* A copy between host and device has an inbox, so it must be in a step that the chunks share. */
  if (all->input.buffer->space != all->work.buffer->space)
    PCOMM_TRY(make_scratch(all, all->input, chunk.bytes, &buffers[1], &chunk.input));
  const operand input = chunk.input;
  /* Numbered after the copies, so that commit sees it if ranks differ in how many those are. */
  const uint32_t reduction = chunk.step = all->step + 2 * (uint32_t)chunks;
  PCOMM_TRY(record_level(&chunk, 0));
  for (uint64_t number = 0; number < chunks; number++) {
    const byte_range part = share_of(all->bytes, chunks, number);
    PCOMM_TRY(copy_part(all, input, from_zero(part), all->input, part));
    PCOMM_TRY(end_local_step(all));
    for (uint32_t step = reduction; step < chunk.step; step++)
      PCOMM_TRY(pcomm_record_schedule(all->channel, step));
    PCOMM_TRY(copy_part(all, all->work, part, chunk.work, from_zero(part)));
    PCOMM_TRY(end_local_step(all));
  }
  all->step = chunk.step;
  return PCOMM_OK;
}

/* Slices are cut from contiguous memory. The first and last steps are for ranks that must copy. */
static pcomm_status record_sliced(allreduce *all) {
  const operand result = all->work;
  pcomm_buffer packed;
  if (all->chunked) all->step = pcomm_record_next_step(all->channel);
  if (!pcomm_layout_is_contiguous(&result.buffer->layout))
    PCOMM_TRY(make_scratch(all, result, all->bytes, &packed, &all->work));
  if (all->copied || !pcomm_layout_is_contiguous(&all->input.buffer->layout)) {
    PCOMM_TRY(copy(all, all->work, all->input));
    all->input = all->work;
  }
  PCOMM_TRY(end_local_step(all));
  PCOMM_TRY(all->chunked ? record_chunks(all) : record_level(all, 0));
  if (all->work.scratch) PCOMM_TRY(copy(all, result, all->work));
  return end_local_step(all);
}

static pcomm_status check_pair(const pcomm_buffer *send, const pcomm_buffer *recv) {
  if (send->layout.bytes != recv->layout.bytes || send->element.kind != recv->element.kind ||
      send->element.size != recv->element.size)
    return PCOMM_FAIL(PCOMM_ERR_ARG,
                      "an allreduce sends %" PRIu64 " bytes of %s, but its result holds %" PRIu64
                      " bytes of %s",
                      send->layout.bytes, pcomm_describe_element(send->element).text,
                      recv->layout.bytes, pcomm_describe_element(recv->element).text);
  const pcomm_shape *a = &send->shape, *b = &recv->shape;
  if (a->rank > 1 && b->rank > 1 &&
      (a->rank != b->rank ||
       memcmp(a->extent, b->extent, (size_t)a->rank * sizeof *a->extent) != 0))
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the two views of an allreduce have different extents");
  return PCOMM_OK;
}

pcomm_status pcomm_allreduce_op(MPI_Op op, pcomm_element element, pcomm_op *out) {
  if (op == MPI_REPLACE)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "MPI does not define MPI_REPLACE in an allreduce");
  if (op != MPI_MINLOC && op != MPI_MAXLOC) return pcomm_op_from_mpi(op, element, out);
  *out = op == MPI_MINLOC ? PCOMM_OP_MINLOC : PCOMM_OP_MAXLOC;
  return PCOMM_OK;
}

/* Between nodes, hosts pay most for the number of MPI's messages, and for any that is too long for
 * MPI to send at once. */
static void suit_to_mpi(allreduce *all) {
  uint64_t top = all->context->nodes->leaders.count;
  while (top > RADIX)
    top = pcomm_div_up(top, RADIX);
  if (top == 1 || all->sliced) return;
  const uint64_t bytes = all->bytes, eager = PCOMM_MPI_DIRECT_BYTES;
  all->relayed = top > 3 && bytes * (uint64_t)relay_radix((int)top) < eager;
  all->sliced = !all->relayed && (top > 4 || bytes >= eager) && bytes < top * eager;
}

pcomm_status pcomm_allreduce_record(pcomm_channel *channel, const pcomm_buffer *send,
                                    const pcomm_buffer *recv, pcomm_op op, bool uniform) {
  pcomm_context *context = pcomm_channel_context(channel);
  allreduce all = {channel, context, op, recv->layout.bytes, .input = {send, 0}, .work = {recv, 0}};
  const uint64_t ranks = pcomm_min((uint64_t)context->size, LARGE_GROUP);
  const uint64_t most_whole =
      recv->space == PCOMM_SPACE_HOST ? HOST_WHOLE_BYTES : DEVICE_WHOLE_BYTES;
  /* Commit compares each message's size too, so that part of the total is enough. */
  all.signature = (uint32_t)all.bytes << 13 | (uint32_t)recv->element.size << 8 |
                  (uint32_t)recv->element.kind << 4 | all.op;
  all.chunked = ranks > 1 && all.bytes > 2 * CHUNK_BYTES;
  all.sliced = all.chunked || (ranks > 2 && all.bytes > WHOLE_BYTES / ranks) ||
               (uniform && all.bytes * (ranks - 1) > most_whole);
  /* That halves what each of two GPUs combines, which is far slower than copying. */
  all.copied =
      uniform && ranks == 2 && recv->space == PCOMM_SPACE_DEVICE && all.bytes >= CHUNK_BYTES / 2;
  if (uniform && recv->space == PCOMM_SPACE_HOST) suit_to_mpi(&all);
  if (ranks == 1) return send == recv ? PCOMM_OK : copy(&all, all.work, all.input);
  return all.sliced ? record_sliced(&all) : record_level(&all, 0);
}

/* `send` is `recv` in place. */
static pcomm_status record_allreduce(pcomm_channel *channel, pcomm_buffer *send, pcomm_buffer *recv,
                                     MPI_Op op) {
  pcomm_op combining;
  PCOMM_TRY(check_pair(send, recv));
  PCOMM_TRY(pcomm_allreduce_op(op, recv->element, &combining));
  PCOMM_TRY(pcomm_record_locate(channel, send));
  PCOMM_TRY(pcomm_record_locate(channel, recv));
  return pcomm_allreduce_record(channel, send, recv, combining, false);
}

/* Records, claims and frees the buffers, if `status` says that they were made. */
static pcomm_status finish(pcomm_channel *channel, pcomm_status status, pcomm_buffer *send,
                           pcomm_buffer *recv, MPI_Op op) {
  if (status == PCOMM_OK) status = record_allreduce(channel, send, recv, op);
  if (send != recv && status == PCOMM_OK)
    status = pcomm_record_claim(channel, send, PCOMM_USE_READ, "the input of an allreduce");
  else if (send != recv)
    pcomm_layout_free(&send->layout);
  if (status == PCOMM_OK)
    return pcomm_record_claim(channel, recv, PCOMM_USE_WRITE, "the result of an allreduce");
  pcomm_layout_free(&recv->layout);
  return status;
}

/* From `view` if there is one. A value and its index travel as one element, padding and all. */
static pcomm_status make_buffer(const pcomm_view *view, const void *data, size_t count,
                                MPI_Datatype type, MPI_Op op, pcomm_buffer *buffer) {
  bool located = op == MPI_MINLOC || op == MPI_MAXLOC;
  pcomm_element pair = {0};
  if (view) PCOMM_TRY(pcomm_view_check(view));
  if (located) PCOMM_TRY(pcomm_pair_of(type, &pair, &type));
  if (view) {
    pcomm_view carried = *view;
    carried.type = type;
    PCOMM_TRY(pcomm_buffer_from_view(&carried, buffer));
  } else {
    PCOMM_TRY(pcomm_buffer_from_type(data, count, type, buffer));
  }
  if (located) buffer->element = pair;
  return PCOMM_OK;
}

pcomm_status pcomm_allreduce_init(pcomm_channel *channel, const void *send, void *recv,
                                  size_t count, MPI_Datatype type, MPI_Op op) {
  pcomm_mark mark;
  PCOMM_TRY(pcomm_record_begin(channel, __func__, &mark));
  if (recv == MPI_IN_PLACE)
    return pcomm_record_end(
        channel, mark, PCOMM_FAIL(PCOMM_ERR_ARG, "MPI_IN_PLACE goes in `send`, not in `recv`"));
  bool in_place = send == MPI_IN_PLACE || send == recv;
  pcomm_buffer from = {0}, to = {0};
  pcomm_status status = make_buffer(NULL, recv, count, type, op, &to);
  if (status == PCOMM_OK && !in_place) status = make_buffer(NULL, send, count, type, op, &from);
  return pcomm_record_end(channel, mark, finish(channel, status, in_place ? &to : &from, &to, op));
}

static bool same_view(const pcomm_view *a, const pcomm_view *b) {
  if (a->data != b->data || a->type != b->type || a->rank != b->rank) return false;
  for (int d = 0; d < a->rank; d++)
    if (a->extent[d] != b->extent[d] || (a->extent[d] > 1 && a->stride[d] != b->stride[d]))
      return false;
  return true;
}

pcomm_status pcomm_allreduce_init_view(pcomm_channel *channel, const pcomm_view *send,
                                       const pcomm_view *recv, MPI_Op op) {
  PCOMM_NEED(send);
  PCOMM_NEED(recv);
  pcomm_mark mark;
  PCOMM_TRY(pcomm_record_begin(channel, __func__, &mark));
  if ((const void *)recv == MPI_IN_PLACE || recv->data == MPI_IN_PLACE)
    return pcomm_record_end(
        channel, mark, PCOMM_FAIL(PCOMM_ERR_ARG, "MPI_IN_PLACE goes in `send`, not in `recv`"));
  bool in_place = (const void *)send == MPI_IN_PLACE || send->data == MPI_IN_PLACE;
  pcomm_buffer from = {0}, to = {0};
  pcomm_status status = make_buffer(recv, NULL, 0, recv->type, op, &to);
  if (status == PCOMM_OK && !in_place) status = pcomm_view_check(send);
  in_place = in_place || (status == PCOMM_OK && same_view(send, recv));
  if (status == PCOMM_OK && !in_place) status = make_buffer(send, NULL, 0, send->type, op, &from);
  return pcomm_record_end(channel, mark, finish(channel, status, in_place ? &to : &from, &to, op));
}
