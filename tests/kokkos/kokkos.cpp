/* <pcomm/kokkos.hpp>: layouts, numbers, halos and ordering. */
#include <functional>

#include "kokkos/support.hpp"

TEST(layouts_cross_and_gaps_stay) {
  Channel channel(context_on());
  View<int ***, Kokkos::LayoutLeft> out("out", 4, 5, 6);
  View<int ***> in("in", 4, 5, 6), face("face", 3, 7, 6);
  View<const int ***, Kokkos::LayoutLeft> read_only = out;
  View<int> one_out("one"), one_in("one");
  channel.send_init(read_only, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  channel.send_init(Kokkos::subview(out, Range(1, 3), 2, Kokkos::ALL), test_next, 1);
  channel.recv_init(Kokkos::subview(face, 1, Range(0, 2), Kokkos::ALL), test_previous, 1);
  channel.send_init(Kokkos::subview(out, 3, Range(1, 5), 4), test_next, 2);
  channel.recv_init(Kokkos::subview(face, 2, Range(2, 6), 3), test_previous, 2);
  channel.send_init(one_out, test_next, 3);
  channel.recv_init(one_in, test_previous, 3);
  channel.send_init(View<int **>(), test_next, 4);
  channel.recv_init(View<int **>("empty", 0, 0), test_previous, 4);
  for (int round = 1; round <= 3; round++) {
    each(4, 5, 6, [&](int i, int j, int k) { out(i, j, k) = value(test_rank, round, i, j, k); });
    one_out() = value(test_rank, round, 9);
    Kokkos::deep_copy(face, -1);
    channel.exchange();
    each(4, 5, 6, [&](int i, int j, int k) {
      ck_assert_int_eq(in(i, j, k), value(test_previous, round, i, j, k));
    });
    each(3, 7, 6, [&](int i, int j, int k) {
      int wanted = -1;
      if (i == 1 && j < 2) wanted = value(test_previous, round, j + 1, 2, k);
      if (i == 2 && j >= 2 && j < 6 && k == 3) wanted = value(test_previous, round, 3, j - 1, 4);
      ck_assert_int_eq(face(i, j, k), wanted);
    });
    ck_assert_int_eq(one_in(), value(test_previous, round, 9));
  }
}

TEST(kokkos_comm_shape) {
  pcomm::Context unused = context_on();
  int rank = test_rank, next = test_next, previous = test_previous;
  View<double **> u("u", 6, 3);
  auto edge = Kokkos::subview(u, Kokkos::ALL, 1), ghost = Kokkos::subview(u, Kokkos::ALL, 0);

  pcomm::Channel<> channel(next, previous, 42, MPI_COMM_WORLD);
  channel.sendinit(edge);
  channel.recvinit(ghost);
  for (int round = 1; round <= 3; round++) {
    each(6, 3, 1, [&](int i, int j, int) { u(i, j) = value(rank, round, i, j); });
    channel.start();
    channel.wait();
    for (int i = 0; i < 6; i++) {
      ck_assert_double_eq(ghost(i), value(previous, round, i, 1));
      ck_assert_double_eq(u(i, 2), value(rank, round, i, 2));
    }
    channel.sendinit(edge); /* a repeat changes nothing */
    channel.recvinit(ghost);
  }
  expect_throw(PCOMM_ERR_STATE, "commit", [&] { channel.sendinit(ghost); });
  expect_throw(PCOMM_ERR_STATE, "commit", [&] { channel.recvinit(edge); });
  expect_throw(PCOMM_ERR_STATE, "commit",
               [&] { channel.sendinit(Kokkos::subview(u, Range(0, 2), 1)); });
}

namespace {

/* A sum comes out right only if the view has the element's own type. */
template <class T> std::function<void(int, bool)> sum_of(Channel &channel, T unit) {
  View<T *> sum("sum", 2);
  channel.allreduce_init(sum, sum, MPI_SUM);
  return [=](int round, bool fill) {
    T all = T();
    for (int rank = 0; rank < (fill ? 1 : test_size); rank++)
      for (int i = 0; i < round; i++)
        all = static_cast<T>(all + unit);
    if (fill) Kokkos::deep_copy(sum, all);
    ck_assert_msg(sum(0) == all && sum(1) == all, "%s", __PRETTY_FUNCTION__);
  };
}

struct Cell {
  int a, b, c;
};

template <class T> MPI_Datatype type_of() {
  return pcomm::make_view(View<T *>()).type;
}

} // namespace

TEST(numbers_have_their_types) {
  Channel channel(context_on());
  std::function<void(int, bool)> sums[] = {
      sum_of<short>(channel, -200), sum_of<long long>(channel, 3LL << 30), sum_of(channel, 1.5F),
      sum_of(channel, Kokkos::complex<double>(1, -2))};
  for (int round = 1; round <= 3; round++) {
    for (auto &sum : sums)
      sum(round, true);
    channel.exchange();
    for (auto &sum : sums)
      sum(round, false);
  }
  ck_assert(type_of<unsigned char>() == MPI_UINT8_T);
  ck_assert(type_of<size_t>() == MPI_UINT64_T);
  ck_assert(type_of<bool>() == MPI_C_BOOL);
  ck_assert(type_of<std::complex<float>>() == MPI_C_FLOAT_COMPLEX);
}

TEST(halos_of_structs_and_of_sums) {
  Channel channel(context_on_grid(1));
  View<Cell **, Kokkos::LayoutLeft> cells("cells", 5, 2);
  View<int *> sums("sums", 4), out("out", 1), most("most", 1);
  expect_throw(PCOMM_ERR_ARG, "2 widths", [&] {
    channel.halo_init(cells, {1, 1}, PCOMM_STENCIL_BOX);
  });
  expect_throw(PCOMM_ERR_ARG, "rank is 0",
               [&] { channel.halo_init(View<Cell>("cell"), {1}, PCOMM_STENCIL_BOX); });
  channel.halo_init(cells, {1}, PCOMM_STENCIL_BOX);
  channel.halo_accumulate_init(sums, {1}, PCOMM_STENCIL_STAR, MPI_SUM);
  channel.send_init(out, test_next, 0);
  channel.accumulate_init(most, MPI_MAX, test_previous, 0);
  for (int round = 1; round <= 3; round++) {
    each(5, 2, 1, [&](int i, int j, int) { cells(i, j) = {i, j, value(test_rank, round, i, j)}; });
    Kokkos::deep_copy(sums, value(test_rank, round, 0));
    out(0) = round;
    most(0) = 2;
    channel.exchange(Host());
    ck_assert_int_eq(cells(0, 1).c, value(test_previous, round, 3, 1));
    ck_assert_int_eq(cells(4, 0).c, value(test_next, round, 1, 0));
    ck_assert_int_eq(cells(4, 0).a, 1);
    ck_assert_int_eq(sums(2), value(test_rank, round, 0) + value(test_next, round, 0));
    ck_assert_int_eq(most(0), std::max(round, 2));
  }
}

/* u(variable, z, y, x), and the same field with its variables in other places. */
TEST(a_halo_finds_its_dimensions_from_the_widths) {
  Channel channel(context_on_grid(3));
  View<int ****> first("first", 2, 6, 7, 8), flat("flat", 2, 6, 7, 1), sums("sums", 2, 6, 7, 8);
  View<int ****, Kokkos::LayoutLeft> second("second", 6, 2, 7, 8);
  View<int ****> last("last", 6, 7, 1, 2);
  auto refused = [&](const char *text, const std::vector<int> &width) {
    expect_throw(PCOMM_ERR_ARG, text, [&] { channel.halo_init(first, width, PCOMM_STENCIL_BOX); });
  };
  refused("ambiguous", {0, 2, 2, 0});
  refused("ambiguous", {0, 2, 0, 0});
  refused("4 of them have ghosts", {1, 2, 2, 2});
  refused("2 widths", {2, 2});
  refused("counting pcomm::whole", {pcomm::whole, 2, 2});
  refused("rank is 4", {0, 0, 2, 2, 2});
  refused("is -1", {0, -1, 2, 2});
  channel.halo_init(first, {0, 2, 2, 2}, PCOMM_STENCIL_BOX);
  channel.halo_init(second, {2, 0, 2, 2}, PCOMM_STENCIL_BOX);
  channel.halo_init(flat, {pcomm::whole, 2, 2, 0}, PCOMM_STENCIL_BOX);
  channel.halo_init(last, {2, 2, 0, 0}, PCOMM_STENCIL_BOX);
  channel.halo_accumulate_init(sums, {0, 2, 2, 2}, PCOMM_STENCIL_STAR, MPI_SUM);

  auto owner = [](int z) { return z < 2 ? test_previous : z < 4 ? test_rank : test_next; };
  auto wrap = [](int i, int cells) { return 2 + (i - 2 + cells) % cells; };
  for (int round = 1; round <= 3; round++) {
    each(6, 7, 8, [&](int z, int y, int x) {
      for (int v = 0; v < 2; v++) {
        first(v, z, y, x) = second(z, v, y, x) = 2 * value(test_rank, round, z, y, x) + v;
        sums(v, z, y, x) = value(test_rank, round, v);
        if (x == 0) flat(v, z, y, 0) = last(z, y, 0, v) = first(v, z, y, 0);
      }
    });
    channel.exchange();
    each(6, 7, 8, [&](int z, int y, int x) {
      for (int v = 0; v < 2; v++) {
        int wanted = 2 * value(owner(z), round, wrap(z, 2), wrap(y, 3), wrap(x, 4)) + v;
        ck_assert_int_eq(first(v, z, y, x), wanted);
        ck_assert_int_eq(second(z, v, y, x), wanted);
        wanted = 2 * value(owner(z), round, wrap(z, 2), wrap(y, 3), 0) + v;
        ck_assert_int_eq(flat(v, z, y, 0), wanted);
        ck_assert_int_eq(last(z, y, 0, v), wanted);
      }
    });
    /* This cell has a ghost on each neighbour in z, and on its own rank two in y and one in x. */
    ck_assert_int_eq(sums(1, 2, 3, 2), value(test_previous, round, 1) + value(test_next, round, 1) +
                                           4 * value(test_rank, round, 1));
  }
}

TEST(work_of_an_asynchronous_host_space_is_fenced) {
  /* Its work runs as late as Kokkos allows. */
  struct Lazy {
    std::function<void()> work;
    void fence() const {
      work();
    }
  };
  Channel channel(context_on());
  View<int> out("out"), in("in");
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  for (int round = 1; round <= 4; round++) {
    Lazy space{[&] { out() = value(test_rank, round, 0); }};
    if (round % 2) {
      channel.exchange(space);
    } else {
      channel.start(space);
      while (!channel.test())
        test_sleep(1e-4);
      channel.wait(space);
    }
    ck_assert_int_eq(in(), value(test_previous, round, 0));
  }
  channel.fence();
}

/* Its ranks are MPI's in reverse, and MPI only carries the id. */
TEST(a_context_by_id_has_its_own_ranks) {
  const pcomm::Context world = context_on();
  ck_assert(world.rank() == test_rank && world.size() == test_size);
  setenv("PCOMM_INTERFACE", "lo", 1);
  const int rank = test_size - 1 - test_rank, size = test_size;
  char id[PCOMM_ID_BYTES] = "";
  if (rank == 0) pcomm::Context::create_id().copy(id, sizeof id - 1);
  world.allreduce(id, id, MPI_BOR);
  expect_throw(PCOMM_ERR_ARG, "longer",
               [&] { pcomm::Context::by_id(std::string(PCOMM_ID_BYTES, 'x'), rank, size); });
  const auto context = pcomm::Context::by_id(id, rank, size);
  ck_assert(context.rank() == rank && context.size() == size);
  expect_throw(PCOMM_ERR_ARG, "pcomm: ", [] { pcomm::Context().rank(); });
  Channel channel(context);
  View<int> out("out"), in("in");
  channel.send_init(out, (rank + 1) % size, 0);
  channel.recv_init(in, (rank + size - 1) % size, 0);
  for (int round = 1; round <= 3; round++) {
    out() = value(test_rank, round, 0);
    channel.exchange();
    ck_assert_int_eq(in(), value(test_next, round, 0));
  }
}

TEST(regions_open_and_close) {
  namespace Tools = Kokkos::Tools::Experimental;
  static std::string seen;
  Channel channel(context_on());
  Tools::set_push_region_callback([](const char *name) { seen += std::string(name) + "("; });
  Tools::set_pop_region_callback([] { seen += ")"; });
  channel.start();
  expect_throw(PCOMM_ERR_STATE, "pcomm: ", [&] { channel.exchange(); });
  channel.wait();
  Tools::set_push_region_callback(nullptr);
  Tools::set_pop_region_callback(nullptr);
  ck_assert_str_eq(seen.c_str(), "pcomm::Channel::start(pcomm::Channel::commit())"
                                 "pcomm::Channel::exchange()pcomm::Channel::wait()");
}
