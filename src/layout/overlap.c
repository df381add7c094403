/* Finds bytes that two accesses share, mostly by arithmetic.
 *
 * Accesses whose address ranges do not meet share nothing. Nor do those whose ranges do not meet
 * modulo some period. The accesses are therefore split into clusters by address, and these again
 * modulo each of their strides. That parts the faces, edges and corners of a halo, at any size.
 * Only a cluster that no period splits is merged block by block, in address order. */
#include "layout/layout.h"

#include <stdlib.h>

#define MOST_PERIODS 12
/* A cluster that is too large to merge is still searched this far, for a better error. */
#define GLANCE_BLOCKS (1 << 16)
/* A list counts as a box for each run, if it has few runs and each stands for many blocks. */
#define FEW_RUNS (1 << 16)
#define MANY_BLOCKS 64

/* An access, or one run of an access's list. */
typedef struct {
  const pcomm_layout *layout;
  size_t index;
  pcomm_use use;
  uint32_t group;
  bool may_repeat; /* it writes, and its strides do not prove that it writes each byte once */
  uintptr_t low, high;
} footprint;

/* Covers a footprint's addresses, or their remainders by some period. */
typedef struct {
  uint64_t begin, end;
  const footprint *of;
} range;

/* A footprint's blocks, in address order. */
typedef struct {
  const footprint *of;
  pcomm_layout layout; /* borrows its lists */
  struct block {
    uintptr_t begin, end;
  } * sorted;           /* NULL if `layout` has them in order */
  uint64_t next, last;  /* positions in the one, or indices into the other */
  uintptr_t begin, end; /* of the current block */
} cursor;

#define BIT(use) (1U << PCOMM_USE_##use)

/* Whether a use conflicts with any of a set, which has a bit for each. */
static bool clash(pcomm_use use, unsigned others) {
  static const unsigned allowed[PCOMM_USE_COUNT] = {
      [PCOMM_USE_READ] = BIT(READ) | BIT(SEND) | BIT(SEND_ON_HOST),
      [PCOMM_USE_SEND] = BIT(READ) | BIT(SEND) | BIT(SEND_ON_HOST) | BIT(COMBINE),
      [PCOMM_USE_SEND_ON_HOST] = BIT(READ) | BIT(SEND) | BIT(SEND_ON_HOST) | BIT(COMBINE_ON_HOST),
      [PCOMM_USE_COMBINE] = BIT(SEND) | BIT(COMBINE),
      [PCOMM_USE_COMBINE_ON_HOST] = BIT(SEND_ON_HOST) | BIT(COMBINE_ON_HOST)};
  return others & ~allowed[use];
}

static bool same_group(const footprint *a, const footprint *b) {
  return a->group && a->group == b->group;
}

/* The same bytes, with positive strides in ascending order. */
static void straighten(pcomm_layout *layout, pcomm_use use) {
  uint32_t dims = 0;
  layout->bytes = layout->item;
  for (uint32_t d = 0; d < layout->dims; d++) {
    uint64_t extent = layout->extent[d];
    int64_t stride = layout->stride[d];
    if (!stride && use != PCOMM_USE_WRITE) continue;
    if (!stride) extent = 2; /* one repeat is enough to conflict */
    layout->bytes *= extent;
    if (stride < 0) layout->base += (uint64_t)stride * (extent - 1);
    uint32_t at = dims++;
    for (; at && layout->stride[at - 1] > llabs(stride); at--) {
      layout->stride[at] = layout->stride[at - 1];
      layout->extent[at] = layout->extent[at - 1];
    }
    layout->stride[at] = llabs(stride);
    layout->extent[at] = extent;
  }
  layout->dims = dims;
}

/* Whether its blocks are disjoint, and come in address order. */
static bool ascends(const pcomm_layout *layout) {
  int64_t end = layout->runs ? layout->offset[0] : (int64_t)layout->item;
  for (uint64_t run = 0; run < layout->runs; run++) {
    pcomm_row row = pcomm_layout_run(layout, run);
    if ((int64_t)row.address < end || (row.count > 1 && row.stride < (int64_t)row.length))
      return false;
    end = (int64_t)(row.address + row.length) + row.stride * (int64_t)(row.count - 1);
  }
  int64_t span = end - (layout->runs ? layout->offset[0] : 0);
  for (uint32_t d = 0; d < layout->dims; d++) {
    if (layout->stride[d] < span) return false;
    span += layout->stride[d] * (int64_t)(layout->extent[d] - 1);
  }
  return true;
}

bool pcomm_layout_may_repeat(const pcomm_layout *layout) {
  if (ascends(layout)) return false;
  pcomm_layout straight = *layout;
  straighten(&straight, PCOMM_USE_WRITE);
  return !ascends(&straight);
}

/* ---- Merging block by block ---- */

static int by_address(const void *left, const void *right) {
  return PCOMM_COMPARE(((const struct block *)left)->begin, ((const struct block *)right)->begin);
}

static pcomm_status sort_blocks(cursor *c) {
  PCOMM_TRY(PCOMM_ALLOC(c->sorted, pcomm_layout_blocks(&c->layout, PCOMM_NO_LONG_ROW)));
  c->last = 0;
  for (uint64_t position = 0, bytes; position < c->layout.bytes; position += bytes) {
    uintptr_t begin = pcomm_layout_locate(&c->layout, position, &bytes);
    c->sorted[c->last++] = (struct block){begin, begin + bytes};
  }
  qsort(c->sorted, c->last, sizeof *c->sorted, by_address);
  return PCOMM_OK;
}

static bool advance(cursor *c) {
  if (c->next == c->last) return false;
  if (c->sorted) {
    c->begin = c->sorted[c->next].begin;
    c->end = c->sorted[c->next++].end;
  } else {
    uint64_t bytes;
    c->begin = pcomm_layout_locate(&c->layout, c->next, &bytes);
    c->end = c->begin + bytes;
    c->next += bytes;
  }
  return true;
}

static void sift(cursor **heap, size_t count) {
  for (size_t at = 0, child; (child = 2 * at + 1) < count; at = child) {
    if (child + 1 < count && heap[child + 1]->begin < heap[child]->begin) child++;
    if (heap[at]->begin <= heap[child]->begin) return;
    cursor *parent = heap[at];
    heap[at] = heap[child];
    heap[child] = parent;
  }
}

/* Of one use's blocks so far: the one that ends last, and the last of any other group. */
typedef struct {
  struct reach {
    uintptr_t end;
    const footprint *of;
  } best, second;
} frontier;

static void extend(frontier *its, const cursor *c) {
  const struct reach next = {c->end, c->of};
  const bool rival = its->best.of && !same_group(its->best.of, c->of);
  if (next.end > its->best.end) {
    if (rival) its->second = its->best;
    its->best = next;
  } else if (rival && next.end > its->second.end) {
    its->second = next;
  }
}

/* Looks at the lowest `blocks` of all the cursors' blocks. */
static void merge(cursor **heap, size_t count, uint64_t blocks, pcomm_conflict *conflict) {
  frontier furthest[PCOMM_USE_COUNT] = {0};
  for (; count && blocks; blocks--) {
    cursor *c = heap[0];
    const footprint *of = c->of;
    for (pcomm_use use = 0; use < PCOMM_USE_COUNT; use++) {
      const struct reach *last = &furthest[use].best;
      if (c->begin < last->end && same_group(last->of, of)) last = &furthest[use].second;
      if (c->begin >= last->end || !clash(of->use, 1U << use)) continue;
      size_t other = last->of->index;
      *conflict = (pcomm_conflict){true, pcomm_min(other, of->index), pcomm_max(other, of->index)};
      return;
    }
    extend(&furthest[of->use], c);
    if (!advance(c)) heap[0] = heap[--count];
    sift(heap, count);
  }
}

/* The ranges are in address order, which makes their cursors a heap. */
static pcomm_status compare_with(const range *ranges, size_t count, cursor *cursors, cursor **heap,
                                 pcomm_conflict *conflict) {
  uint64_t unlisted = 0;
  for (size_t i = 0; i < count; i++) {
    cursor *c = &cursors[i];
    *c = (cursor){.of = ranges[i].of, .layout = *ranges[i].of->layout};
    straighten(&c->layout, c->of->use);
    c->last = c->layout.bytes;
    uint64_t blocks = pcomm_layout_blocks(&c->layout, PCOMM_NO_LONG_ROW);
    unlisted += pcomm_min(blocks - pcomm_max(c->layout.runs, 1), PCOMM_LIST_LIMIT + 1);
  }
  const bool too_many = unlisted > PCOMM_LIST_LIMIT;
  size_t used = 0;
  for (cursor *c = cursors; c < cursors + count; c++) {
    if (!ascends(&c->layout)) {
      if (too_many) continue;
      PCOMM_TRY(sort_blocks(c));
    }
    if (advance(c)) heap[used++] = c;
  }
  merge(heap, used, too_many ? GLANCE_BLOCKS : UINT64_MAX, conflict);
  if (!too_many || conflict->found) return PCOMM_OK;
  return PCOMM_FAIL(
      PCOMM_ERR_UNSUPPORTED,
      "buffers interleave so irregularly that checking them for overlap would compare "
      "more than 2^26 blocks, beyond those that their datatypes list");
}

static pcomm_status compare_blocks(const range *ranges, size_t count, pcomm_conflict *conflict) {
  cursor *cursors, **heap;
  PCOMM_TRY(PCOMM_ALLOC(cursors, count));
  pcomm_status status = PCOMM_ALLOC(heap, count);
  if (status == PCOMM_OK) status = compare_with(ranges, count, cursors, heap, conflict);
  for (size_t i = 0; i < count; i++)
    free(cursors[i].sorted);
  free(cursors);
  free(heap);
  return status;
}

/* ---- Splitting into clusters ---- */

static int by_begin(const void *left, const void *right) {
  const range *a = left, *b = right;
  return a->begin != b->begin ? PCOMM_COMPARE(a->begin, b->begin) : PCOMM_COMPARE(a->of, b->of);
}

static void sort_ranges(range *ranges, size_t count) {
  pcomm_sort(ranges, count, sizeof *ranges, by_begin);
}

static void sort_by_address(range *ranges, size_t count) {
  for (range *next = ranges; next < ranges + count; next++) {
    next->begin = next->of->low;
    next->end = next->of->high;
  }
  sort_ranges(ranges, count);
}

/* Remainders lie on a circle. This cuts it where no range covers it, and sorts from there. False if
 * there is no such place. */
static bool sort_by_remainder(range *ranges, size_t count, uint64_t period) {
  uint64_t furthest = period;
  for (range *next = ranges; next < ranges + count; next++) {
    const pcomm_layout *layout = next->of->layout;
    next->begin = next->of->low % period;
    next->end = next->begin + (next->of->high - next->of->low);
    for (uint32_t d = 0; d < layout->dims; d++) {
      uint64_t stride = (uint64_t)llabs(layout->stride[d]);
      if (stride % period == 0) next->end -= stride * (layout->extent[d] - 1);
    }
    furthest = pcomm_max(furthest, next->end);
  }
  sort_ranges(ranges, count);
  size_t wrapped = 0;
  for (uint64_t end = furthest - period; wrapped < count && ranges[wrapped].begin < end;
       wrapped++) {
    end = pcomm_max(end, ranges[wrapped].end);
    ranges[wrapped].begin += period;
    ranges[wrapped].end += period;
  }
  if (wrapped && wrapped < count) sort_ranges(ranges, count);
  return wrapped < count;
}

/* The largest stride below `period`, or of all if that is 0; then the strides' common divisor; then
 * 0. */
static uint64_t next_period(const range *ranges, size_t count, uint64_t period) {
  uint64_t largest = 0, common = 0;
  for (const range *next = ranges; next < ranges + count; next++)
    for (uint32_t d = 0; d < next->of->layout->dims; d++) {
      uint64_t stride = (uint64_t)llabs(next->of->layout->stride[d]);
      if (stride > largest && (stride < period || !period)) largest = stride;
      if (!largest) common = pcomm_common_divisor(stride, common);
    }
  return largest ? largest : common < period ? common : 0;
}

/* Splits the ranges modulo `period`, or by address if that is 0, and searches each cluster that
 * could hold a conflict. The last split is by address again, with no `tries` left. */
static pcomm_status search(range *ranges, size_t count, uint64_t period, int tries,
                           pcomm_conflict *conflict) {
  bool splits = true;
  if (period)
    splits = sort_by_remainder(ranges, count, period);
  else
    sort_by_address(ranges, count);
  for (size_t first = 0, next; first < count && !conflict->found; first = next) {
    range *cluster = &ranges[first];
    bool suspect = cluster->of->may_repeat, one_group = cluster->of->group;
    unsigned uses = 1U << cluster->of->use;
    uint64_t end = splits ? cluster->end : UINT64_MAX;
    for (next = first + 1; next < count && ranges[next].begin < end; next++) {
      end = pcomm_max(end, ranges[next].end);
      suspect |= clash(ranges[next].of->use, uses);
      uses |= 1U << ranges[next].of->use;
      one_group &= same_group(cluster->of, ranges[next].of);
    }
    if (!suspect || one_group) continue;
    const size_t size = next - first;
    const uint64_t finer = tries > 1 && size > 1 ? next_period(cluster, size, period) : 0;
    PCOMM_TRY(finer || period ? search(cluster, size, finer, finer ? tries - 1 : 0, conflict)
                              : compare_blocks(cluster, size, conflict));
  }
  return PCOMM_OK;
}

/* ---- Footprints ---- */

static bool goes_by_runs(const pcomm_layout *layout) {
  return layout->runs && layout->runs <= FEW_RUNS && layout->dims < PCOMM_LAYOUT_DIMS &&
         pcomm_layout_blocks(layout, PCOMM_NO_LONG_ROW) / layout->runs >= MANY_BLOCKS;
}

/* One run, in every item of its layout. */
static pcomm_layout box_of_run(const pcomm_layout *layout, uint64_t run) {
  const pcomm_row row = pcomm_layout_run(layout, run);
  pcomm_layout box = pcomm_layout_contiguous(layout->base + row.address, row.length);
  box.bytes *= row.count * (layout->bytes / layout->item);
  box.dims = layout->dims;
  memcpy(box.extent, layout->extent, sizeof box.extent);
  memcpy(box.stride, layout->stride, sizeof box.stride);
  if (row.count > 1) {
    box.extent[box.dims] = row.count;
    box.stride[box.dims++] = row.stride;
  }
  return box;
}

static footprint footprint_of(const pcomm_layout *layout, size_t index, pcomm_access access) {
  int64_t low, high;
  pcomm_layout_bounds(layout, &low, &high);
  return (footprint){layout,
                     index,
                     access.use,
                     access.group,
                     access.use == PCOMM_USE_WRITE && pcomm_layout_may_repeat(layout),
                     layout->base + (uint64_t)low,
                     layout->base + (uint64_t)high};
}

pcomm_status pcomm_find_conflict(const pcomm_access *accesses, size_t count,
                                 pcomm_conflict *conflict) {
  *conflict = (pcomm_conflict){0};
  size_t runs = 0, used = 0;
  for (size_t i = 0; i < count; i++)
    if (goes_by_runs(accesses[i].layout)) runs += accesses[i].layout->runs;
  if (!count) return PCOMM_OK;
  footprint *footprints =
      malloc((count + runs) * (sizeof(footprint) + sizeof(range)) + runs * sizeof(pcomm_layout));
  if (!footprints) return PCOMM_NO_MEMORY();
  range *ranges = (range *)(footprints + count + runs);
  pcomm_layout *box = (pcomm_layout *)(ranges + count + runs);
  for (size_t i = 0; i < count; i++) {
    const pcomm_layout *layout = accesses[i].layout;
    if (goes_by_runs(layout)) {
      for (uint64_t run = 0; run < layout->runs; run++, box++) {
        *box = box_of_run(layout, run);
        footprints[used++] = footprint_of(box, i, accesses[i]);
      }
    } else if (layout->bytes) {
      footprints[used++] = footprint_of(layout, i, accesses[i]);
    }
  }
  for (size_t i = 0; i < used; i++)
    ranges[i].of = &footprints[i];
  pcomm_status status = search(ranges, used, 0, MOST_PERIODS, conflict);
  free(footprints);
  return status;
}
