/* <pcomm/kokkos.hpp>: what changes between rounds, sets of channels, allreduce and patterns. */
#include <Kokkos_DualView.hpp>
#include <Kokkos_OffsetView.hpp>

#include "kokkos/support.hpp"

/* The analyser cannot follow the counts of Kokkos, and takes a resize for a leak. */
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks)

/* ---- Movables ---- */

TEST(a_swap_rebinds_and_the_channel_holds_only_the_current_view) {
  Channel halo(context_on_grid(1));
  View<int **> u("u", 4, 3), v("v", 4, 3), spare("spare", 4, 3);
  const size_t field = halo.movable_init(spare);
  halo.halo_init(spare, {1}, PCOMM_STENCIL_STAR);
  for (int round = 1; round <= 4; round++) {
    halo.rebind(field, u); /* the first comes before commit */
    if (round == 1)
      expect_throw(PCOMM_ERR_STATE, "before any rebind", [&] { halo.send_init(u, test_next, 0); });
    each(4, 3, 1, [&](int i, int j, int) { u(i, j) = value(test_rank, round, i, j); });
    Kokkos::deep_copy(v, -1);
    halo.start();
    expect_throw(PCOMM_ERR_STATE, "round open", [&] { halo.rebind(field, v); });
    halo.wait();
    ck_assert_int_eq(u(0, 2), value(test_previous, round, 2, 2));
    ck_assert_int_eq(u(3, 1), value(test_next, round, 1, 1));
    ck_assert(v(0, 2) == -1 && spare(0, 2) == 0);
    ck_assert(u.use_count() == 2 && v.use_count() == 1 && spare.use_count() == 1);
    std::swap(u, v);
  }
  auto refused = [&](const char *text, size_t number, const auto &view) {
    expect_throw(PCOMM_ERR_ARG, text, [&] { halo.rebind(number, view); });
  };
  refused("the channel has 1", 1, u);
  refused("was 4 and is 5", field, View<int **>("longer", 5, 3));
  refused("stride", field, View<int **, Kokkos::LayoutLeft>("left", 4, 3));
  refused("elements", field, View<float **>("floats", 4, 3));
  refused("const", field, View<const int **>(u));
  ck_assert(u.use_count() == 1 && v.use_count() == 2);
}

TEST(a_resized_view_is_rebound) {
  Channel channel(context_on());
  View<int *> cells("cells", 4);
  const size_t movable = channel.movable_init(cells);
  channel.send_init(Kokkos::subview(cells, Range(0, 2)), test_next, 0);
  channel.recv_init(Kokkos::subview(cells, Range(2, 4)), test_previous, 0);
  channel.commit();
  for (int round = 1; round <= 3; round++) {
    const auto mark = [&](int i, int, int) { cells(i) = value(test_rank, round, i); };
    Kokkos::resize(cells, 4 + round);
    expect_throw(PCOMM_ERR_STATE, "rebind it", [&] { channel.start(); });
    channel.rebind(movable, cells);
    each(4 + round, 1, 1, mark);
    channel.exchange();
    ck_assert_int_eq(cells(3), value(test_previous, round, 1));
    ck_assert_int_eq(cells(4), value(test_rank, round, 4));
  }
  Kokkos::resize(cells, 3);
  expect_throw(PCOMM_ERR_ARG, "was 4 and is 3", [&] { channel.rebind(movable, cells); });
}

TEST(movables_share_an_address_and_a_dual_view_is_synced) {
  using Dual = Kokkos::DualView<int *>;
  Channel channel(context_on());
  Dual out("out", 2);
  ck_assert_uint_eq(channel.movable_init(out.view_device()), 0);
  expect_throw(PCOMM_ERR_ARG, "no DualView", [&] { channel.send_init(out, test_next, 0); });
  channel.send_init(out.view_device(), test_next, 0);
  ck_assert_uint_eq(channel.movable_init(out), 1);
  channel.recv_init(out, test_previous, 0);
  for (int round = 1; round <= 2; round++) {
    Dual in("in", 2);
    {
      View<int *> sent("sent", 2); /* only the channel keeps it */
      Kokkos::deep_copy(sent, value(test_rank, round, 0));
      channel.rebind(0, View<const int *>(sent));
    }
    channel.rebind(1, in);
    channel.exchange();
    in.sync_host();
    ck_assert_int_eq(in.view_host()(1), value(test_previous, round, 0));
  }
}

/* ---- Counts ---- */

TEST(counts_count_the_first_dimension) {
  Channel channel(context_on());
  View<int *[3], Kokkos::LayoutLeft> leaving("leaving", 5);
  View<Kokkos::Array<int, 3> *> arriving("arriving", 6);
  View<size_t> sent("sent"), received("received"), nothing("nothing");
  const size_t movable = channel.movable_init(arriving);
  channel.send_init_counted(leaving, sent, test_next, 0);
  channel.recv_init_counted(arriving, received, test_previous, 0);
  channel.recv_init_counted(decltype(leaving)("empty", 0), nothing, MPI_PROC_NULL, 0);
  expect_throw(PCOMM_ERR_ARG, "dimension", [&] { channel.send_init_counted(sent, sent, 0, 1); });
  int round = 0;
  for (int count : {2, 0, 6, 5}) {
    round++;
    Kokkos::realloc(arriving, 6 + round);
    channel.rebind(movable, arriving);
    each(5, 3, 1, [&](int i, int j, int) { leaving(i, j) = value(test_rank, round, i, j); });
    sent() = static_cast<size_t>(count);
    nothing() = 9;
    channel.start();
    if (count > 5)
      expect_throw(PCOMM_ERR_CAPACITY, "above its capacity", [&] { channel.wait(); });
    else
      channel.wait();
    const int wanted = count > 5 ? 0 : count;
    ck_assert(received() == static_cast<size_t>(wanted) && nothing() == 0);
    each(6, 3, 1, [&](int i, int j, int) {
      ck_assert_int_eq(arriving(i)[j], i < wanted ? value(test_previous, round, i, j) : 0);
    });
  }
}

/* ---- Sets ---- */

TEST(commit_all_pairs_across_channels) {
  pcomm::Context context = context_on();
  View<int> out("out"), in("in");
  Channel sends(context), receives(context);
  sends.send_init(out, test_next, 0);
  receives.recv_init(in, test_previous, 0);
  expect_throw(PCOMM_ERR_ARG, "twice", [&] { pcomm::commit_all({sends, sends}); });
  expect_throw(PCOMM_ERR_ARG, "at least one", [] { pcomm::commit_all(std::vector<Channel>()); });
  pcomm::commit_all({sends, receives});
  for (int round = 1; round <= 3; round++) {
    out() = value(test_rank, round, 0);
    sends.start();
    receives.exchange();
    sends.wait();
    ck_assert_int_eq(in(), value(test_previous, round, 0));
  }
}

/* On an open line the ranks differ in their numbers of channels. The second pass makes new ones on
 * a new communicator, which may have the old one's handle, while the old ones live. */
TEST(kokkos_comm_channels_for_each_neighbour) {
  pcomm::Context unused = context_on();
  std::vector<int> neighbours;
  if (test_rank > 0) neighbours.push_back(test_rank - 1);
  if (test_rank < test_size - 1 || test_size == 1) neighbours.push_back(test_next);
  const int count = static_cast<int>(neighbours.size());
  std::vector<pcomm::Channel<>> earlier;
  for (int pass = 0; pass < 2; pass++) {
    MPI_Comm comm;
    auto rank_of = [&](int rank) { return pass ? test_size - 1 - rank : rank; };
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank_of(test_rank), &comm);
    View<int *> out("out", count), in("in", count);
    std::vector<pcomm::Channel<>> channels;
    for (int n = 0; n < count; n++) {
      const int peer = rank_of(neighbours[n]);
      channels.emplace_back(peer, peer, 7, comm);
      channels[n].sendinit(Kokkos::subview(out, n));
      channels[n].recvinit(Kokkos::subview(in, n));
    }
    for (int round = 1; round <= 3; round++) {
      for (int n = 0; n < count; n++)
        out(n) = value(test_rank, round, pass, neighbours[n]);
      for (auto &channel : channels)
        channel.start();
      for (auto &channel : channels)
        channel.wait();
      for (int n = 0; n < count; n++)
        ck_assert_int_eq(in(n), value(neighbours[n], round, pass, test_rank));
    }
    MPI_Comm_free(&comm);
    earlier.insert(earlier.end(), channels.begin(), channels.end());
  }
}

TEST(kokkos_comm_channels_may_be_recorded_after_another_has_started) {
  pcomm::Context unused = context_on();
  View<int *> out("out", 3), in("in", 3);
  auto ring = [] { return Channel(test_next, test_previous, 0, MPI_COMM_WORLD); };
  auto run = [&](const Channel &channel, int n) {
    channel.sendinit(Kokkos::subview(out, n));
    channel.recvinit(Kokkos::subview(in, n));
    out(n) = value(test_rank, n + 1, 0);
    channel.commit();
    channel.exchange();
    ck_assert_int_eq(in(n), value(test_previous, n + 1, 0));
  };
  Channel first = ring(), made_early = ring(), idle = ring();
  ring().sendinit(out); /* it is gone before the commit, and so needs no partner */
  run(first, 0);
  if (test_rank == 0) idle.exchange();
  run(made_early, 1);
  run(ring(), 2);
  first.commit();
}

/* ---- Allreduce ---- */

TEST(allreduce_takes_views_and_plain_values) {
  pcomm::Context context = context_on();
  const Space space;
  const int ranks = test_size, sum_of_ranks = ranks * (ranks - 1) / 2;
  View<double **, Kokkos::LayoutLeft> local("local", 2, 3), total("total", 2, 3);
  View<double> partial("partial");
  Kokkos::DualView<int *> dual("dual", 2);
  for (int round = 1; round <= 3; round++) {
    each(2, 3, 1, [&](int i, int j, int) { local(i, j) = value(0, round, i, j) + test_rank; });
    partial() = round * test_rank;
    double norm = -1;
    context.allreduce(space, local, total, MPI_SUM);
    context.allreduce(space, partial, norm, MPI_SUM);
    const int most = context.allreduce(round + test_rank, MPI_MAX);
    each(2, 3, 1, [&](int i, int j, int) {
      ck_assert_double_eq(total(i, j), ranks * value(0, round, i, j) + sum_of_ranks);
    });
    ck_assert(norm == round * sum_of_ranks && most == round + ranks - 1);

    int pair[2] = {round, test_rank};
    context.allreduce(pair, dual, MPI_SUM);
    context.allreduce(pair, pair, MPI_MIN);
    dual.sync_host();
    ck_assert(dual.view_host()(0) == ranks * round && dual.view_host()(1) == sum_of_ranks);
    ck_assert(pair[0] == round && pair[1] == 0);
    Kokkos::ValLocScalar<double, int> least;
    least.val = test_rank == round % ranks ? -round : 0;
    least.loc = test_rank;
    least = context.allreduce(least, MPI_MINLOC);
    ck_assert(least.val == -round && least.loc == round % ranks);
  }
  auto refused = [&](const char *text, const auto &send, const auto &recv) {
    expect_throw(PCOMM_ERR_ARG, text, [&] { context.allreduce(send, recv, MPI_SUM); });
  };
  const auto row = Kokkos::subview(local, 0, Kokkos::ALL);
  refused("contiguous", row, row);
  refused("one layout", local, View<double **>("right", 2, 3));
  refused("equal elements", local, partial);
  refused("equal elements", 1.5F, partial);
}

/* ---- Patterns ---- */

/* Each rank has two patches of 2 by 3 cells, side by side in x. Fields have 2 variables first. */
TEST(patches_have_their_halos_and_sums) {
  using Field = Kokkos::Experimental::OffsetView<int ***, Kokkos::LayoutLeft, Memory>;
  pcomm::Context context = context_on();
  const int nx = 4 * test_size, ny = 3;
  std::vector<Field> u, sums;
  std::vector<pcomm::Patch> patches;
  for (int x : {4 * test_rank, 4 * test_rank + 2}) {
    for (auto *fields : {&u, &sums})
      fields->push_back(Field("field", {0, 1}, {x - 1, x + 2}, {-1, ny}));
    patches.push_back(pcomm::patch_of(u.back(), {1, 1}, 1));
  }
  Channel channel(context);
  {
    const auto pattern = pcomm::Pattern::grid(context, {nx, 0}, patches, PCOMM_STENCIL_BOX);
    expect_throw(PCOMM_ERR_ARG, "takes 2 views", [&] { channel.halo_init(pattern, u[0], 1); });
    expect_throw(PCOMM_ERR_ARG, "lacks", [&] { channel.halo_init(pattern, u, 2); });
    expect_throw(PCOMM_ERR_ARG, "extent", [&] { channel.halo_init(pattern, u); });
    channel.halo_init(pattern, u, 1);
    channel.accumulate_init(pattern, sums, MPI_SUM, 1);
  }
  for (int round = 1; round <= 3; round++) {
    auto visit = [&](auto action) {
      for (int p = 0; p < 2; p++)
        each(2, 4, 5, [&](int v, int i, int j) {
          const int x = 4 * test_rank + 2 * p + i - 1, y = j - 1;
          const bool inside_y = y >= 0 && y < ny, interior = inside_y && i > 0 && i < 3;
          const int point = inside_y ? value((x + nx) % nx, round, y, v) : -1;
          action(u[p](v, x, y), sums[p](v, x, y), point, interior);
        });
    };
    visit([](int &cell, int &sum, int point, bool interior) {
      cell = interior ? point : -1;
      sum = interior ? point : 2 * point;
    });
    channel.exchange();
    visit([](int &cell, int &sum, int point, bool interior) {
      ck_assert_int_eq(cell, point);
      ck_assert_int_eq(sum, (interior ? 3 : 2) * point);
    });
  }
  if (test_rank == test_size - 1) patches[1].low = {1};
  expect_throw(PCOMM_ERR_ARG, "patch 1 has other dimensions", [&] {
    pcomm::Pattern::grid(context, {nx, 0}, patches, PCOMM_STENCIL_BOX);
  });
  expect_throw(PCOMM_ERR_ARG, "negative", [&] {
    pcomm::Pattern::grid(context, {0}, {{{0}, {-4}, {0}, {0}}}, PCOMM_STENCIL_BOX);
  });
}

/* A ring of nodes. A rank has three, shares the two outer ones, and has a ghost. */
TEST(a_mesh_sums_shared_nodes_and_fills_ghosts) {
  pcomm::Context context = context_on();
  View<int *> ids("ids", 4);
  View<bool *> ghost("ghost", 4);
  View<Kokkos::Array<int, 2> *> force("force", 4);
  View<int *> x("x", 4), y("y", 4);
  each(4, 1, 1, [&](int i, int, int) { ids(i) = (2 * test_rank + i) % (2 * test_size); });
  ghost(3) = true;
  Channel channel(context);
  const auto mesh = pcomm::Pattern::mesh(context, ids, ghost);
  const size_t movable = channel.movable_init(x);
  channel.halo_init(mesh, x);
  channel.accumulate_init(mesh, force, MPI_SUM);
  for (int round = 1; round <= 3; round++) {
    std::swap(x, y);
    channel.rebind(movable, x);
    each(4, 2, 1, [&](int i, int c, int) { force(i)[c] = x(i) = value(test_rank, round, i, c); });
    channel.exchange();
    ck_assert_int_eq(x(3), value(test_next, round, 1, 1));
    ck_assert_int_eq(force(2)[1], value(test_rank, round, 2, 1) + value(test_next, round, 0, 1));
    ck_assert_int_eq(force(1)[0], value(test_rank, round, 1) + value(test_previous, round, 3));
  }
  ck_assert_ptr_nonnull(pcomm::Pattern::mesh(context, ids).get());
  if (test_rank == 0) Kokkos::resize(ghost, 3);
  expect_throw(PCOMM_ERR_ARG, "length", [&] { pcomm::Pattern::mesh(context, ids, ghost); });
  View<uint64_t *> huge("huge", 1);
  huge(0) = uint64_t{1} << 63;
  expect_throw(PCOMM_ERR_ARG, "2^63", [&] { pcomm::Pattern::mesh(context, huge); });
}

// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
