/* <pcomm/kokkos.hpp>: the kinds of view, and the kinds of element. */
#include <Kokkos_DualView.hpp>
#include <Kokkos_DynRankView.hpp>
#include <Kokkos_DynamicView.hpp>
#include <Kokkos_OffsetView.hpp>

#include "kokkos/support.hpp"

namespace {

using Left = Kokkos::LayoutLeft;

struct Handmade {
  int id = 0;
  double x = 0;
  Handmade() = default;
  KOKKOS_FUNCTION Handmade(int i) : id(i), x(-i) {}
  KOKKOS_FUNCTION Handmade(const Handmade &other) : id(other.id), x(other.x) {}
  Handmade &operator=(const Handmade &) = default;
};

struct Vector {
  float x = 0, y = 0;
  KOKKOS_FUNCTION ~Vector() {}
};

struct Tagged {
  int tag = 0;
  KOKKOS_FUNCTION ~Tagged() {}
};

} // namespace

template <> struct pcomm::component_of<Vector> { using type = float; };
template <> struct pcomm::is_plain_data<Tagged> : std::true_type {};
static_assert(!pcomm::is_plain_data<std::string>() && !pcomm::is_plain_data<View<int *>>());

/* ---- Views ---- */

TEST(offset_and_dyn_rank_views_pair_with_views) {
  Channel channel(context_on_grid(1));
  Kokkos::Experimental::OffsetView<int **, Left, Memory> out("out", {-2, 1}, {5, 7});
  Kokkos::Experimental::OffsetView<int *, Memory> line("line", {-1, 3});
  Kokkos::DynRankView<int, Kokkos::LayoutRight, Memory> in("in", 4, 3), one("one");
  Kokkos::DynRankView<int, Left, Memory> box("box", 4, 2, 3);
  View<int **> plain("plain", 4, 3);
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  channel.send_init(out, test_next, 1);
  channel.recv_init(Kokkos::subview(box, Kokkos::ALL, 1, Kokkos::ALL), test_previous, 1);
  channel.send_init(out, test_next, 2);
  channel.recv_init(plain, test_previous, 2);
  channel.allreduce_init(one, one, MPI_SUM);
  channel.halo_init(line, {1}, PCOMM_STENCIL_STAR);
  ck_assert_int_eq(pcomm::make_view(in).rank, 2);
  for (int round = 1; round <= 3; round++) {
    each(4, 3, 1, [&](int i, int j, int) { out(i - 2, j + 5) = value(test_rank, round, i, j); });
    for (int i = 0; i < 3; i++)
      line(i) = value(test_rank, round, i);
    one() = round;
    channel.exchange();
    each(4, 3, 1, [&](int i, int j, int) {
      int wanted = value(test_previous, round, i, j);
      ck_assert(in(i, j) == wanted && plain(i, j) == wanted);
      ck_assert(box(i, 1, j) == wanted && box(i, 0, j) == 0);
    });
    ck_assert(line(-1) == value(test_previous, round, 2) && line(3) == value(test_next, round, 0));
    ck_assert_int_eq(one(), round * test_size);
  }
}

TEST(a_dual_view_is_synced_and_marked) {
  Channel channel(context_on());
  Kokkos::DualView<int *> out("out", 2), in("in", 2), probe("probe", 1);
  /* In recent versions, a DualView whose two sides are one memory keeps no marks. */
  probe.modify_device();
  const bool has_marks = probe.need_sync_host();
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  for (int round = 1; round <= 4; round++) {
    out.view_host()(1) = value(test_rank, round, 0);
    out.modify_host();
    if (round % 2) {
      channel.exchange();
    } else {
      channel.start();
      channel.wait();
    }
    ck_assert(!out.need_sync_device() && !out.need_sync_host());
    ck_assert(in.need_sync_host() == has_marks);
    in.sync_host();
    ck_assert_int_eq(in.view_host()(1), value(test_previous, round, 0));
    channel.wait();
    ck_assert(!in.need_sync_host());
  }
}

TEST(a_dynamic_view_travels_across_its_chunks) {
  using Dynamic = Kokkos::Experimental::DynamicView<int *, Kokkos::HostSpace>;
  Channel channel(context_on());
  Dynamic out("out", 4, 64), in("in", 8, 64), sum("sum", 4, 64), none("none", 4, 64);
  out.resize_serial(13);
  in.resize_serial(15);
  sum.resize_serial(6);
  in(13) = -1;
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  channel.send_init(none, test_next, 1);
  channel.recv_init(none, test_previous, 1);
  channel.allreduce_init(sum, sum, MPI_SUM);
  for (int round = 1; round <= 3; round++) {
    for (int i = 0; i < 13; i++) {
      out(i) = value(test_rank, round, 0, 0, i);
      sum(i % 6) = round + i % 6;
    }
    channel.exchange();
    for (int i = 0; i < 13; i++) {
      ck_assert_int_eq(in(i), value(test_previous, round, 0, 0, i));
      ck_assert_int_eq(sum(i % 6), (round + i % 6) * test_size);
    }
    ck_assert_int_eq(in(13), -1);
  }
  out.resize_serial(3);
  expect_throw(PCOMM_ERR_STATE, "has been resized", [&] { channel.start(); });
}

#ifdef KOKKOS_ENABLE_IMPL_MDSPAN
constexpr bool has_mdspan = true;
#else
constexpr bool has_mdspan = false;
#endif

TEST_IF(an_mdspan_of_any_strided_layout_travels, has_mdspan) {
#ifdef KOKKOS_ENABLE_IMPL_MDSPAN
  using Extents = Kokkos::dextents<int, 2>;
  Channel channel(context_on());
  int sent[12], sparse[24] = {}, one = 0;
  View<int **> plain("plain", 4, 3);
  Kokkos::mdspan<const int, Kokkos::extents<size_t, 4, 3>, Kokkos::layout_left> out(sent);
  Kokkos::layout_stride::mapping<Extents> every_other(Extents(4, 3), std::array<int, 2>{6, 2});
  Kokkos::mdspan<int, Extents, Kokkos::layout_stride> in(sparse, every_other);
  Kokkos::mdspan<int, Kokkos::extents<int>> scalar(&one);
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  channel.send_init(out, test_next, 1);
  channel.recv_init(plain.to_mdspan(), test_previous, 1);
  channel.allreduce_init(scalar, scalar, MPI_SUM);
  for (int round = 1; round <= 3; round++) {
    each(4, 3, 1, [&](int i, int j, int) { sent[i + 4 * j] = value(test_rank, round, i, j); });
    one = round;
    channel.exchange();
    each(4, 3, 1, [&](int i, int j, int) {
      int wanted = value(test_previous, round, i, j);
      ck_assert(sparse[6 * i + 2 * j] == wanted && sparse[6 * i + 2 * j + 1] == 0);
      ck_assert_int_eq(plain(i, j), wanted);
    });
    ck_assert_int_eq(one, round * test_size);
  }
#endif
}

/* ---- Elements ---- */

TEST(elements_need_not_be_trivially_copyable) {
  using Pair = Kokkos::pair<int, double>;
  using Extremes = Kokkos::MinMaxLoc<double, int>::value_type;
  Channel channel(context_on());
  View<Handmade **, Left> made("made", 2, 3);
  View<Pair *> pairs("pairs", 2);
  View<Extremes *> extremes("extremes", 2);
  View<Tagged *> tagged("tagged", 2);
  auto shift = [&](auto from, auto to) {
    channel.send_init(from, test_next, 0);
    channel.recv_init(to, test_previous, 0);
  };
  shift(Kokkos::subview(made, 0, Kokkos::ALL), Kokkos::subview(made, 1, Kokkos::ALL));
  shift(Kokkos::subview(pairs, 0), Kokkos::subview(pairs, 1));
  shift(Kokkos::subview(extremes, 0), Kokkos::subview(extremes, 1));
  shift(Kokkos::subview(tagged, 0), Kokkos::subview(tagged, 1));
  expect_throw(PCOMM_ERR_ARG, "MPI_SUM", [&] { channel.allreduce_init(pairs, pairs, MPI_SUM); });
  for (int round = 1; round <= 3; round++) {
    int own = value(test_rank, round, 0), wanted = value(test_previous, round, 0);
    for (int j = 0; j < 3; j++)
      made(0, j) = own + j;
    pairs(0) = Pair(own, -own);
    extremes(0) = {-1.0 * own, 1.0 * own, own + 1, own + 2};
    tagged(0).tag = own;
    channel.exchange();
    for (int j = 0; j < 3; j++)
      ck_assert(made(1, j).id == wanted + j && made(1, j).x == -wanted - j);
    ck_assert(pairs(1) == Pair(wanted, -wanted) && tagged(1).tag == wanted);
    ck_assert(extremes(1).min_val == -wanted && extremes(1).max_loc == wanted + 2);
  }
}

TEST(a_send_may_have_fewer_structs_or_rows) {
  pcomm::Context context = context_on();
  for (int count : {5, 1, 0}) {
    Channel channel(context);
    View<Handmade *> structs("structs", count), more("more", 8), flat("flat", 8);
    View<Handmade **> grid("grid", 2, 4);
    View<int *[3], Left> rows("rows", count), room("room", 8);
    channel.send_init(structs, test_next, 0);
    channel.recv_init(more, test_previous, 0);
    channel.send_init(rows, test_next, 1);
    channel.recv_init(room, test_previous, 1);
    channel.send_init(grid, test_next, 2);
    channel.recv_init(flat, test_previous, 2);
    for (int round = 1; round <= 2; round++) {
      each(8, 3, 1, [&](int i, int j, int) {
        if (i < count) structs(i) = rows(i, j) = value(test_rank, round, i, j);
        grid(i / 4, i % 4) = value(test_rank, round, i);
      });
      channel.exchange();
      each(8, 3, 1, [&](int i, int j, int) {
        ck_assert_int_eq(room(i, j), i < count ? value(test_previous, round, i, j) : 0);
        ck_assert_int_eq(more(i).id, i < count ? value(test_previous, round, i, 2) : 0);
        ck_assert_int_eq(flat(i).id, value(test_previous, round, i));
      });
    }
  }
}

TEST(each_component_is_summed) {
  using Triple = Kokkos::Array<double, 3>;
  using Matrix = std::array<Kokkos::Array<int, 2>, 3>;
  Channel channel(context_on_grid(1));
  View<Triple **> right("right", 4, 2), crossed("crossed", 4, 2);
  /* Before 4.4, Kokkos itself cannot keep such elements in a left layout. */
  using Other = std::conditional_t<KOKKOS_VERSION >= 40400, Left, Kokkos::LayoutRight>;
  View<Triple **, Other> left("left", 4, 2), out("out", 4, 2);
  View<double **[3]> numbers("numbers", 4, 2);
  View<Matrix *, Left> matrices("matrices", 4);
  View<Vector *> vectors("vectors", 2);
  channel.halo_accumulate_init(right, {1}, PCOMM_STENCIL_STAR, MPI_SUM);
  channel.halo_accumulate_init(left, {1}, PCOMM_STENCIL_STAR, MPI_SUM);
  channel.allreduce_init(matrices, matrices, MPI_SUM);
  channel.allreduce_init(vectors, vectors, MPI_SUM);
  channel.send_init(out, test_next, 0);
  channel.recv_init(crossed, test_previous, 0);
  channel.send_init(out, test_next, 1);
  channel.recv_init(numbers, test_previous, 1);
  expect_throw(PCOMM_ERR_ARG, "more than 8 dimensions",
               [] { pcomm::make_view(View<Matrix *******>()); });
  for (int round = 1; round <= 3; round++) {
    each(4, 2, 3, [&](int i, int j, int c) {
      right(i, j)[c] = left(i, j)[c] = out(i, j)[c] = value(test_rank, round, i, j, c);
      matrices(i)[c][j] = value(0, round, i, j, c);
    });
    vectors(1) = {1.5F, static_cast<float>(round)};
    channel.exchange();
    each(4, 2, 3, [&](int i, int j, int c) {
      int sum = value(test_rank, round, i, j, c);
      if (i == 1) sum += value(test_previous, round, 3, j, c);
      if (i == 2) sum += value(test_next, round, 0, j, c);
      ck_assert(right(i, j)[c] == sum && left(i, j)[c] == sum);
      ck_assert(crossed(i, j)[c] == value(test_previous, round, i, j, c));
      ck_assert(numbers(i, j, c) == value(test_previous, round, i, j, c));
      ck_assert_int_eq(matrices(i)[c][j], test_size * value(0, round, i, j, c));
    });
    ck_assert(vectors(1).x == 1.5 * test_size && vectors(1).y == double{1} * round * test_size);
  }
}

TEST(the_values_of_reducers_are_reduced) {
  Channel channel(context_on());
  View<Kokkos::MinLoc<double, int>::value_type *> least("least", 2);
  View<Kokkos::MaxLoc<float, int>::value_type> most("most");
  View<Kokkos::MaxLoc<int64_t, int64_t>::value_type> wide("wide");
  View<Kokkos::MinMax<int>::value_type *, Left> own("own", 2), range("range", 2);
  View<Kokkos::MinLoc<float, int64_t>::value_type> no_pair("no_pair");
  channel.allreduce_init(least, least, MPI_MINLOC);
  channel.allreduce_init(most, most, MPI_MAXLOC);
  channel.allreduce_init(wide, wide, MPI_MAXLOC);
  channel.allreduce_init(own, range);
  expect_throw(PCOMM_ERR_UNSUPPORTED, "The index has 4 bytes",
               [&] { channel.allreduce_init(no_pair, no_pair, MPI_MINLOC); });
  for (int round = 1; round <= 3; round++) {
    const int winner = round % test_size, wins = test_rank == winner;
    least(0) = {-1.0 * round * wins, test_rank};
    least(1) = {1.0 * round, -test_rank};
    most() = {static_cast<float>(round * wins), test_rank};
    wide() = {round * wins, (int64_t{test_rank} << 40) + round};
    own(1) = {round - test_rank, round + test_rank};
    channel.exchange();
    ck_assert(least(0).val == -round && least(0).loc == winner);
    ck_assert(least(1).val == round && least(1).loc == 1 - test_size);
    ck_assert(most().val == double{1} * round && most().loc == winner);
    ck_assert(wide().val == round && wide().loc == (int64_t{winner} << 40) + round);
    ck_assert(range(1).min_val == round + 1 - test_size);
    ck_assert(range(1).max_val == round - 1 + test_size);
  }
}

namespace {

template <class Half> void expect_summed() {
  Channel channel(context_on());
  View<Half *> sum("sum", 2), out("out", 1), added("added", 1);
  channel.allreduce_init(sum, sum, MPI_SUM);
  channel.send_init(out, test_next, 0);
  channel.accumulate_init(added, MPI_SUM, test_previous, 0);
  for (int round = 1; round <= 3; round++) {
    sum(1) = out(0) = Half(static_cast<float>(round));
    added(0) = Half(0.5F);
    channel.exchange();
    ck_assert_double_eq(static_cast<double>(sum(1)), round * test_size);
    ck_assert_double_eq(static_cast<double>(added(0)), round + 0.5);
  }
}

} // namespace

TEST_IF(halves_are_summed, sizeof(Kokkos::Experimental::half_t) == 2) {
  expect_summed<Kokkos::Experimental::half_t>();
#ifdef KOKKOS_BHALF_T_IS_FLOAT
  expect_summed<Kokkos::Experimental::bhalf_t>();
#endif
}
