/* Part of <pcomm/kokkos.hpp>: describes each kind of Kokkos view as a pcomm_view.
 *
 * The kinds are told apart by their members, so that no program pays for including them all. */
#ifndef PCOMM_KOKKOS_VIEWS_HPP
#define PCOMM_KOKKOS_VIEWS_HPP

#include <algorithm>

#include <pcomm/kokkos/elements.hpp>

namespace pcomm {
namespace detail {

/* ---- Kinds of view ---- */

template <template <class> class Member, class T, class = void> constexpr bool has = false;
template <template <class> class Member, class T>
constexpr bool has<Member, T, std::void_t<Member<T>>> = true;

template <class T> using offset_member = decltype(std::declval<const T &>().begins());
template <class T> using dyn_rank_member = decltype(std::declval<const T &>().ConstDownCast());
template <class T> using dual_member = decltype(std::declval<const T &>().view_device());
template <class T> using dynamic_member = decltype(std::declval<const T &>().chunk_size());
template <class T> using mdspan_member = decltype(std::declval<const T &>().accessor());
template <class T> using kokkos_member = typename T::memory_traits;

template <class T> constexpr bool is_offset_view = has<offset_member, T>;
template <class T> constexpr bool is_dyn_rank_view = has<dyn_rank_member, T>;
template <class T> constexpr bool is_dual_view = has<dual_member, T>;
template <class T> constexpr bool is_dynamic_view = has<dynamic_member, T>;
template <class T> constexpr bool is_mdspan = has<mdspan_member, T> && !has<kokkos_member, T>;

/* The elements' type, const if they are read-only. */
template <class View, bool = is_mdspan<View>> struct element_of {
  using type = typename View::value_type;
};
template <class View> struct element_of<View, true> { using type = typename View::element_type; };
template <class View> using element_t = typename element_of<View>::type;
template <class View> using value_t = std::remove_cv_t<element_t<View>>;

/* ---- Memory ---- */

#ifdef KOKKOS_ENABLE_CUDA
template <class Memory>
constexpr bool is_cuda_memory = is_any<Memory, Kokkos::CudaSpace, Kokkos::CudaUVMSpace>;

inline pcomm_space space_at(const void *data) {
  cudaPointerAttributes found{};
  if (cudaPointerGetAttributes(&found, data) != cudaSuccess) {
    (void)cudaGetLastError();
    return PCOMM_SPACE_HOST; /* the init call refuses device memory that is given as this */
  }
  bool on_device = found.type == cudaMemoryTypeDevice || found.type == cudaMemoryTypeManaged;
  return on_device ? PCOMM_SPACE_DEVICE : PCOMM_SPACE_HOST;
}
#else
template <class Memory> constexpr bool is_cuda_memory = false;

inline pcomm_space space_at(const void *) {
  return PCOMM_SPACE_HOST;
}
#endif

template <class Memory>
constexpr bool host_can_access = Kokkos::SpaceAccessibility<Kokkos::HostSpace, Memory>::accessible;

template <class Memory> pcomm_space space_of([[maybe_unused]] const void *data) {
  constexpr bool unknown = std::is_same_v<Memory, Kokkos::AnonymousSpace>;
  using Possible = std::conditional_t<unknown, Kokkos::DefaultExecutionSpace::memory_space, Memory>;
  static_assert(is_cuda_memory<Possible> || host_can_access<Possible>,
                "pcomm takes CUDA's memory, or memory that the host can access");
  if (unknown) return space_at(data);
  return is_cuda_memory<Memory> ? PCOMM_SPACE_DEVICE : PCOMM_SPACE_HOST;
}

template <class Accessor, class = void> struct memory_of { using type = Kokkos::AnonymousSpace; };
template <class Accessor> struct memory_of<Accessor, std::void_t<typename Accessor::memory_space>> {
  using type = typename Accessor::memory_space;
};

/* ---- Descriptions ---- */

/* The first `indices` dimensions are those of the program's view. The rest are components. */
struct Description {
  pcomm_view view{};
  int indices = 0;
  size_t scalar_bytes = 0; /* what strides count; 0 for a DynamicView */

  /* The bytes from its first element to the end of its last. */
  size_t span() const {
    size_t last = 0;
    for (int d = 0; d < view.rank; d++) {
      if (!view.extent[d]) return 0;
      last += (view.extent[d] - 1) * static_cast<size_t>(view.stride[d]);
    }
    return (last + 1) * scalar_bytes;
  }

  bool operator==(const Description &other) const {
    const pcomm_view &a = view, &b = other.view;
    return a.data == b.data && a.type == b.type && a.rank == b.rank &&
           std::equal(a.extent, a.extent + a.rank, b.extent) &&
           std::equal(a.stride, a.stride + a.rank, b.stride);
  }

  /* Moves dimension `from` down to `to`. The others keep their order. */
  void move_dimension(size_t from, size_t to) {
    std::rotate(view.extent + to, view.extent + from, view.extent + from + 1);
    std::rotate(view.stride + to, view.stride + from, view.stride + from + 1);
  }

  void add_dimension(size_t extent, size_t stride) {
    if (view.rank == PCOMM_MAX_RANK)
      throw Error(PCOMM_ERR_ARG, "pcomm: the view has more than " + std::to_string(PCOMM_MAX_RANK) +
                                     " dimensions, counting those of its elements' components");
    view.extent[view.rank] = extent;
    view.stride[view.rank++] = static_cast<ptrdiff_t>(stride);
  }
};

template <class T> constexpr size_t scalars_in = sizeof(T) / sizeof(scalar_t<T>);

/* Adds a dimension for each level of T's components. */
template <class T> void add_components(Description &made) {
  using Component = component_t<T>;
  if constexpr (std::is_same_v<Component, T>) {
    made.view.type = datatype<T>();
    made.scalar_bytes = sizeof(T);
  } else {
    static_assert(sizeof(T) % sizeof(Component) == 0, "an element holds whole components");
    if (sizeof(T) > sizeof(Component))
      made.add_dimension(sizeof(T) / sizeof(Component), scalars_in<Component>);
    add_components<Component>(made);
  }
}

template <class T> using stride_member = decltype(std::declval<const T &>().stride(size_t{}));

template <class View> size_t stride_of(const View &view, size_t d) {
  if constexpr (has<stride_member, View>) {
    return view.stride(d);
  } else { /* the DynRankView of older versions */
    const size_t strides[] = {view.stride_0(), view.stride_1(), view.stride_2(), view.stride_3(),
                              view.stride_4(), view.stride_5(), view.stride_6()};
    return strides[d];
  }
}

/* A View or a DynRankView. */
template <class View> Description describe_view(const View &view, [[maybe_unused]] size_t rank) {
  static_assert(is_any<typename View::array_layout, Kokkos::LayoutLeft, Kokkos::LayoutRight,
                       Kokkos::LayoutStride>,
                "pcomm takes views of left, right or strided layout");
  using Value = value_t<View>;
  using Stored = std::remove_cv_t<std::remove_pointer_t<decltype(view.data())>>;
  static_assert(std::is_same_v<Stored, Value> || unsigned{View::traits::rank} == 0 ||
                    std::is_same_v<typename View::array_layout, Kokkos::LayoutRight>,
                "before 4.4, a view of Kokkos::Array needs LayoutRight: in other layouts Kokkos "
                "puts all of an element's components at one address");
  Description made;
  made.view.data = const_cast<Stored *>(view.data());
  made.view.space = space_of<typename View::memory_space>(view.data());

  if constexpr (unsigned{View::traits::rank} > 0)
    for (size_t d = 0; d < rank; d++)
      made.add_dimension(view.extent(d), stride_of(view, d) * scalars_in<Value>);
  made.indices = made.view.rank;
  add_components<Value>(made);
  return made;
}

template <class Span, size_t... d>
Description describe_mdspan(const Span &span, std::index_sequence<d...>) {
  static_assert(Span::is_always_strided(), "pcomm takes an mdspan of strided layout");
  static_assert(!std::is_same_v<std::remove_cv_t<typename Span::reference>, value_t<Span>>,
                "pcomm takes an mdspan whose accessor refers to its elements, not one that "
                "computes them");
  using Value = value_t<Span>;
  Description made;
  (made.add_dimension(static_cast<size_t>(span.extent(d)),
                      static_cast<size_t>(span.stride(d)) * scalars_in<Value>),
   ...);
  made.indices = made.view.rank;
  auto *data = static_cast<element_t<Span> *>(span.data_handle());
  if (span.size()) data += span.mapping()(static_cast<typename Span::index_type>(0 * d)...);
  made.view.data = const_cast<Value *>(data);
  made.view.space = space_of<typename memory_of<typename Span::accessor_type>::type>(data);
  add_components<Value>(made);
  return made;
}

/* The View or DynRankView whose memory travels. */
template <class View> auto underlying(const View &view) {
  if constexpr (is_offset_view<View>) {
    return view.view();
  } else if constexpr (is_dual_view<View>) {
    return view.view_device();
  } else {
    static_assert(Kokkos::is_view<View>::value || is_dyn_rank_view<View>,
                  "pcomm takes a View, OffsetView, DynRankView, DualView or mdspan here. For a "
                  "ScatterView, give the View that it contributes to.");
    return view;
  }
}

template <class View> Description describe(const View &view) {
  if constexpr (is_mdspan<View>)
    return describe_mdspan(view, std::make_index_sequence<View::rank()>());
  else if constexpr (is_dyn_rank_view<View>)
    return describe_view(view, view.rank());
  else
    return describe_view(underlying(view), unsigned{decltype(underlying(view))::traits::rank});
}

} // namespace detail

/** Describes a view for the C calls: any kind but a DynamicView. A datatype that it makes for the
 *  elements belongs to pcomm, and lasts until MPI_Finalize. */
template <class View> pcomm_view make_view(const View &view) {
  return detail::describe(view).view;
}

} // namespace pcomm

#endif
