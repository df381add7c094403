/* Building and walking layouts on the host. The type is in <pcomm/detail/layout.h>. */
#ifndef PCOMM_LAYOUT_LAYOUT_H
#define PCOMM_LAYOUT_LAYOUT_H

#include <pcomm/detail/layout.h>
#include <pcomm/detail/reduce.h>

#include "base/array.h"

/* A layout spans at most this many bytes, so that no sum of offsets overflows. */
#define PCOMM_LAYOUT_LIMIT (INT64_C(1) << 60)
#define PCOMM_TOO_LARGE()                                                                          \
  PCOMM_FAIL(PCOMM_ERR_ARG, "the buffer would hold or span more than 2^60 bytes")

/* How many runs may be listed, or blocks compared for overlap, beyond those that the program itself
 * has listed. */
#define PCOMM_LIST_LIMIT (UINT64_C(1) << 26)

/* ---- Building: build.c. A layout owns its lists. One that fails to change stays valid. ---- */

static inline pcomm_layout pcomm_layout_contiguous(uintptr_t base, uint64_t bytes) {
  return (pcomm_layout){.base = base, .bytes = bytes, .item = bytes};
}

/* Makes the layout `count` copies of itself, `stride` bytes apart. */
pcomm_status pcomm_layout_repeat(pcomm_layout *layout, uint64_t count, int64_t stride);
pcomm_status pcomm_layout_clone(const pcomm_layout *from, pcomm_layout *to);
/* The first leaves an empty layout. The second is quicker, for one that is never used again. */
void pcomm_layout_free(pcomm_layout *layout);
void pcomm_layout_discard(const pcomm_layout *layout);

/* ---- Lists: list.c ---- */

/* `count` copies of a layout, `stride` bytes apart, of which the first is moved by `offset`. */
typedef struct {
  const pcomm_layout *layout;
  uint64_t count;
  int64_t stride, offset;
} pcomm_member;

/* Members that are made on demand, since an index list may have millions. */
typedef struct {
  pcomm_status (*get)(const void *source, size_t number, pcomm_member *member);
  const void *source;
  size_t count;
} pcomm_members;

pcomm_members pcomm_members_of(const pcomm_member *array, size_t count);

/* The layout of the members one after another: a box if they form one, and otherwise a list. It may
 * have `listed` runs more than PCOMM_LIST_LIMIT. After a failure there is nothing to free. */
pcomm_status pcomm_layout_join(pcomm_members members, uint64_t listed, pcomm_layout *layout);
/* The same for members of one size, which then stay runs of one length. A GPU needs that for speed,
 * and the host is quicker with the longest runs. */
pcomm_status pcomm_layout_join_evenly(pcomm_members members, uint64_t listed, pcomm_layout *layout);
/* Takes a layout's fastest dimension into its list, to make room for another. */
pcomm_status pcomm_layout_list_fastest(pcomm_layout *layout);

/* ---- Properties: measure.c ---- */

static inline bool pcomm_layout_is_contiguous(const pcomm_layout *layout) {
  return !layout->dims && !layout->runs;
}

/* `count` blocks of `length` contiguous bytes, `stride` apart. */
typedef struct {
  uintptr_t address;
  uint64_t count, length;
  int64_t stride;
} pcomm_row;

/* The row that begins at `position`: a box's fastest dimension, or one run of a list. To visit all
 * of a layout, begin at 0 and add each row's `count * length`, up to `bytes`. */
pcomm_row pcomm_layout_row(const pcomm_layout *layout, uint64_t position);

/* One run of a list, with its offset from the item as its address. */
static inline pcomm_row pcomm_layout_run(const pcomm_layout *layout, uint64_t run) {
  uint64_t bytes = pcomm_layout_run_start(layout, run + 1) - pcomm_layout_run_start(layout, run);
  if (!layout->spacing) return (pcomm_row){(uintptr_t)layout->offset[run], 1, bytes, 0};
  pcomm_spacing spacing = layout->spacing[run];
  return (pcomm_row){(uintptr_t)layout->offset[run], bytes / spacing.length, spacing.length,
                     spacing.stride};
}

/* How many blocks it has, if a row of `long_row` or more counts as one. */
uint64_t pcomm_layout_blocks(const pcomm_layout *layout, uint64_t long_row);
#define PCOMM_NO_LONG_ROW UINT64_MAX

/* The offsets from `base` of its lowest byte and of the one after its highest. */
void pcomm_layout_bounds(const pcomm_layout *layout, int64_t *low, int64_t *high);

/* The widest word, of 1 to 16 bytes, that is aligned and whole at every multiple of its width. The
 * end of a contiguous layout does not count. */
uint32_t pcomm_layout_word(const pcomm_layout *layout);

static inline uint64_t pcomm_common_divisor(uint64_t a, uint64_t b) {
  while (b) {
    uint64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

/* For a divisor of 1 to 2^31. */
pcomm_divider pcomm_divider_for(uint32_t divisor);

/* The window over 1 to 2^30 `bytes` from `position`. It may point to `on_device`, the GPU's copy of
 * the layout, or into `device_offsets`, the GPU's copy of its offsets. */
pcomm_window pcomm_layout_window(const pcomm_layout *layout, uint64_t position, uint64_t bytes,
                                 const pcomm_layout *on_device, const int64_t *device_offsets);

/* ---- Moving host data: copy.c. Each takes the first `bytes` of the layout. ---- */

void pcomm_layout_pack(const pcomm_layout *layout, void *packed, uint64_t bytes);
void pcomm_layout_unpack(const pcomm_layout *layout, const void *packed, uint64_t bytes);
void pcomm_layout_copy(const pcomm_layout *to, const pcomm_layout *from, uint64_t bytes);
/* Combines packed elements into the layout, in order. */
void pcomm_layout_combine(const pcomm_layout *layout, const void *packed, uint64_t bytes,
                          pcomm_element element, pcomm_op op);

/* combine.c: the same for contiguous bytes that do not overlap, and any operation that computes. */
void pcomm_combine_bytes(char *to, const char *from, uint64_t bytes, pcomm_element element,
                         pcomm_op op);

/* ---- Overlap: overlap.c ---- */

/* A send is read before its own side's accumulates apply, so the two may overlap. Nothing orders
 * the host's work against a device's, so those are different uses. */
typedef enum {
  PCOMM_USE_READ, /* at any time in a round */
  PCOMM_USE_WRITE,
  PCOMM_USE_SEND,
  PCOMM_USE_SEND_ON_HOST,
  PCOMM_USE_COMBINE,
  PCOMM_USE_COMBINE_ON_HOST,
  PCOMM_USE_COUNT
} pcomm_use;

typedef struct {
  const pcomm_layout *layout;
  pcomm_use use;
  uint32_t group; /* accesses with the same one never conflict, unless it is 0 */
} pcomm_access;

typedef struct {
  bool found;
  size_t first, second; /* the same, if an access conflicts with itself */
} pcomm_conflict;

/* False if its strides prove that it holds no byte twice. */
bool pcomm_layout_may_repeat(const pcomm_layout *layout);

/* Looks for a byte that two accesses share, where their uses do not allow it. Exact.
 * PCOMM_ERR_UNSUPPORTED if that would mean comparing more than PCOMM_LIST_LIMIT blocks. */
pcomm_status pcomm_find_conflict(const pcomm_access *accesses, size_t count,
                                 pcomm_conflict *conflict);

#endif
