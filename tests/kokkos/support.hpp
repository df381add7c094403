/* What the tests of <pcomm/kokkos.hpp> share. They are in few files, since Kokkos is slow to
 * compile. */
#ifndef TEST_KOKKOS_SUPPORT_HPP
#define TEST_KOKKOS_SUPPORT_HPP

#include <pcomm/kokkos.hpp>

#include "support/harness.h"

using Host = Kokkos::DefaultHostExecutionSpace;
using Space = Kokkos::DefaultExecutionSpace;
using Channel = pcomm::Channel<>;

/* Memory that a test fills and checks on the host. With CUDA it is managed memory, which pcomm
 * moves as it does the device's. */
#ifdef KOKKOS_ENABLE_CUDA
using Memory = Kokkos::Device<Host, Kokkos::CudaUVMSpace>;
#else
using Memory = Kokkos::HostSpace;
#endif
template <class Data, class Layout = Kokkos::LayoutRight>
using View = Kokkos::View<Data, Layout, Memory>;
using Range = std::pair<int, int>;

/* With the path's settings. The first call initialises Kokkos, until MPI_Finalize. */
inline pcomm::Context context_on(MPI_Comm comm = MPI_COMM_WORLD) {
  static int key = MPI_KEYVAL_INVALID;
  if (key == MPI_KEYVAL_INVALID) {
    setenv("KOKKOS_DEVICE_ID", "0", 1); /* the harness's device */
    Kokkos::initialize();
    auto finalize = [](MPI_Comm, int, void *, void *) {
      if (Kokkos::is_initialized()) Kokkos::finalize();
      return MPI_Comm_free_keyval(&key);
    };
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finalize, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  }
  MPI_Info info = test_info(nullptr);
  pcomm::Context context(comm, info);
  MPI_Info_free(&info);
  return context;
}

/* On a periodic grid whose first dimension holds all ranks. */
inline pcomm::Context context_on_grid(int dims) {
  const int sizes[] = {test_size, 1, 1}, periodic[] = {1, 1, 1};
  MPI_Comm grid;
  MPI_Cart_create(MPI_COMM_WORLD, dims, sizes, periodic, 0, &grid);
  pcomm::Context context = context_on(grid);
  MPI_Comm_free(&grid);
  return context;
}

KOKKOS_INLINE_FUNCTION int value(int rank, int round, int i, int j = 0, int k = 0) {
  return (((rank * 10 + round) * 10 + i) * 10 + j) * 10 + k;
}

template <class Call> void expect_throw(pcomm_status status, const char *text, Call call) {
  try {
    call();
  } catch (const pcomm::Error &error) {
    ck_assert_msg(error.status() == status, "%s", error.what());
    CONTAINS(error.what(), "%s", text);
    return;
  }
  ck_abort_msg("nothing was thrown for \"%s\"", text);
}

template <class Visit> void each(int n0, int n1, int n2, Visit visit) {
  for (int i = 0; i < n0 * n1 * n2; i++)
    visit(i / (n1 * n2), i / n2 % n1, i % n2);
}

#endif
