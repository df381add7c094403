/* <pcomm/kokkos.hpp>: how long channels and their views live. The linker sends two of the header's
 * calls through this file, and the last test finalizes Kokkos. */
#include <Kokkos_DualView.hpp>
#include <Kokkos_DynRankView.hpp>
#include <Kokkos_OffsetView.hpp>

#include <pcomm/detail/binding.h>

#include "kokkos/support.hpp"

namespace {
std::vector<pcomm_stream> waits;
bool free_times_out;
} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
pcomm_status __real_pcomm_wait(pcomm_channel *channel, pcomm_stream stream);
pcomm_status __real_pcomm_channel_free(pcomm_channel **channel);

pcomm_status __wrap_pcomm_wait(pcomm_channel *channel, pcomm_stream stream) {
  waits.push_back(stream);
  return __real_pcomm_wait(channel, stream);
}

pcomm_status __wrap_pcomm_channel_free(pcomm_channel **channel) {
  if (free_times_out) return pcomm_binding_fail(PCOMM_ERR_TIMEOUT, "a pretended timeout");
  return __real_pcomm_channel_free(channel);
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace {

/* Sends `out` round the ring into `in`. */
template <class Out, class In>
Channel ring(const pcomm::Context &context, const Out &out, const In &in) {
  Channel channel(context);
  channel.send_init(out, test_next, 0);
  channel.recv_init(in, test_previous, 0);
  return channel;
}

void expect_dropped(const Channel &channel, const char *label) {
  expect_throw(PCOMM_ERR_STATE, label, [&] { channel.start(); });
  expect_throw(PCOMM_ERR_STATE, "record a new channel", [&] { channel.exchange(Host()); });
}

struct Solver {
  pcomm::Context context;
  pcomm::Channel<> halo;
  KOKKOS_FUNCTION void operator()(int i, int &sum) const {
    const Solver copy = *this; /* as KOKKOS_CLASS_LAMBDA makes, on the device too */
    (void)copy;
    sum += i;
  }
};

} // namespace

TEST(views_live_as_long_as_the_channel_which_ends_its_round) {
  pcomm::Context context = context_on();
  View<int> in("in");
  {
    Channel first(context, "first");
    expect_throw(PCOMM_ERR_ARG, "name", [&] { Channel named(context, std::string(64, 'n')); });
    expect_throw(PCOMM_ERR_ARG, "pcomm: ", [&] { first.recv_init(in, MPI_ANY_SOURCE, 0); });
    expect_throw(PCOMM_ERR_STATE, "send_init", [&] { first.sendinit(in); });
    ck_assert_int_eq(in.use_count(), 1);
    View<int> out("out");
    out() = value(test_rank, 1, 0);
    first.send_init(out, test_next, 0);
    first.recv_init(in, test_previous, 0);
    out = View<int>();

    Channel second = std::move(first);
    // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
    expect_throw(PCOMM_ERR_STATE, "moved from", [&] { first.start(); });
    ck_assert_int_eq(in.use_count(), 2);
    second.start();
  }
  ck_assert_int_eq(in(), value(test_previous, 1, 0));
  ck_assert_int_eq(in.use_count(), 1);
}

TEST(a_failed_commit_throws_everywhere_and_the_context_goes_on) {
  pcomm::Context context = context_on();
  View<int *> out("out", 4);
  expect_throw(PCOMM_ERR_MATCH, "77", [&] {
    Channel channel(context);
    if (test_rank == 0) channel.send_init(out, test_next, 77);
    channel.start();
  });
  ck_assert_int_eq(out.use_count(), 1);
  Channel(context).exchange();
}

/* The other ranks wait for word from rank 0's handler, and only then unwind too. */
TEST(unwinding_on_one_rank_does_not_wait_for_the_others) {
  static int memory[2];
  using Plain = Kokkos::View<int, Kokkos::HostSpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;
  expect_throw(PCOMM_ERR_SYSTEM, "the program's own", [] {
    Channel channel(context_on());
    channel.send_init(Plain(&memory[0]), test_next, 0);
    channel.recv_init(Plain(&memory[1]), test_previous, 0);
    channel.exchange();
    if (test_rank != 0) test_await_signal(0);
    throw pcomm::Error(PCOMM_ERR_SYSTEM, "the program's own");
  });
  for (int rank = 1; test_rank == 0 && rank < test_size; rank++)
    test_signal(rank);
}

TEST(copies_share_a_channel_even_in_a_functor) {
  Solver solver;
  expect_throw(PCOMM_ERR_STATE, "empty", [&] { solver.halo.start(); });
  solver.context = context_on();
  solver.halo = pcomm::Channel<>(test_next, test_previous, 0, MPI_COMM_WORLD);
  View<int> out("out"), in("in");
  {
    const Solver copy = solver;
    copy.halo.sendinit(out);
    solver.halo.recvinit(in);
  }
  for (int round = 1; round <= 3; round++) {
    out() = value(test_rank, round, 0);
    Solver(solver).halo.start();
    int sum = 0;
    Kokkos::parallel_reduce(100, solver, sum);
    ck_assert_int_eq(sum, 4950);
    solver.halo.wait();
    ck_assert_int_eq(in(), value(test_previous, round, 0));
  }
  pcomm::Channel<> last = solver.halo;
  solver = Solver();
  ck_assert_int_eq(in.use_count(), 2);
  last = {};
  ck_assert_int_eq(in.use_count(), 1);
}

/* The analyser cannot follow the counts of Kokkos, and takes a resize for a leak. */
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks)
TEST(start_throws_once_a_receive_has_new_memory) {
  pcomm::Context context = context_on();
  View<int *> out("out", 4), in("in", 4);
  Channel channel = ring(context, out, in);
  for (int round = 1; round <= 2; round++) {
    Kokkos::deep_copy(out, value(test_rank, round, 0));
    channel.exchange();
    ck_assert_int_eq(in(in.extent(0) - 1), value(test_previous, round, 0));
    Kokkos::resize(out, 4 + round);
    Kokkos::resize(in, 4 + round);
    expect_dropped(channel, "\"in\"");
    channel = ring(context, out, in);
  }
}

TEST(references_of_this_channel_and_of_others_do_not_count) {
  pcomm::Context context = context_on_grid(1);
  View<int *> u("u", 6);
  Channel parts = ring(context, Kokkos::subview(u, Range(1, 2)), Kokkos::subview(u, Range(0, 1)));
  Channel halo(context), back(context), sum(context), add(context), sends(context);
  halo.halo_init(u, {1}, PCOMM_STENCIL_STAR);
  back.halo_accumulate_init(u, {1}, PCOMM_STENCIL_STAR, MPI_SUM);
  sum.allreduce_init(u, u, MPI_SUM);
  add.send_init(View<int *>("unnamed", 6), test_next, 0);
  add.accumulate_init(u, MPI_SUM, test_previous, 0);
  sends.send_init(u, MPI_PROC_NULL, 0);
  sends.recv_init(View<int *>("unwritten", 6), MPI_PROC_NULL, 0);
  for (const Channel &channel : {parts, halo, back, sum, add})
    channel.exchange();
  Kokkos::realloc(u, 7);
  for (const Channel &channel : {parts, halo, back, sum, add})
    expect_dropped(channel, "\"u\"");
  sends.exchange();
}

TEST(every_kind_of_view_that_owns_memory_is_watched) {
  pcomm::Context context = context_on();
  View<int *> out("out", 4);
  Kokkos::Experimental::OffsetView<int *, Memory> offset("offset", {-1, 2});
  Kokkos::DynRankView<int, Memory> any_rank("any_rank", 4);
  Kokkos::DualView<int *> dual("dual", 4);
  Channel channels[] = {ring(context, out, offset), ring(context, out, any_rank),
                        ring(context, out, dual)};
  for (const Channel &channel : channels)
    channel.exchange();
  offset = {};
  Kokkos::resize(any_rank, 5);
  dual.resize(5);
  expect_dropped(channels[0], "offset");
  expect_dropped(channels[1], "any_rank");
  expect_dropped(channels[2], "dual");
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

TEST(every_wait_reaches_the_library_and_a_host_space_has_no_stream) {
  Channel channel(context_on());
  channel.start(Host());
  waits.clear();
  channel.wait(Host());
  channel.wait(Host());
  ck_assert(waits == std::vector<pcomm_stream>(2, PCOMM_STREAM_NONE));
  ck_assert(pcomm::stream_of(Host()) == PCOMM_STREAM_NONE);
}

TEST(views_stay_if_the_channel_cannot_be_freed) {
  pcomm::Context context = context_on();
  View<int> out("out"), in("in");
  Channel channel = ring(context, out, in);
  channel.exchange();
  pcomm_channel *handle = channel.get();
  free_times_out = true;
  channel = {};
  free_times_out = false;
  ck_assert(out.use_count() == 2 && in.use_count() == 2);
  OK(pcomm_channel_free(&handle));
}

TEST(channels_let_go_of_their_views_when_kokkos_finalizes) {
  static std::string freed;
  static int landed;
  static Channel outlives_mpi;
  pcomm::Context context = context_on();
  Channel open, uncommitted;
  {
    View<int> out("out"), in("in"), idle("idle"), late("late");
    out() = value(test_rank, 1, 0);
    open = ring(context, out, in);
    uncommitted = ring(context, out, idle);
    outlives_mpi = ring(context, out, late);
    outlives_mpi.exchange();
    open.start();
    static const int *const target = in.data();
    Kokkos::Tools::Experimental::set_deallocate_data_callback(
        [](Kokkos_Profiling_SpaceHandle, const char *label, const void *, uint64_t) {
          if (label == std::string("in")) landed = *target;
          freed += std::string("[") + label + "]";
        });
  }
  ck_assert_str_eq(freed.c_str(), "");
  Kokkos::finalize();
  for (const char *label : {"[out]", "[in]", "[idle]", "[late]"})
    CONTAINS(freed.c_str(), "%s", label);
  ck_assert_int_eq(landed, value(test_previous, 1, 0));
  expect_throw(PCOMM_ERR_STATE, "Kokkos::finalize", [&] { open.start(); });
  expect_throw(PCOMM_ERR_STATE, "Kokkos::finalize", [&] { uncommitted.exchange(); });
}
