/* Halos, plain and summing, against what each cell of the whole field should hold. */
#include <stdlib.h>

#include "halo/grid.h"

#define STAR PCOMM_STENCIL_STAR
#define BOX PCOMM_STENCIL_BOX

typedef struct {
  block block;
  int64_t *data, *model; /* the model is in ordinary memory */
  size_t bytes;
  pcomm_view view;
  int name;
} field;

static field field_new(const grid *grid, field_shape shape, int name) {
  field made = {.block = block_of(grid, shape, test_rank), .name = name};
  made.bytes = made.block.cells * sizeof(int64_t);
  made.data = test_alloc(test_path->memory, made.bytes);
  made.model = test_alloc(MEMORY_MALLOC, made.bytes);
  made.view = block_view(&made.block, made.data);
  return made;
}

/* Small enough that sums of products do not overflow. */
static int64_t number(int rank, int round, int name, uint64_t index) {
  return (int64_t)(pattern_word(test_seed(rank, round, name), index) % 2000001) - 1000000;
}

/* Owned cells get a value that any rank can work out; ghosts get one of this rank's. */
static void prepare(field *f, int round) {
  for (size_t i = 0; i < f->block.cells; i++) {
    cell c = block_cell(&f->block, i);
    f->model[i] = c.is_ghost ? number(1 + test_rank, round, f->name, i)
                             : number(0, round, f->name, (uint64_t)c.owner);
  }
  test_write(f->data, f->model, f->bytes);
}

static void expect_filled(field *f, int round) {
  for (size_t i = 0; i < f->block.cells; i++) {
    cell c = block_cell(&f->block, i);
    if (c.owner >= 0) f->model[i] = number(0, round, f->name, (uint64_t)c.owner);
  }
  test_expect_bytes(f->data, f->model, f->bytes);
}

static void expect_combined(field *f, int round, MPI_Op op) {
  int64_t *whole = test_alloc(MEMORY_MALLOC, f->block.all_cells * sizeof *whole);
  for (size_t i = 0; i < f->block.all_cells; i++)
    whole[i] = number(0, round, f->name, i);
  for (int rank = 0; rank < test_size; rank++) {
    block other = block_of(f->block.grid, f->block.shape, rank);
    for (size_t i = 0; i < other.cells; i++) {
      cell c = block_cell(&other, i);
      int64_t ghost = number(1 + rank, round, f->name, i);
      if (c.is_ghost && c.owner >= 0) MPI_Reduce_local(&ghost, &whole[c.owner], 1, MPI_INT64_T, op);
    }
  }
  for (size_t i = 0; i < f->block.cells; i++) {
    cell c = block_cell(&f->block, i);
    if (!c.is_ghost) f->model[i] = whole[c.owner];
  }
  test_expect_bytes(f->data, f->model, f->bytes);
  test_free(whole);
}

/* MPI_OP_NULL gives the plain halo. */
static pcomm_channel *halo_of(const field *f, MPI_Op op) {
  const field_shape *shape = &f->block.shape;
  pcomm_channel *channel = test_channel_on(f->block.grid->context);
  OK(op == MPI_OP_NULL
         ? pcomm_halo_init(channel, &f->view, shape->width, shape->stencil)
         : pcomm_halo_accumulate_init(channel, &f->view, shape->width, shape->stencil, op));
  OK(pcomm_commit(channel));
  bool travels = false;
  for (int d = 0; d < f->block.grid->dims; d++)
    travels |= shape->width[d] && f->block.grid->ranks[d] > 1;
  expect_halo_routes(channel, travels);
  return channel;
}

static void check(const grid *grid, field_shape shape, MPI_Op op) {
  field f = field_new(grid, shape, 0);
  pcomm_channel *channel = halo_of(&f, op);
  for (int round = 1; round <= 3; round++) {
    prepare(&f, round);
    test_round(channel, round);
    op == MPI_OP_NULL ? expect_filled(&f, round) : expect_combined(&f, round, op);
  }
  test_finish(&channel);
}

static void check_both(grid grid, const field_shape *shapes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    check(&grid, shapes[i], MPI_OP_NULL);
    check(&grid, shapes[i], MPI_SUM);
  }
  grid_close(&grid);
}

static const field_shape lines[] = {{{1}, 4, 1, STAR, false}, {{3}, 3, 2, BOX, true}};

TEST_PATHS(a_periodic_ring_gets_each_neighbours_near_edge) {
  check_both(grid_open(1, NULL, 1), lines, TEST_COUNT(lines));
}

TEST_PATHS(an_open_chain_keeps_its_outer_ghosts) {
  check_both(grid_open(1, NULL, 0), lines, TEST_COUNT(lines));
}

TEST_PATHS(a_plane_may_be_periodic_in_one_dimension) {
  static const field_shape shapes[] = {{{2, 1}, 30, 1, BOX, false}, {{1, 2}, 2, 3, STAR, true}};
  check_both(grid_open(2, NULL, 1), shapes, TEST_COUNT(shapes));
  check_both(grid_open(2, (int[]){1, 0}, 1), shapes, 1);
}

TEST_PATHS(a_periodic_box_gets_faces_edges_and_corners) {
  static const field_shape shapes[] = {{{1, 1, 1}, 14, 1, BOX, false},
                                       {{1, 1, 1}, 1, 1, BOX, true},
                                       {{2, 1, 3}, 4, 2, BOX, true},
                                       {{1, 2, 1}, 5, 3, STAR, false}};
  check_both(grid_open(3, NULL, 7), shapes, TEST_COUNT(shapes));
}

TEST_PATHS(a_width_may_be_0) {
  static const field_shape shapes[] = {
      {{0, 2, 1}, 3, 1, BOX, false}, {{1, 0, 0}, 3, 2, STAR, true}, {{0, 0, 0}, 3, 1, BOX, false}};
  check_both(grid_open(3, NULL, 5), shapes, TEST_COUNT(shapes));
}

/* Dimension 0 has one rank, whose block is one cell thick. */
TEST_PATHS(an_open_dimension_of_one_rank_may_be_thinner_than_the_width) {
  static const field_shape shapes[] = {{{2, 1}, 1, 1, BOX, false}, {{3, 1}, 1, 2, STAR, true}};
  check_both(grid_open(2, (int[]){1, 0}, 2), shapes, TEST_COUNT(shapes));
}

/* The first is periodic, and in the second the extent has no room for the ghosts. */
TEST_LOOP(other_thin_blocks_are_refused, 2) {
  grid grid = grid_open(2, (int[]){1, 0}, !_i);
  pcomm_view view = pcomm_view_right(test_alloc(test_path->memory, 120), MPI_DOUBLE, 2,
                                     (size_t[]){_i ? 3 : 5, 3});
  pcomm_channel *channel = test_channel_on(grid.context);
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &view, (int[]){2, 1}, BOX));
  ERROR_SAYS("a width of 2 needs %d", _i ? 4 : 6);
  OK(pcomm_channel_free(&channel));
  grid_close(&grid);
}

TEST_PATHS(a_lattice_has_four_dimensions) {
  check_both(grid_open(4, NULL, 15), &(field_shape){{1, 1, 1, 1}, 2, 2, BOX, false}, 1);
}

TEST_PATHS(a_halo_accumulates_with_other_operations) {
  grid grid = grid_open(2, NULL, 3);
  check(&grid, (field_shape){{2, 2}, 3, 1, BOX, false}, MPI_MAX);
  check(&grid, (field_shape){{2, 2}, 3, 1, STAR, true}, MPI_BXOR);
  grid_close(&grid);
}

static int64_t dot(const field *a, const int64_t *b) {
  int64_t sum = 0, *seen = test_alloc(MEMORY_MALLOC, a->bytes);
  test_read(seen, a->data, a->bytes);
  for (size_t i = 0; i < a->block.cells; i++)
    sum += seen[i] * b[i];
  return test_sum(sum);
}

/* <H x, y> = <x, H* y>, for an x whose ghosts are zero. */
TEST_CASE(the_summing_halo_is_the_adjoint_of_the_plain_one, true, 2, true) {
  grid grid = grid_open(3, NULL, 3);
  field_shape shape = {{2, 1, 2}, 3, 2, _i ? BOX : STAR, false};
  field x = field_new(&grid, shape, 0), y = field_new(&grid, shape, 1);
  pcomm_channel *plain = halo_of(&x, MPI_OP_NULL), *summing = halo_of(&y, MPI_SUM);
  prepare(&x, 1);
  prepare(&y, 1);
  for (size_t i = 0; i < x.block.cells; i++)
    if (block_cell(&x.block, i).is_ghost) x.model[i] = 0;
  test_write(x.data, x.model, x.bytes);
  int64_t before = dot(&x, y.model);
  test_round(plain, 1);
  test_round(summing, 1);
  int64_t forward = dot(&x, y.model), backward = dot(&y, x.model);
  ck_assert_int_eq(forward, backward);
  ck_assert_int_ne(forward, before);
  test_finish(&plain);
  test_finish(&summing);
  grid_close(&grid);
}

TEST_PATHS(fields_and_tagged_messages_share_a_channel) {
  enum { TAGS = 30 };
  grid grid = grid_open(2, NULL, 3);
  field_shape shape = {{1, 2}, 4, 1, BOX, false};
  field u = field_new(&grid, shape, 0), v = field_new(&grid, shape, 1);
  field sum = field_new(&grid, shape, 2);
  int64_t *out = test_alloc(test_path->memory, 8 * TAGS),
          *in = test_alloc(test_path->memory, 8 * TAGS);
  pcomm_channel *channel = test_channel_on(grid.context);
  /* Sends come before the halos and receives after, so a tag in common would pair them wrongly. */
  for (int tag = 0; tag < TAGS; tag++)
    OK(pcomm_send_init(channel, out + tag, 1, MPI_INT64_T, test_next, tag));
  OK(pcomm_halo_init(channel, &u.view, shape.width, BOX));
  OK(pcomm_halo_accumulate_init(channel, &sum.view, shape.width, BOX, MPI_SUM));
  OK(pcomm_halo_init(channel, &v.view, shape.width, BOX));
  for (int tag = 0; tag < TAGS; tag++)
    OK(pcomm_recv_init(channel, in + tag, 1, MPI_INT64_T, test_previous, tag));
  OK(pcomm_commit(channel));
  for (int round = 1; round <= 3; round++) {
    prepare(&u, round);
    prepare(&v, round);
    prepare(&sum, round);
    test_fill(out, 8 * TAGS, test_seed(test_rank, round, 3));
    test_round(channel, round);
    test_expect(in, 8 * TAGS, test_seed(test_previous, round, 3));
    expect_filled(&u, round);
    expect_filled(&v, round);
    expect_combined(&sum, round, MPI_SUM);
  }
  test_finish(&channel);
  grid_close(&grid);
}

TEST_PATHS(neighbours_may_differ_in_layout) {
  grid grid = grid_open(3, NULL, 7);
  check(&grid, (field_shape){{1, 2, 1}, 4, 2, BOX, test_rank % 2}, MPI_OP_NULL);
  grid_close(&grid);
}

TEST(halo_init_refuses_bad_arguments_and_records_nothing) {
  grid grid = grid_open(2, NULL, 3);
  field f = field_new(&grid, (field_shape){{1, 1}, 4, 1, BOX, false}, 0);
  pcomm_view flat = pcomm_view_right(f.data, MPI_INT64_T, 1, f.block.extent);
  pcomm_view bad = pcomm_subview(f.view, 0, 0, 99), thin = pcomm_subview(f.view, 1, 0, 5);
  const int *width = f.block.shape.width;
  pcomm_channel *channel = test_channel_on(grid.context);
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &thin, (int[]){1, 2}, BOX));
  ERROR_SAYS("dimension 1");
  FAILS(PCOMM_ERR_ARG, pcomm_halo_accumulate_init(channel, &thin, (int[]){1, 2}, BOX, MPI_SUM));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &f.view, (int[]){1, -1}, BOX));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &f.view, (int[]){INT32_MAX, 1}, BOX));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &f.view, NULL, BOX));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &f.view, width, (pcomm_stencil)7));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &flat, width, BOX));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &bad, width, BOX));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, NULL, width, BOX));
  FAILS(PCOMM_ERR_ARG, pcomm_halo_accumulate_init(channel, &f.view, width, BOX, MPI_OP_NULL));
  size_t count;
  OK(pcomm_channel_messages(channel, &count));
  ck_assert_uint_eq(count, 0);
  OK(pcomm_channel_free(&channel));
  grid_close(&grid);
}

/* In the first, neighbouring rows share an element. The second field is given twice. */
TEST_LOOP(commit_refuses_ghosts_that_share_memory, 2) {
  grid grid = grid_open(2, NULL, 3);
  pcomm_view view =
      pcomm_view_right(test_alloc(test_path->memory, 288), MPI_DOUBLE, 2, (size_t[]){6, 6});
  view.stride[0] -= !_i;
  pcomm_channel *channel = test_channel_on(grid.context);
  for (int copy = 0; copy <= _i; copy++)
    OK(pcomm_halo_init(channel, &view, (int[]){1, 1}, BOX));
  FAILS(PCOMM_ERR_ARG, pcomm_commit(channel));
  ERROR_SAYS("overlaps");
  OK(pcomm_channel_free(&channel));
  grid_close(&grid);
}

TEST(a_halo_needs_a_cartesian_communicator) {
  pcomm_view view =
      pcomm_view_right(test_alloc(test_path->memory, 80), MPI_DOUBLE, 1, (size_t[]){10});
  pcomm_channel *channel = test_channel();
  FAILS(PCOMM_ERR_ARG, pcomm_halo_init(channel, &view, (int[]){1}, STAR));
  ERROR_SAYS("Cartesian");
  OK(pcomm_channel_free(&channel));
}

TEST_CASE(commit_refuses_halos_that_do_not_fit_together, false, 2, test_size > 1) {
  grid grid = grid_open(2, (int[]){0, 1}, 0);
  /* A face of one row is shorter on rank 1, or rank 1 has no halo at all. */
  size_t extent[] = {6, test_rank == 1 ? 5 : 6};
  pcomm_view view = pcomm_view_right(test_alloc(test_path->memory, 288), MPI_DOUBLE, 2, extent);
  pcomm_channel *channel = test_channel_on(grid.context);
  if (_i == 0 || test_rank != 1) OK(pcomm_halo_init(channel, &view, (int[]){1, 1}, STAR));
  FAILS(PCOMM_ERR_MATCH, pcomm_commit(channel));
  ERROR_SAYS("halo");
  OK(pcomm_channel_free(&channel));
  grid_close(&grid);
}
