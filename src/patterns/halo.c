/* A halo is a send and a receive for each direction. A message's tag is the direction in which it
 * travels, which keeps the two neighbours apart even when they are the same rank. */
#include "channel/record.h"

typedef struct {
  const pcomm_context *context;
  const pcomm_view *field;
  const int *width;
  MPI_Op op;              /* MPI_OP_NULL unless ghosts go back to their owners */
  int64_t element_extent; /* in bytes */
  uint8_t movable;        /* the whole field's */
  bool may_repeat;        /* two of the field's elements may share a byte */
  int dims;
  int size[PCOMM_MAX_RANK], periodic[PCOMM_MAX_RANK], place[PCOMM_MAX_RANK];
} halo;

static pcomm_status read_grid(halo *self) {
  MPI_Comm comm = self->context->comm;
  int topology = MPI_UNDEFINED;
  if (self->context->by_id)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "a context by id has no Cartesian communicator; "
                                             "describe the grid with pcomm_pattern_create_grid");
  PCOMM_TRY(PCOMM_MPI(MPI_Topo_test, comm, &topology));
  if (topology != MPI_CART)
    return PCOMM_FAIL(PCOMM_ERR_ARG,
                      "the context's communicator is not Cartesian; make the context "
                      "on one from MPI_Cart_create");
  PCOMM_TRY(PCOMM_MPI(MPI_Cartdim_get, comm, &self->dims));
  if (self->dims > self->field->rank)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the grid has %d dimensions, but the view only %d", self->dims,
                      self->field->rank);
  if (!self->dims) return PCOMM_OK;
  return PCOMM_MPI(MPI_Cart_get, comm, self->dims, self->size, self->periodic, self->place);
}

static pcomm_status check_widths(const halo *self) {
  if (self->dims && !self->width) return PCOMM_FAIL(PCOMM_ERR_ARG, "width is NULL");
  for (int d = 0; d < self->dims; d++) {
    if (self->width[d] < 0)
      return PCOMM_FAIL(PCOMM_ERR_ARG, "the width in dimension %d is %d", d, self->width[d]);
    /* Where nothing travels, the block need not be as thick as its ghosts. */
    bool travels = self->periodic[d] || self->size[d] > 1;
    size_t least = (travels ? 3 : 2) * (size_t)self->width[d];
    if (self->field->extent[d] < least)
      return PCOMM_FAIL(PCOMM_ERR_ARG,
                        "the block is thinner than the width: in dimension %d the extent, ghosts "
                        "included, is %zu, and a width of %d needs %zu",
                        d, self->field->extent[d], self->width[d], least);
  }
  return PCOMM_OK;
}

/* Also checks the whole field, so that no part of it can lie out of range. */
static pcomm_status read_field(const pcomm_channel *channel, halo *self) {
  pcomm_buffer whole;
  MPI_Count lower, extent;
  PCOMM_TRY(pcomm_buffer_from_view(self->field, &whole));
  const pcomm_status found = pcomm_movable_find(channel, &whole);
  self->may_repeat = !whole.layout.bytes || pcomm_layout_may_repeat(&whole.layout);
  pcomm_layout_free(&whole.layout);
  PCOMM_TRY(found);
  self->movable = whole.movable;
  PCOMM_TRY(PCOMM_MPI(MPI_Type_get_extent_x, self->field->type, &lower, &extent));
  self->element_extent = extent;
  return PCOMM_OK;
}

/* The rank that lies `sign` times `step` away. MPI numbers a grid's ranks in row-major order. */
static int neighbour(const halo *self, const int *step, int sign) {
  int rank = 0;
  for (int d = 0; d < self->dims; d++) {
    int place = self->place[d] + sign * step[d];
    if (place < 0 || place == self->size[d]) {
      if (!self->periodic[d]) return MPI_PROC_NULL;
      place = place < 0 ? self->size[d] - 1 : 0;
    }
    rank = rank * self->size[d] + place;
  }
  return rank;
}

/* Cuts a copy of the field's view down to the ghosts on the side that `sign` times `step` points
 * to, or to the owned cells next to them. */
static void cut_border(const halo *self, const int *step, int sign, bool ghosts, pcomm_view *view) {
  const pcomm_view *field = self->field;
  uint64_t first = 0; /* in elements; it wraps if strides are negative */
  for (int d = 0; d < self->dims; d++) {
    size_t width = (size_t)self->width[d], extent = field->extent[d], inset = ghosts ? 0 : width;
    size_t begin = !step[d] ? width : sign * step[d] < 0 ? inset : extent - inset - width;
    first += begin * (uint64_t)field->stride[d];
    view->extent[d] = step[d] ? width : extent - 2 * width;
  }
  view->data = (void *)((uintptr_t)field->data + first * (uint64_t)self->element_extent);
}

/* One `message` serves every direction, since it is large to clear. */
static pcomm_status record_direction(pcomm_channel *channel, const halo *self, const int *step,
                                     int direction, pcomm_message *message) {
  const bool reverse = self->op != MPI_OP_NULL;
  pcomm_view view = *self->field;
  for (int sign = 1; sign >= -1; sign -= 2) {
    message->buffer.movable = self->movable;
    message->is_send = sign > 0;
    message->peer = neighbour(self, step, sign);
    message->tag = PCOMM_TAG_HALO - direction;
    cut_border(self, step, sign, message->is_send == reverse, &view);
    PCOMM_TRY(
        pcomm_record_view(channel, &view, message->is_send ? MPI_OP_NULL : self->op, message));
  }
  return PCOMM_OK;
}

static pcomm_status record_halo(pcomm_channel *channel, halo *self, pcomm_stencil stencil) {
  PCOMM_TRY(read_field(channel, self));
  if (stencil != PCOMM_STENCIL_STAR && stencil != PCOMM_STENCIL_BOX)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the stencil, %d, is not a pcomm_stencil", (int)stencil);
  PCOMM_TRY(read_grid(self));
  PCOMM_TRY(check_widths(self));
  pcomm_message message = {.exact = true, .signature = self->op != MPI_OP_NULL};
  /* Ghosts lie apart from each other and from what is sent, so commit need not compare them. */
  if (self->op == MPI_OP_NULL && !self->may_repeat) message.group = pcomm_record_new_group(channel);
  int directions = 1;
  for (int d = 0; d < self->dims; d++)
    directions *= 3;
  /* A direction's digits in base 3, less one, are its steps; the last dimension's comes last. */
  for (int direction = 0; direction < directions; direction++) {
    int step[PCOMM_MAX_RANK], moves = 0;
    bool empty = false;
    for (int d = self->dims, rest = direction; d-- > 0; rest /= 3) {
      step[d] = rest % 3 - 1;
      moves += step[d] != 0;
      empty |= step[d] && !self->width[d];
    }
    if (moves && !empty && (moves == 1 || stencil == PCOMM_STENCIL_BOX))
      PCOMM_TRY(record_direction(channel, self, step, direction, &message));
  }
  return PCOMM_OK;
}

static pcomm_status init(pcomm_channel *channel, const char *call, halo self,
                         pcomm_stencil stencil) {
  pcomm_mark mark;
  PCOMM_TRY(pcomm_record_begin(channel, call, &mark));
  self.context = pcomm_channel_context(channel);
  pcomm_status status = record_halo(channel, &self, stencil);
  if (status != PCOMM_OK) pcomm_error_set("%s: %s", call, pcomm_error_text());
  return pcomm_record_end(channel, mark, status);
}

pcomm_status pcomm_halo_init(pcomm_channel *channel, const pcomm_view *field, const int width[],
                             pcomm_stencil stencil) {
  return init(channel, __func__, (halo){.field = field, .width = width, .op = MPI_OP_NULL},
              stencil);
}

pcomm_status pcomm_halo_accumulate_init(pcomm_channel *channel, const pcomm_view *field,
                                        const int width[], pcomm_stencil stencil, MPI_Op op) {
  if (op == MPI_OP_NULL)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "%s: the operation is MPI_OP_NULL", __func__);
  return init(channel, __func__, (halo){.field = field, .width = width, .op = op}, stencil);
}
