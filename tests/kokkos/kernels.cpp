/* <pcomm/kokkos.hpp> among kernels, in the default space's own memory. Kernels write and check all
 * the data, and the host runs ahead of them, so only pcomm's ordering keeps a round between them.
 */
#include <Kokkos_DualView.hpp>
#include <Kokkos_Graph.hpp>

#include "kokkos/support.hpp"

namespace {

using Kokkos::ALL;
using Field = Kokkos::View<int **>;
using Policy = Kokkos::RangePolicy<Space, Kokkos::IndexType<int>>;
constexpr int ROUNDS = 4;

#ifdef KOKKOS_ENABLE_CUDA
constexpr bool has_cuda = true, has_graphs = KOKKOS_VERSION >= 40700;

Space new_instance() {
  return Kokkos::Experimental::partition_space(Space(), 1, 1)[0];
}
#else
constexpr bool has_cuda = false, has_graphs = true;

Space new_instance() {
  return {};
}
#endif

/* The harness's ranks, for a kernel to capture. */
struct Ranks {
  int own = test_rank, next = test_next, previous = test_previous, count = test_size;
};

/* Kernels compare values with it, and the host asks for the outcome at the end. */
class Checks {
public:
  KOKKOS_FUNCTION void equal(int line, int got, int wanted) const {
    Kokkos::atomic_fetch_add(&outcome_(MADE), 1);
    if (got == wanted || Kokkos::atomic_fetch_add(&outcome_(FAILED), 1)) return;
    outcome_(LINE) = line;
    outcome_(GOT) = got;
    outcome_(WANTED) = wanted;
  }

  void expect_passed(int count) const {
    const auto seen = Kokkos::create_mirror_view(outcome_);
    Kokkos::deep_copy(seen, outcome_);
    ck_assert_msg(!seen(FAILED), "%d checks failed; the first, in line %d, found %d and not %d",
                  seen(FAILED), seen(LINE), seen(GOT), seen(WANTED));
    ck_assert_int_eq(seen(MADE), count);
  }

private:
  enum { MADE, FAILED, LINE, GOT, WANTED, ENTRIES };
  Kokkos::View<int *> outcome_{"outcome", ENTRIES};
};
#define EQUAL(got, wanted) checks.equal(__LINE__, got, wanted)

template <class Kernel> void launch(const Space &space, int count, const Kernel &kernel) {
  Kokkos::parallel_for(Policy(space, 0, count), kernel);
}

/* The same after a pause on the device, so that work which fails to wait for it comes first. */
template <class Kernel> void launch_late(const Space &space, int count, const Kernel &kernel) {
  if (test_on_device()) device_delay(1e-3, pcomm::stream_of(space));
  launch(space, count, kernel);
}

/* Of a periodic field of 4 by 5 cells, whose outer ones are ghosts. */
KOKKOS_FUNCTION int cell_value(const Ranks &ranks, int round, int i, int j) {
  const int owner = i == 0 ? ranks.previous : i == 3 ? ranks.next : ranks.own;
  return value(owner, round, 1 + (i + 1) % 2, 1 + (j + 2) % 3);
}

KOKKOS_FUNCTION bool is_interior(int i, int j) {
  return i > 0 && i < 3 && j > 0 && j < 4;
}

} // namespace

/* The analyser cannot follow the counts of Kokkos, and takes a resize for a leak. */
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks)

TEST_PATHS(kernels_see_each_layout_and_subviews) {
  Channel channel(context_on());
  const Space space;
  const Ranks ranks;
  const Checks checks;
  const Kokkos::View<int **, Kokkos::LayoutLeft> left("left", 4, 6), to_left("to_left", 4, 6);
  const Kokkos::View<int **, Kokkos::LayoutRight> right("right", 4, 6), to_right("to_right", 4, 6);
  const Kokkos::View<int ***, Kokkos::LayoutRight> box("box", 4, 6, 3);
  const Kokkos::View<int **, Kokkos::LayoutStride> strided = Kokkos::subview(box, ALL, ALL, 0);
  channel.send_init(left, test_next, 0);
  channel.recv_init(to_right, test_previous, 0);
  channel.send_init(strided, test_next, 1);
  channel.recv_init(to_left, test_previous, 1);
  channel.send_init(right, test_next, 2);
  channel.recv_init(Kokkos::subview(box, ALL, ALL, 1), test_previous, 2);
  channel.send_init(Kokkos::subview(left, 2, Range(1, 5)), test_previous, 3);
  channel.recv_init(Kokkos::subview(box, ALL, 3, 2), test_next, 3);
  for (int round = 1; round <= ROUNDS; round++) {
    launch_late(
        space, 24, KOKKOS_LAMBDA(int n) {
          const int i = n / 6, j = n % 6;
          left(i, j) = value(ranks.own, round, i, j, 0);
          strided(i, j) = value(ranks.own, round, i, j, 1);
          right(i, j) = value(ranks.own, round, i, j, 2);
        });
    channel.exchange(space);
    launch(
        space, 24, KOKKOS_LAMBDA(int n) {
          const int i = n / 6, j = n % 6;
          EQUAL(to_right(i, j), value(ranks.previous, round, i, j, 0));
          EQUAL(to_left(i, j), value(ranks.previous, round, i, j, 1));
          EQUAL(box(i, j, 1), value(ranks.previous, round, i, j, 2));
          EQUAL(box(i, j, 2), j == 3 ? value(ranks.next, round, 2, i + 1, 0) : 0);
        });
  }
  channel.fence(space);
  checks.expect_passed(ROUNDS * 24 * 4);
  test_expect_route(channel.get(), 0, test_route_to(test_next));
}

TEST_PATHS(one_instance_fills_and_two_others_read) {
  Channel channel(context_on());
  const Space filler = new_instance(), readers[] = {new_instance(), new_instance()};
  const Ranks ranks;
  const Checks checks;
  const Kokkos::View<int *> out("out", 9), in("in", 9);
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  channel.commit();
  for (int round = 1; round <= ROUNDS; round++) {
    launch_late(
        filler, 9, KOKKOS_LAMBDA(int i) { out(i) = value(ranks.own, round, i); });
    channel.start(filler);
    for (const Space &reader : readers) {
      channel.wait(reader);
      launch(
          reader, 9, KOKKOS_LAMBDA(int i) { EQUAL(in(i), value(ranks.previous, round, i)); });
    }
    for (const Space &reader : readers)
      channel.fence(reader);
  }
  checks.expect_passed(ROUNDS * 2 * 9);
}

TEST_PATHS(the_host_receives_what_a_kernel_wrote) {
  Channel channel(context_on());
  const Space space = new_instance();
  const Ranks ranks;
  const Kokkos::View<int *> out("out", 9);
  const Kokkos::View<int *, Kokkos::HostSpace> in("in", 9);
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  for (int round = 1; round <= ROUNDS; round++) {
    launch_late(
        space, 9, KOKKOS_LAMBDA(int i) { out(i) = value(ranks.own, round, i); });
    channel.exchange(space);
    for (int i = 0; i < 9; i++)
      ck_assert_int_eq(in(i), value(test_previous, round, i));
  }
  ck_assert(!channel.capturable());
}

TEST_PATHS(fields_swap_and_are_dropped_under_enqueued_rounds) {
  Channel halo(context_on_grid(2));
  const Space space = new_instance();
  const Ranks ranks;
  const Checks checks;
  Field u("u", 4, 5), next("next", 4, 5);
  const size_t field = halo.movable_init(u);
  halo.halo_init(u, {1, 1}, PCOMM_STENCIL_BOX);
  for (int round = 1; round <= 2 * ROUNDS; round++) {
    launch_late(
        space, 20, KOKKOS_LAMBDA(int n) {
          const int i = n / 5, j = n % 5;
          u(i, j) = is_interior(i, j) ? cell_value(ranks, round, i, j) : -1;
        });
    halo.exchange(space);
    launch(
        space, 20,
        KOKKOS_LAMBDA(int n) { EQUAL(u(n / 5, n % 5), cell_value(ranks, round, n / 5, n % 5)); });
    std::swap(u, next);
    if (round > ROUNDS) next = Field("next", 4, 5);
    halo.rebind(field, u);
  }
  halo.fence(space);
  checks.expect_passed(2 * ROUNDS * 20);
}

TEST_PATHS(a_kernel_counts_what_leaves) {
  Channel channel(context_on());
  const Space space;
  const Ranks ranks;
  const Checks checks;
  const Kokkos::View<int *[2]> leaving("leaving", 3), arriving("arriving", 4);
  const Kokkos::View<size_t> sent("sent"), received("received");
  channel.send_init_counted(leaving, sent, test_next, 0);
  channel.recv_init_counted(arriving, received, test_previous, 0);
  for (int round = 0; round <= 5; round++) {
    const bool too_many = round == 4;
    launch_late(
        space, 8, KOKKOS_LAMBDA(int n) {
          if (n < 6) leaving(n / 2, n % 2) = value(ranks.own, round, n);
          if (n == 0) sent() = too_many ? 4 : (ranks.own + round) % 4;
          arriving(n / 2, n % 2) = -1;
        });
    if (too_many)
      expect_throw(PCOMM_ERR_CAPACITY, "above its capacity", [&] {
        channel.exchange(space);
        channel.fence(space);
      });
    else
      channel.exchange(space);
    launch(
        space, 8, KOKKOS_LAMBDA(int n) {
          const int count = too_many ? 0 : (ranks.previous + round) % 4;
          EQUAL(static_cast<int>(received()), count);
          EQUAL(arriving(n / 2, n % 2), n / 2 < count ? value(ranks.previous, round, n) : -1);
        });
  }
  channel.fence(space);
  checks.expect_passed(6 * 8 * 2);
}

TEST_PATHS(lambdas_fill_and_read_slots) {
  using Pair = Kokkos::Array<int, 2>;
  const pcomm::Context context = context_on();
  const Space space;
  const Ranks ranks;
  const Checks checks;
  const int n = 5;
  const Kokkos::View<size_t> sent("sent"), received("received");
  Channel channel(context);
  const auto send = channel.send_init_slot<int>(n, test_next, 0);
  const auto recv = channel.recv_init_slot<int>(n, test_previous, 0);
  const auto send_some = channel.send_init_slot<Pair>(n, sent, test_next, 1);
  const auto recv_some = channel.recv_init_slot<Pair>(n, received, test_previous, 1);
  expect_throw(PCOMM_ERR_STATE, "commit", [&] { channel.slot(send); });
  channel.commit();
  const pcomm::Slot<int> out = channel.slot(send);
  const pcomm::Slot<const int> in = channel.slot(recv);
  const auto some_out = channel.slot(send_some);
  const auto some_in = channel.slot(recv_some);
  expect_throw(PCOMM_ERR_ARG, "that slot", [&] { Channel(context).slot(send); });
  ck_assert_uint_eq(in.size(), n);

  for (int round = 1; round <= ROUNDS; round++) {
    launch_late(
        space, round, KOKKOS_LAMBDA(int i) {
          some_out(i)[0] = ranks.own;
          some_out.data()[i][1] = round + i;
          if (i == 0) sent() = static_cast<size_t>(round);
        });
    Kokkos::parallel_for(
        "pack", n, KOKKOS_LAMBDA(int i) { out(i) = value(ranks.own, round, i); });
    channel.exchange(space);
    launch(
        space, n, KOKKOS_LAMBDA(int i) {
          EQUAL(in.view()(i), value(ranks.previous, round, i));
          if (static_cast<size_t>(i) >= received()) return;
          EQUAL(some_in(i)[0], ranks.previous);
          EQUAL(some_in(i)[1], round + i);
        });
  }
  channel = {}; /* it waits for the kernels that read its slots */
  checks.expect_passed(ROUNDS * n + ROUNDS * (ROUNDS + 1));
}

TEST_PATHS(the_channels_of_a_set_have_an_instance_each) {
  const pcomm::Context context = context_on();
  const Space sender = new_instance(), receiver = new_instance();
  const Ranks ranks;
  const Checks checks;
  const Kokkos::View<int *> out("out", 9), in("in", 9);
  Channel sends(context), receives(context);
  sends.send_init(out, test_next, 0);
  receives.recv_init(in, test_previous, 0);
  pcomm::commit_all({sends, receives});
  for (int round = 1; round <= ROUNDS; round++) {
    launch_late(
        sender, 9, KOKKOS_LAMBDA(int i) { out(i) = value(ranks.own, round, i); });
    sends.start(sender);
    receives.exchange(receiver);
    sends.wait(sender);
    launch(
        receiver, 9, KOKKOS_LAMBDA(int i) { EQUAL(in(i), value(ranks.previous, round, i)); });
  }
  sends.fence(sender);
  receives.fence(receiver);
  checks.expect_passed(ROUNDS * 9);
}

TEST_PATHS(an_allreduce_follows_a_parallel_reduce) {
  const pcomm::Context context = context_on();
  const Space space = new_instance();
  const Ranks ranks;
  const Checks checks;
  const Kokkos::View<int> partial("partial"), total("total"), given("given"), most("most");
  Channel recorded(context);
  recorded.allreduce_init(partial, most, MPI_MAX);
  for (int round = 1; round <= ROUNDS; round++) {
    const int sum = 10 * round * ranks.count * (ranks.count + 1) / 2;
    launch_late(
        space, 1, KOKKOS_LAMBDA(int) { total() = given() = most() = -1; });
    Kokkos::parallel_reduce(
        Policy(space, 0, 10), KOKKOS_LAMBDA(int, int &part) { part += round * (ranks.own + 1); },
        partial);
    int on_host = -1;
    if (round % 2) context.allreduce(space, partial, on_host, MPI_SUM);
    context.allreduce(space, partial, total, MPI_SUM);
    if (round % 2 == 0) context.allreduce(space, partial, on_host, MPI_SUM);
    context.allreduce(space, round, given, MPI_SUM);
    recorded.exchange(space);
    ck_assert_int_eq(on_host, sum);
    launch(
        space, 1, KOKKOS_LAMBDA(int) {
          EQUAL(total(), sum);
          EQUAL(given(), round * ranks.count);
          EQUAL(most(), 10 * round * ranks.count);
        });
  }
  recorded.fence(space);
  checks.expect_passed(ROUNDS * 3);
}

/* The mesh is a ring of nodes. A rank has three, shares the two outer ones, and has a ghost. */
TEST_PATHS(patterns_serve_the_kernels_views) {
  const pcomm::Context context = context_on();
  const Space space;
  const Ranks ranks;
  const Checks checks;
  const Field u("u", 4, 5);
  const Kokkos::View<int *> ids("ids", 4), ghost("ghost", 4), force("force", 4);
  launch_late(
      space, 4, KOKKOS_LAMBDA(int i) {
        ids(i) = (2 * ranks.own + i) % (2 * ranks.count);
        ghost(i) = i == 3;
      });
  Channel channel(context);
  channel.accumulate_init(pcomm::Pattern::mesh(context, ids, ghost), force, MPI_SUM);
  const pcomm::Patch patch{{2 * test_rank - 1, -1}, {4, 5}, {1, 1}, {1, 1}};
  channel.halo_init(pcomm::Pattern::grid(context, {2 * test_size, 3}, {patch}, PCOMM_STENCIL_BOX),
                    u);
  for (int round = 1; round <= ROUNDS; round++) {
    launch_late(
        space, 20, KOKKOS_LAMBDA(int n) {
          const int i = n / 5, j = n % 5;
          u(i, j) = is_interior(i, j) ? cell_value(ranks, round, i, j) : -1;
          if (n < 4) force(n) = value(ranks.own, round, n);
        });
    channel.exchange(space);
    launch(
        space, 20, KOKKOS_LAMBDA(int n) {
          EQUAL(u(n / 5, n % 5), cell_value(ranks, round, n / 5, n % 5));
          if (n >= 4) return;
          const int copy = value(n == 2 ? ranks.next : ranks.previous, round, (n + 2) % 4);
          EQUAL(force(n), value(ranks.own, round, n) + (n < 3 ? copy : 0));
        });
  }
  channel.fence(space);
  checks.expect_passed(ROUNDS * 24);
}

/* ---- Graphs ---- */

#if !defined(KOKKOS_ENABLE_CUDA) || KOKKOS_VERSION >= 40700
namespace {

using Node = Kokkos::Experimental::GraphNodeRef<Space>;

/* A step fills a field, exchanges its halo and checks it. Each cell counts its own rounds. */
Node add_step(Node node, const Space &space, const Channel &halo, const Field &u,
              const Field &rounds, const Checks &checks) {
  const Ranks ranks;
  const Policy cells(space, 0, 20);
  const auto fill = KOKKOS_LAMBDA(int n) {
    const int i = n / 5, j = n % 5, round = ++rounds(i, j);
    u(i, j) = is_interior(i, j) ? cell_value(ranks, round, i, j) : -1;
  };
  const auto read = KOKKOS_LAMBDA(int n) {
    const int i = n / 5, j = n % 5;
    EQUAL(u(i, j), cell_value(ranks, rounds(i, j), i, j));
  };
  halo.rebind(0, u);
  node = node.then_parallel_for("fill", cells, fill);
  node = halo.then_exchange(node, space);
  node = node.then_parallel_for("read", cells, read);
  return node;
}

} // namespace
#endif

TEST_PATHS_IF(a_graph_keeps_its_channel_and_views, has_graphs && !test_on_route("staged")) {
#if !defined(KOKKOS_ENABLE_CUDA) || KOKKOS_VERSION >= 40700
  Channel halo(context_on_grid(2));
  const Space space = new_instance();
  const Ranks ranks;
  const Checks checks;
  const Field direct("direct", 4, 5), rounds("rounds", 4, 5);
  halo.movable_init(direct);
  halo.halo_init(direct, {1, 1}, PCOMM_STENCIL_BOX);
  const auto graph = Kokkos::Experimental::create_graph(space, [&](Node node) {
    for (int step = 0; step < 2; step++)
      node = add_step(node, space, halo, Field("u", 4, 5), rounds, checks);
  });
  auto submit = [&] {
#if KOKKOS_VERSION >= 40500
    graph.submit(space);
#else
    graph.submit();
#endif
  };
  halo.rebind(0, direct);
  for (int round = 1; round <= ROUNDS; round++) {
    submit();
    launch(
        space, 20, KOKKOS_LAMBDA(int n) {
          const int i = n / 5, j = n % 5;
          direct(i, j) = is_interior(i, j) ? cell_value(ranks, round, i, j) : -1;
        });
    halo.exchange(space);
    launch(
        space, 1, KOKKOS_LAMBDA(int) { EQUAL(direct(0, 0), cell_value(ranks, round, 0, 0)); });
  }
  halo.fence(space);
  halo = {};
  submit();
  checks.expect_passed((ROUNDS + 1) * 2 * 20 + ROUNDS);
#endif
}

TEST_PATHS_IF(a_graph_sums_beside_another_branch, has_graphs && !test_on_route("staged")) {
#if !defined(KOKKOS_ENABLE_CUDA) || KOKKOS_VERSION >= 40700
  const Channel channel(context_on());
  const Space space;
  const Ranks ranks;
  const Checks checks;
  const Policy once(space, 0, 1);
  const Kokkos::View<int> round("round"), part("part"), sum("sum"), wanted("wanted");
  const auto fill = KOKKOS_LAMBDA(int) {
    part() = ++round() * (ranks.own + 1);
  };
  const auto beside = KOKKOS_LAMBDA(int) {
    wanted() += ranks.count * (ranks.count + 1) / 2;
  };
  const auto read = KOKKOS_LAMBDA(int) {
    EQUAL(sum(), wanted());
  };
  channel.allreduce_init(part, sum, MPI_SUM);
  const auto graph = Kokkos::Experimental::create_graph(space, [&](const Node &root) {
    const auto filled = root.then_parallel_for("fill", once, fill);
    Kokkos::Experimental::when_all(channel.then_exchange(filled, space),
                                   filled.then_parallel_for("beside", once, beside))
        .then_parallel_for("read", once, read);
  });
  for (int replay = 0; replay < ROUNDS; replay++)
    graph.submit();
  channel.fence(space);
  checks.expect_passed(ROUNDS);
#endif
}

TEST_IF(a_graph_refuses_what_it_cannot_replay, has_graphs) {
#if !defined(KOKKOS_ENABLE_CUDA) || KOKKOS_VERSION >= 40700
  const pcomm::Context context = context_on();
  const Space space = new_instance();
  auto refused = [&](const char *text, const auto &view) {
    Channel channel(context);
    channel.send_init(Kokkos::View<int *>("out", 2), test_next, 0);
    channel.recv_init(view, test_previous, 0);
    (void)Kokkos::Experimental::create_graph(space, [&](const Node &root) {
      expect_throw(PCOMM_ERR_UNSUPPORTED, text, [&] { channel.then_exchange(root, space); });
    });
  };
  refused("DualView", Kokkos::DualView<int *>("dual", 2));
  if (has_cuda) refused("blocks the host", Kokkos::View<int *, Kokkos::HostSpace>("host", 2));
#endif
}

TEST_PATHS_IF(a_stream_capture_holds_start_and_wait, has_cuda && !test_on_route("staged")) {
  Channel channel(context_on());
  const Space space = new_instance();
  const pcomm_stream stream = pcomm::stream_of(space);
  const Ranks ranks;
  const Checks checks;
  const Kokkos::View<int> round("round"), out("out"), in("in");
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  device_capture_begin(stream);
  expect_throw(PCOMM_ERR_STATE, "before the capture", [&] { channel.start(space); });
  device_graph_destroy(device_capture_end(stream));
  channel.commit();
  ck_assert(channel.capturable());
  launch(
      space, 1, KOKKOS_LAMBDA(int) { round() = 0; }); /* a file's first cannot be captured */

  device_capture_begin(stream);
  launch(
      space, 1, KOKKOS_LAMBDA(int) { out() = value(ranks.own, ++round(), 0); });
  channel.start(space);
  channel.wait(space);
  launch(
      space, 1, KOKKOS_LAMBDA(int) { EQUAL(in(), value(ranks.previous, round(), 0)); });
  device_graph *graph = device_capture_end(stream);
  for (int replay = 0; replay < ROUNDS; replay++)
    device_graph_launch(graph, stream);
  channel.fence(space);
  device_graph_destroy(graph);
  checks.expect_passed(ROUNDS);
}

// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
