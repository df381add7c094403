/* Packs, unpacks, copies and combines host data. */
#include "layout/layout.h"

/* ADD_REAL is COMBINE, where each run is one float or double and the operation is a sum. */
typedef enum { PACK, UNPACK, COMBINE, ADD_REAL } action;

/* A walk over packed bytes. */
typedef struct {
  char *packed;
  pcomm_element element;
  pcomm_op op;
} walk;

PCOMM_INLINE void add_real(char *to, const char *from, uint64_t length) {
  const size_t size = length == sizeof(double) ? sizeof(double) : sizeof(float);
  pcomm_pair left = {0, 0}, right = {0, 0};
  memcpy(&left, to, size);
  memcpy(&right, from, size);
  left = size == 8 ? pcomm_combine_double(left, right, false, PCOMM_OP_SUM)
                   : pcomm_combine_float(left, right, false, PCOMM_OP_SUM);
  memcpy(to, &left, size);
}

/* `count` runs of `length`, which lie `stride` apart or, if there is a list, at its offsets. */
PCOMM_INLINE void move_as(walk *walk, action action, uintptr_t base, int64_t stride,
                          const int64_t *list, uint64_t count, uint64_t length) {
  char *packed = walk->packed;
  for (uint64_t i = 0; i < count; i++, packed += length) {
    char *run = (char *)(base + (list ? (uint64_t)list[i] : i * (uint64_t)stride));
    if (action == PACK) memcpy(packed, run, length);
    if (action == UNPACK) memcpy(run, packed, length);
    if (action == COMBINE) pcomm_combine_bytes(run, packed, length, walk->element, walk->op);
    if (action == ADD_REAL) add_real(run, packed, length);
  }
  walk->packed = packed;
}

PCOMM_INLINE uint64_t move(walk *walk, action action, uintptr_t base, int64_t stride,
                           const int64_t *list, uint64_t count, uint64_t length) {
  /* A mesh's sum is of single numbers, and choosing a loop for each would cost more than it does.
   */
  const bool adds = action == COMBINE && walk->op == PCOMM_OP_SUM && length <= 8 &&
                    walk->element.kind == PCOMM_KIND_FLOAT && walk->element.size == length;
  switch (action == COMBINE && !adds ? 0 : length) {
  case 4: move_as(walk, action == COMBINE ? ADD_REAL : action, base, stride, list, count, 4); break;
  case 8: move_as(walk, action == COMBINE ? ADD_REAL : action, base, stride, list, count, 8); break;
  case 16: move_as(walk, action, base, stride, list, count, 16); break;
  case 24: move_as(walk, action, base, stride, list, count, 24); break;
  case 32: move_as(walk, action, base, stride, list, count, 32); break;
  default: move_as(walk, action, base, stride, list, count, length);
  }
  return count * length;
}

/* Each of these two moves as many whole runs as it can from the one at `address`, which begins at
 * `position`, and returns the bytes moved. */

PCOMM_INLINE uint64_t move_box(walk *walk, action action, const pcomm_layout *layout,
                               uintptr_t address, uint64_t position, uint64_t bytes) {
  uint64_t item = layout->item, rows = layout->extent[0], index = position / item;
  uint64_t row = index % rows, count = pcomm_min(rows - row, bytes / item), planes = 1, moved = 0;
  if (count == rows && layout->dims > 1)
    planes = pcomm_min(layout->extent[1] - index / rows % layout->extent[1], bytes / item / rows);
  for (; planes; planes--, address += (uint64_t)layout->stride[1])
    moved += move(walk, action, address, layout->stride[0], NULL, count, item);
  return moved;
}

PCOMM_INLINE uint64_t move_list(walk *walk, action action, const pcomm_layout *layout,
                                uintptr_t address, uint64_t run, uint64_t bytes) {
  uintptr_t base = address - (uint64_t)layout->offset[run];
  if (layout->run)
    return move(walk, action, base, 0, layout->offset + run,
                pcomm_min(layout->runs - run, bytes / layout->run), layout->run);
  uint64_t begin = layout->start[run];
  for (; run < layout->runs && layout->start[run + 1] - begin <= bytes; run++)
    move_as(walk, action, base, 0, layout->offset + run, 1,
            layout->start[run + 1] - layout->start[run]);
  return layout->start[run] - begin;
}

/* The same for a list with spacing, from the block at `address`, which begins `within` its item. */
PCOMM_INLINE uint64_t move_spaced(walk *walk, action action, const pcomm_layout *layout,
                                  uintptr_t address, uint64_t run, uint64_t within,
                                  uint64_t bytes) {
  pcomm_row row = pcomm_layout_run(layout, run);
  uint64_t skipped = (within - layout->start[run]) / row.length, moved = 0;
  const uintptr_t base = address - skipped * (uint64_t)row.stride - row.address;
  for (;; skipped = 0, row = pcomm_layout_run(layout, run)) {
    uint64_t count = pcomm_min(row.count - skipped, (bytes - moved) / row.length);
    moved += move(walk, action, base + row.address + skipped * (uint64_t)row.stride, row.stride,
                  NULL, count, row.length);
    if (count < row.count - skipped || ++run == layout->runs) return moved;
  }
}

/* Whether `bytes` are all of a layout that is rows in planes, as most of a halo's are. Those need
 * no division, which would cost an edge or a small face more than its copy. */
static bool is_whole_2d(const pcomm_layout *layout, uint64_t bytes) {
  return bytes == layout->bytes && !layout->runs && (layout->dims == 1 || layout->dims == 2);
}

static uint64_t planes_of(const pcomm_layout *layout) {
  return layout->dims == 2 ? layout->extent[1] : 1;
}

PCOMM_INLINE void visit(walk walk, action action, const pcomm_layout *layout, uint64_t position,
                        uint64_t bytes) {
  if (bytes && pcomm_layout_is_contiguous(layout)) {
    move_as(&walk, action, layout->base + position, 0, NULL, 1, bytes);
    return;
  }
  if (is_whole_2d(layout, bytes)) {
    for (uint64_t plane = 0; plane < planes_of(layout); plane++)
      move(&walk, action, layout->base + plane * (uint64_t)layout->stride[1], layout->stride[0],
           NULL, layout->extent[0], layout->item);
    return;
  }
  for (uint64_t left, moved; bytes; position += moved, bytes -= moved) {
    uintptr_t address = pcomm_layout_locate(layout, position, &left);
    uint64_t within = position % layout->item;
    uint64_t run = layout->runs ? pcomm_layout_run_at(layout, within) : 0;
    uint64_t block = layout->runs ? pcomm_layout_run(layout, run).length : layout->item;
    if (left > bytes || left < block)
      move_as(&walk, action, address, 0, NULL, 1, moved = pcomm_min(left, bytes));
    else if (layout->spacing)
      moved = move_spaced(&walk, action, layout, address, run, within, bytes);
    else if (layout->runs)
      moved = move_list(&walk, action, layout, address, run, bytes);
    else
      moved = move_box(&walk, action, layout, address, position, bytes);
  }
}

static void pack(const pcomm_layout *layout, uint64_t position, void *packed, uint64_t bytes) {
  visit((walk){.packed = packed}, PACK, layout, position, bytes);
}

static void unpack(const pcomm_layout *layout, uint64_t position, const void *packed,
                   uint64_t bytes) {
  visit((walk){.packed = (char *)packed}, UNPACK, layout, position, bytes);
}

void pcomm_layout_pack(const pcomm_layout *layout, void *packed, uint64_t bytes) {
  pack(layout, 0, packed, bytes);
}

void pcomm_layout_unpack(const pcomm_layout *layout, const void *packed, uint64_t bytes) {
  unpack(layout, 0, packed, bytes);
}

PCOMM_INLINE void copy_2d_as(const pcomm_layout *to, const pcomm_layout *from, uint64_t item) {
  const uint64_t rows = to->extent[0], planes = planes_of(to);
  const uint64_t to_step = (uint64_t)to->stride[0], from_step = (uint64_t)from->stride[0];
  for (uint64_t plane = 0; plane < planes; plane++) {
    uintptr_t target = to->base + plane * (uint64_t)to->stride[1];
    uintptr_t source = from->base + plane * (uint64_t)from->stride[1];
    for (uint64_t row = 0; row < rows; row++, target += to_step, source += from_step)
      memcpy((void *)target, (const void *)source, item);
  }
}

/* Between two such layouts of one shape. */
static void copy_2d(const pcomm_layout *to, const pcomm_layout *from) {
  switch (to->item) {
  case 4: copy_2d_as(to, from, 4); break;
  case 8: copy_2d_as(to, from, 8); break;
  case 16: copy_2d_as(to, from, 16); break;
  default: copy_2d_as(to, from, to->item);
  }
}

void pcomm_layout_copy(const pcomm_layout *to, const pcomm_layout *from, uint64_t bytes) {
  if (pcomm_layout_is_contiguous(to)) {
    pack(from, 0, (void *)to->base, bytes);
  } else if (pcomm_layout_is_contiguous(from)) {
    unpack(to, 0, (const void *)from->base, bytes);
  } else if (is_whole_2d(to, bytes) && is_whole_2d(from, bytes) && to->item == from->item &&
             to->extent[0] == from->extent[0]) {
    copy_2d(to, from);
  } else {
    _Alignas(64) char bounce[8192]; /* stays in the first-level cache */
    for (uint64_t position = 0; position < bytes; position += sizeof bounce) {
      uint64_t part = pcomm_min(sizeof bounce, bytes - position);
      pack(from, position, bounce, part);
      unpack(to, position, bounce, part);
    }
  }
}

void pcomm_layout_combine(const pcomm_layout *layout, const void *packed, uint64_t bytes,
                          pcomm_element element, pcomm_op op) {
  if (op == PCOMM_OP_NONE || op == PCOMM_OP_REPLACE)
    unpack(layout, 0, packed, bytes);
  else
    visit((walk){(char *)packed, element, op}, COMBINE, layout, 0, bytes);
}
