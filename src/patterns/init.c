/* Records a pattern on a channel: a message for each of a grid's boxes, and for each of a mesh's
 * lists. Both ends record them in one order, so they need only one tag. */
#include <stdlib.h>

#include "channel/record.h"
#include "patterns/pattern.h"

typedef struct {
  pcomm_channel *channel;
  const pcomm_pattern *pattern;
  const pcomm_view *views;
  MPI_Op op; /* MPI_OP_NULL for a halo */
  /* What all the views have in common. */
  pcomm_element element;
  MPI_Count size, extent; /* of the type */
  pcomm_space space;      /* AUTO while all are empty */
  pcomm_op combining;
  pcomm_message envelope; /* and what all the messages have */
  uint8_t *movables;      /* of each whole view, which all its parts belong to */
} recorder;

/* ---- The views ---- */

static pcomm_status check_shape(const recorder *self, size_t number) {
  const pcomm_view *view = &self->views[number], *first = self->views;
  const int dims = self->pattern->dims;
  if (view->rank < dims)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the pattern has %d dimensions, but the view only %d", dims,
                      view->rank);
  for (int d = 0; d < dims; d++)
    if (view->extent[d] != self->pattern->extent[number][d])
      return PCOMM_FAIL(PCOMM_ERR_ARG,
                        "its extent in dimension %d is %zu, but the pattern's is %zu", d,
                        view->extent[d], self->pattern->extent[number][d]);
  if (view->rank != first->rank || memcmp(view->extent + dims, first->extent + dims,
                                          (size_t)(view->rank - dims) * sizeof(size_t)) != 0)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "its further extents differ from the first view's");
  return PCOMM_OK;
}

static pcomm_status check_type(recorder *self, size_t number, pcomm_element element) {
  MPI_Count size, lower, extent;
  PCOMM_TRY(PCOMM_MPI(MPI_Type_size_x, self->views[number].type, &size));
  PCOMM_TRY(PCOMM_MPI(MPI_Type_get_extent_x, self->views[number].type, &lower, &extent));
  if (number && (size != self->size || extent != self->extent ||
                 element.kind != self->element.kind || element.size != self->element.size))
    return PCOMM_FAIL(PCOMM_ERR_ARG, "its type differs from the first view's");
  self->size = size;
  self->extent = extent;
  self->element = element;
  return PCOMM_OK;
}

static pcomm_status check_memory(recorder *self, pcomm_buffer *whole) {
  if (!whole->layout.bytes) return PCOMM_OK;
  for (int d = 0; d < whole->shape.rank; d++)
    if (!whole->shape.stride[d])
      return PCOMM_FAIL(PCOMM_ERR_ARG, "the view has a stride of 0, which only a send may have");
  PCOMM_TRY(pcomm_record_locate(self->channel, whole));
  if (self->space != PCOMM_SPACE_AUTO && self->space != whole->space)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "its kind of memory differs from an earlier view's");
  self->space = whole->space;
  return PCOMM_OK;
}

/* It checks the whole view, so that no part of it can lie out of range. */
static pcomm_status check_view(recorder *self, size_t number) {
  pcomm_buffer whole;
  PCOMM_TRY(pcomm_buffer_from_view(&self->views[number], &whole));
  pcomm_status status = check_shape(self, number);
  if (status == PCOMM_OK) status = check_type(self, number, whole.element);
  if (status == PCOMM_OK) status = check_memory(self, &whole);
  self->movables[number] = whole.movable;
  pcomm_layout_free(&whole.layout);
  return status;
}

/* What neighbours must have alike, beyond what commit compares of any message. */
static uint32_t signature_of(const recorder *self) {
  uint64_t hash = pcomm_scatter((uint64_t)self->pattern->number << 32 |
                                (uint64_t)self->element.size << 8 | self->combining);
  hash = pcomm_scatter(hash + (uint64_t)self->size);
  for (int d = self->pattern->dims; d < self->views->rank; d++)
    hash = pcomm_scatter(hash + self->views->extent[d]);
  return (uint32_t)hash;
}

/* ---- The messages ---- */

static pcomm_status make_box(const recorder *self, const int64_t *words, pcomm_buffer *buffer) {
  pcomm_view view = self->views[*words++];
  uint64_t first = 0; /* in elements; it wraps if strides are negative */
  for (int d = 0; d < self->pattern->dims; d++) {
    first += (uint64_t)*words++ * (uint64_t)view.stride[d];
    view.extent[d] = (size_t)*words++;
  }
  view.data = (void *)((uintptr_t)view.data + first * (uint64_t)self->extent);
  return pcomm_buffer_from_view(&view, buffer);
}

typedef struct {
  const pcomm_layout *point;
  const int64_t *elements;
  int64_t stride;
} gathering;

static pcomm_status get_point(const void *source, size_t number, pcomm_member *member) {
  const gathering *from = source;
  *member = (pcomm_member){from->point, 1, 0, from->elements[number] * from->stride};
  return PCOMM_OK;
}

static pcomm_status make_list(const recorder *self, const pcomm_peer_list *list,
                              pcomm_buffer *buffer) {
  PCOMM_TRY(make_box(self, (int64_t[1 + 2 * PCOMM_MAX_RANK]){0, 0, 1}, buffer));
  pcomm_layout point = buffer->layout;
  buffer->shape = (pcomm_shape){0};
  if (!point.bytes) return PCOMM_OK;
  const uintptr_t base = point.base;
  point.base = 0;
  const int64_t stride = self->views->extent[0] > 1 ? self->views->stride[0] * self->extent : 0;
  const pcomm_members members = {get_point, &(gathering){&point, list->at, stride}, list->count};
  const uint64_t listed = list->count * pcomm_max(1, point.runs);
  const pcomm_status status = self->space == PCOMM_SPACE_DEVICE
                                  ? pcomm_layout_join_evenly(members, listed, &buffer->layout)
                                  : pcomm_layout_join(members, listed, &buffer->layout);
  buffer->layout.base += base;
  pcomm_layout_free(&point);
  return status;
}

/* `op` is NONE for sends. */
static pcomm_status record_lists(const recorder *self, pcomm_flow flow, bool is_send, pcomm_op op) {
  const pcomm_pattern *pattern = self->pattern;
  const pcomm_peer_lists *lists = is_send ? &pattern->sends[flow] : &pattern->receives[flow];
  PCOMM_EACH_LIST (list, *lists)
    for (size_t at = 0; at < list->count;) {
      pcomm_message message = self->envelope;
      message.is_send = is_send;
      message.peer = list->peer;
      message.op = (uint8_t)op;
      message.step = flow == PCOMM_FLOW_RESULT;
      PCOMM_TRY(pattern->is_mesh ? make_list(self, list, &message.buffer)
                                 : make_box(self, list->at + at, &message.buffer));
      message.buffer.movable = self->movables[pattern->is_mesh ? 0 : list->at[at]];
      PCOMM_TRY(pcomm_record_message(self->channel, &message));
      at += pattern->is_mesh ? list->count : pcomm_box_words(pattern->dims);
    }
  return PCOMM_OK;
}

static pcomm_status record_flow(const recorder *self, pcomm_flow flow, pcomm_op op) {
  PCOMM_TRY(record_lists(self, flow, true, PCOMM_OP_NONE));
  return record_lists(self, flow, false, op);
}

/* Whether a op b always has the bits of b op a. A minimum or maximum of floats keeps the first of
 * two zeros, or of two NaNs. */
static bool commutes(const recorder *self) {
  const bool selects = self->combining == PCOMM_OP_MIN || self->combining == PCOMM_OP_MAX;
  const bool integer =
      self->element.kind == PCOMM_KIND_SIGNED || self->element.kind == PCOMM_KIND_UNSIGNED;
  return self->combining != PCOMM_OP_REPLACE && (!selects || integer);
}

/* If the operation commutes, the second copy can keep its value and combine the owner's into it.
 * Most shared points have two copies, and each then needs one addition. */
static pcomm_status record_accumulate(const recorder *self) {
  const pcomm_op op = self->combining;
  PCOMM_TRY(record_flow(self, PCOMM_FLOW_OWNER, PCOMM_OP_REPLACE));
  PCOMM_TRY(record_flow(self, PCOMM_FLOW_OWNER_TO_SECOND, commutes(self) ? op : PCOMM_OP_REPLACE));
  for (pcomm_flow flow = commutes(self) ? PCOMM_FLOW_SECOND : PCOMM_FLOW_SECOND_TO_ITSELF;
       flow <= PCOMM_FLOW_GHOST && op != PCOMM_OP_REPLACE; flow++)
    PCOMM_TRY(record_flow(self, flow, op));
  return record_flow(self, PCOMM_FLOW_RESULT, PCOMM_OP_NONE);
}

static pcomm_status record(recorder *self, bool accumulates) {
  if (!self->pattern) return PCOMM_FAIL(PCOMM_ERR_ARG, "pattern is NULL");
  if (self->pattern->context != pcomm_channel_context(self->channel))
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the pattern and the channel belong to different contexts");
  if (accumulates && self->op == MPI_OP_NULL)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the operation is MPI_OP_NULL");
  /* A mesh with no elements needs no view. */
  if (!self->pattern->count || (!self->views && self->pattern->is_mesh && !**self->pattern->extent))
    return PCOMM_OK;
  if (!self->views) return PCOMM_FAIL(PCOMM_ERR_ARG, "views is NULL");
  PCOMM_TRY(PCOMM_ALLOC(self->movables, self->pattern->count));
  for (size_t i = 0; i < self->pattern->count; i++) {
    const pcomm_status status = check_view(self, i);
    if (status != PCOMM_OK) return PCOMM_FAIL(status, "view %zu: %s", i, pcomm_error_text());
  }
  if (accumulates) PCOMM_TRY(pcomm_op_from_mpi(self->op, self->element, &self->combining));
  self->envelope =
      (pcomm_message){.exact = true,
                      .tag = accumulates ? PCOMM_TAG_PATTERN_ACCUMULATE : PCOMM_TAG_PATTERN_HALO,
                      .signature = signature_of(self),
                      .group = accumulates ? pcomm_record_new_group(self->channel) : 0};
  return accumulates ? record_accumulate(self) : record_flow(self, PCOMM_FLOW_HALO, PCOMM_OP_NONE);
}

static pcomm_status init(const char *call, recorder self, bool accumulates) {
  pcomm_mark mark;
  PCOMM_TRY(pcomm_record_begin(self.channel, call, &mark));
  const pcomm_status status = record(&self, accumulates);
  free(self.movables);
  if (status != PCOMM_OK) pcomm_error_set("%s: %s", call, pcomm_error_text());
  return pcomm_record_end(self.channel, mark, status);
}

pcomm_status pcomm_pattern_halo_init(pcomm_channel *channel, const pcomm_pattern *pattern,
                                     const pcomm_view views[]) {
  return init(__func__, (recorder){channel, pattern, views, .op = MPI_OP_NULL}, false);
}

pcomm_status pcomm_pattern_accumulate_init(pcomm_channel *channel, const pcomm_pattern *pattern,
                                           const pcomm_view views[], MPI_Op op) {
  return init(__func__, (recorder){channel, pattern, views, .op = op}, true);
}
