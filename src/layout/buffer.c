#include "layout/buffer.h"

#include <stdlib.h>

/* No system maps its first page, so data there comes from NULL and relative offsets. */
#define FIRST_ADDRESS 4096

static pcomm_status place(pcomm_buffer *buffer, const void *data, pcomm_status status) {
  pcomm_layout *layout = &buffer->layout;
  layout->base += (uintptr_t)data;
  if (status == PCOMM_OK && layout->bytes) {
    int64_t low, high;
    pcomm_layout_bounds(layout, &low, &high);
    uintptr_t begin = layout->base + (uint64_t)low, end = layout->base + (uint64_t)high;
    if (begin < FIRST_ADDRESS || end < begin || end > (uintptr_t)INT64_MAX)
      status = data ? PCOMM_FAIL(PCOMM_ERR_ARG, "the buffer reaches outside the address space")
                    : PCOMM_FAIL(PCOMM_ERR_ARG, "the buffer is NULL, but not empty");
  }
  if (status != PCOMM_OK) pcomm_layout_free(layout);
  return status;
}

pcomm_status pcomm_buffer_from_type(const void *data, size_t count, MPI_Datatype type,
                                    pcomm_buffer *buffer) {
  int64_t extent;
  *buffer = (pcomm_buffer){0};
  if (data == MPI_IN_PLACE) return PCOMM_FAIL(PCOMM_ERR_ARG, "the buffer is MPI_IN_PLACE");
  PCOMM_TRY(pcomm_datatype_decode(type, &buffer->layout, &buffer->element, &extent));
  return place(buffer, data, pcomm_layout_repeat(&buffer->layout, count, extent));
}

static pcomm_status take_shape(const pcomm_view *view, int64_t extent, pcomm_buffer *buffer) {
  pcomm_shape *shape = &buffer->shape;
  if (pcomm_layout_is_contiguous(&buffer->layout)) shape->unit = buffer->layout.bytes;
  for (int d = 0; d < view->rank; d++) {
    if (view->extent[d] == 1) continue;
    if (!view->extent[d]) pcomm_layout_free(&buffer->layout);
    shape->extent[shape->rank] = view->extent[d];
    if (__builtin_mul_overflow(view->stride[d], extent, &shape->stride[shape->rank++]))
      return PCOMM_FAIL(PCOMM_ERR_ARG, "the view's stride in dimension %d is too large", d);
  }
  for (int d = shape->rank; d-- > 0;)
    PCOMM_TRY(pcomm_layout_repeat(&buffer->layout, shape->extent[d], shape->stride[d]));
  return PCOMM_OK;
}

pcomm_status pcomm_buffer_from_view(const pcomm_view *view, pcomm_buffer *buffer) {
  int64_t extent;
  *buffer = (pcomm_buffer){0};
  PCOMM_TRY(pcomm_view_check(view));
  buffer->space = view->space;
  buffer->shape.is_array = view->rank > 1;
  /* A halo has dozens of views, and usually of plain numbers. */
  if (pcomm_element_of(view->type, &buffer->element))
    buffer->layout.bytes = buffer->layout.item = (uint64_t)(extent = buffer->element.size);
  else
    PCOMM_TRY(pcomm_datatype_decode(view->type, &buffer->layout, &buffer->element, &extent));
  return place(buffer, view->data, take_shape(view, extent, buffer));
}

void pcomm_shape_best_order(const pcomm_shape *shape, uint8_t order[PCOMM_MAX_RANK]) {
  for (int d = 0; d < shape->rank; d++) {
    int at = d;
    for (; at && llabs(shape->stride[order[at - 1]]) < llabs(shape->stride[d]); at--)
      order[at] = order[at - 1];
    order[at] = (uint8_t)d;
  }
}

pcomm_status pcomm_buffer_reorder(pcomm_buffer *buffer, const uint8_t order[PCOMM_MAX_RANK]) {
  const pcomm_shape *shape = &buffer->shape;
  buffer->layout = pcomm_layout_contiguous(buffer->layout.base, shape->unit);
  for (int d = shape->rank; d-- > 0;)
    PCOMM_TRY(
        pcomm_layout_repeat(&buffer->layout, shape->extent[order[d]], shape->stride[order[d]]));
  return PCOMM_OK;
}
