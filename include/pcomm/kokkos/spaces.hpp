/* Part of <pcomm/kokkos.hpp>: execution spaces as streams, and regions for Kokkos Tools. */
#ifndef PCOMM_KOKKOS_SPACES_HPP
#define PCOMM_KOKKOS_SPACES_HPP

#include <Kokkos_Core.hpp>

#include <type_traits>

#include <pcomm/kokkos/error.hpp>

namespace pcomm {
namespace detail {

#ifdef KOKKOS_ENABLE_CUDA
template <class Space> constexpr bool is_cuda = std::is_same_v<Space, Kokkos::Cuda>;
#else
template <class Space> constexpr bool is_cuda = false;
#endif

#ifdef KOKKOS_ENABLE_SERIAL
template <class Space> constexpr bool is_serial = std::is_same_v<Space, Kokkos::Serial>;
#else
template <class Space> constexpr bool is_serial = false;
#endif

template <class Space> bool is_capturing([[maybe_unused]] const Space &space) {
#ifdef KOKKOS_ENABLE_CUDA
  if constexpr (is_cuda<Space>) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t code = cudaStreamIsCapturing(space.cuda_stream(), &status);
    if (code != cudaSuccess)
      throw Error(PCOMM_ERR_CUDA,
                  std::string("pcomm: cudaStreamIsCapturing failed: ") + cudaGetErrorString(code));
    if (status != cudaStreamCaptureStatusNone) return true;
  }
#endif
  return false;
}

/* A Kokkos Tools region. */
class Region {
public:
  explicit Region(const char *name) : open_(Kokkos::Tools::profileLibraryLoaded()) {
    if (open_) Kokkos::Tools::pushRegion(name);
  }
  Region(const Region &) = delete;
  Region &operator=(const Region &) = delete;
  ~Region() {
    if (open_) Kokkos::Tools::popRegion();
  }

private:
  bool open_;
};

} // namespace detail

/** The stream of a Kokkos::Cuda instance; PCOMM_STREAM_NONE for any other execution space. */
template <class Space> pcomm_stream stream_of([[maybe_unused]] const Space &space) {
  pcomm_stream stream = PCOMM_STREAM_NONE;
  if constexpr (detail::is_cuda<Space>) stream = space.cuda_stream();
  return stream;
}

} // namespace pcomm

#endif
