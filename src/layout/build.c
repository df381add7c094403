/* Makes, repeats and frees layouts. */
#include "layout/layout.h"

#include <stdlib.h>

void pcomm_layout_discard(const pcomm_layout *layout) {
  free(layout->offset);
  free(layout->start);
  free(layout->spacing);
}

void pcomm_layout_free(pcomm_layout *layout) {
  pcomm_layout_discard(layout);
  *layout = pcomm_layout_contiguous(layout->base, 0);
}

/* NULL if `from` is, or if memory has run out. */
static void *duplicate(const void *from, size_t bytes) {
  void *to = from ? malloc(bytes) : NULL;
  return to ? memcpy(to, from, bytes) : NULL;
}

pcomm_status pcomm_layout_clone(const pcomm_layout *from, pcomm_layout *to) {
  *to = *from;
  if (!from->runs) return PCOMM_OK;
  to->offset = duplicate(from->offset, from->runs * sizeof *to->offset);
  to->start = duplicate(from->start, (from->runs + 1) * sizeof *to->start);
  to->spacing = duplicate(from->spacing, from->runs * sizeof *to->spacing);
  if (to->offset && !to->start == !from->start && !to->spacing == !from->spacing) return PCOMM_OK;
  pcomm_layout_free(to);
  return PCOMM_NO_MEMORY();
}

pcomm_status pcomm_layout_repeat(pcomm_layout *layout, uint64_t count, int64_t stride) {
  if (!count) pcomm_layout_free(layout);
  if (count <= 1 || !layout->bytes) return PCOMM_OK;
  int64_t low, high, reach, follows;
  uint64_t bytes;
  pcomm_layout_bounds(layout, &low, &high);
  if (__builtin_mul_overflow(layout->bytes, count, &bytes) || bytes > PCOMM_LAYOUT_LIMIT ||
      __builtin_mul_overflow(stride, count - 1, &reach) || reach > PCOMM_LAYOUT_LIMIT - high ||
      reach < -PCOMM_LAYOUT_LIMIT - low)
    return PCOMM_TOO_LARGE();
  uint32_t last = layout->dims - 1;
  if (pcomm_layout_is_contiguous(layout) && stride == (int64_t)layout->item) {
    layout->item = bytes;
  } else if (layout->dims &&
             !__builtin_mul_overflow(layout->stride[last], layout->extent[last], &follows) &&
             stride == follows) {
    layout->extent[last] *= count;
  } else {
    if (layout->dims == PCOMM_LAYOUT_DIMS) PCOMM_TRY(pcomm_layout_list_fastest(layout));
    layout->extent[layout->dims] = count;
    layout->stride[layout->dims++] = stride;
  }
  layout->bytes = bytes;
  return PCOMM_OK;
}
