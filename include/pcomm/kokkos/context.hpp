/* Part of <pcomm/kokkos.hpp>: contexts, and their allreduce. */
#ifndef PCOMM_KOKKOS_CONTEXT_HPP
#define PCOMM_KOKKOS_CONTEXT_HPP

#include <pcomm/kokkos/lifetimes.hpp>
#include <pcomm/kokkos/operands.hpp>
#include <pcomm/kokkos/spaces.hpp>

namespace pcomm {

/** A context. Copies share it, and it is freed, collectively, with the last copy, channel or
 *  pattern. */
class Context {
public:
  /** An empty one, to assign to. */
  Context() = default;

  /** Collective. */
  explicit Context(MPI_Comm comm, MPI_Info info = MPI_INFO_NULL) {
    state_.pointer.reset(new detail::ContextState, detail::Deleter());
    check(pcomm_context_create(comm, info, &state_.pointer->handle));
    int topology = MPI_UNDEFINED;
    detail::check_mpi(MPI_Topo_test(comm, &topology), "tell the communicator's topology");
    if (topology == MPI_CART)
      detail::check_mpi(MPI_Cartdim_get(comm, &state_.pointer->dims), "count the dimensions");
  }

  /** An id for `by_id`, made in the process that will be rank 0. The program passes it on. */
  [[nodiscard]] static std::string create_id() {
    pcomm_id id;
    check(pcomm_id_create(&id));
    return id.text;
  }

  /** For processes that no mpiexec has started. Collective over the `size` that have this id. */
  static Context by_id(const std::string &id, int rank, int size, MPI_Info info = MPI_INFO_NULL) {
    pcomm_id plain{};
    if (id.size() >= sizeof plain.text)
      throw Error(PCOMM_ERR_ARG, "pcomm: the id is longer than any that create_id makes");
    id.copy(plain.text, id.size());
    Context made;
    made.state_.pointer.reset(new detail::ContextState, detail::Deleter());
    check(pcomm_context_create_by_id(&plain, rank, size, info, &made.state_.pointer->handle));
    return made;
  }

  int rank() const {
    int own = 0;
    check(pcomm_context_rank(get(), &own));
    return own;
  }

  int size() const {
    int ranks = 0;
    check(pcomm_context_size(get(), &ranks));
    return ranks;
  }

  /** Replaces MPI_Allreduce, after the work in `space`. Collective. Each of `send` and `recv` is a
   *  contiguous view, a variable or a C array; they may be the same. A `recv` on the device follows
   *  `space`, and one on the host holds the result on return. */
  template <class Space, class Send, class Recv>
  void allreduce(const Space &space, const Send &send, Recv &&recv, MPI_Op op) const {
    detail::Region region("pcomm::Context::allreduce");
    const detail::Operand from(send, detail::Access::read, op), to = target<Recv>(recv, op);
    if (!detail::is_cuda<Space> && to.on_device())
      throw Error(PCOMM_ERR_ARG, "pcomm: an allreduce into device memory needs a Cuda instance");
    if (!detail::is_cuda<Space> || !from.on_device()) space.fence();
    reduce(from, to, op, !detail::is_cuda<Space> && from.on_device() ? nullptr : stream_of(space));
  }

  /** The same after the work of the default instances, and it returns with the result. If neither
   *  side is a view, it waits for no instance. */
  template <class Send, class Recv> void allreduce(const Send &send, Recv &&recv, MPI_Op op) const {
    using Default = Kokkos::DefaultExecutionSpace;
    using Host = Kokkos::DefaultHostExecutionSpace;
    using Target = std::remove_cv_t<std::remove_reference_t<Recv>>;
    if constexpr (detail::is_any_view<Send> || detail::is_any_view<Target>) {
      if (!std::is_same_v<Default, Host>) Host().fence();
      allreduce(Default(), send, std::forward<Recv>(recv), op);
      if (detail::is_any_view<Target> && detail::is_cuda<Default>) Default().fence();
    } else {
      detail::Region region("pcomm::Context::allreduce");
      reduce({send, detail::Access::read, op}, target<Recv>(recv, op), op, PCOMM_STREAM_NONE);
    }
  }

  /** Returns all ranks' values, combined. */
  template <class T> [[nodiscard]] T allreduce(T value, MPI_Op op) const {
    static_assert(!detail::is_any_view<T>, "for a view, say where the result goes");
    allreduce(value, value, op);
    return value;
  }

  /** NULL if it is empty. */
  pcomm_context *get() const noexcept {
    return state_.pointer ? state_.pointer->handle : nullptr;
  }

private:
  template <class> friend class Channel;
  friend class Pattern;

  /* The one that channels in KokkosComm's shape share. Collective if `comm` has none. */
  static Context shared_on(MPI_Comm comm) {
    Context context;
    context.state_.pointer = detail::ContextState::attached_to(comm);
    if (context.state_.pointer) return context;
    context = Context(comm);
    context.state_.pointer->attach(comm);
    return context;
  }

  /* `Recv` is a reference unless the program gave a temporary. */
  template <class Recv, class T> static detail::Operand target(T &recv, MPI_Op op) {
    using Plain = std::remove_cv_t<T>;
    if constexpr (detail::is_any_view<Plain>)
      static_assert(!std::is_const_v<detail::element_t<Plain>>, "pcomm writes to this view");
    else
      static_assert(std::is_same_v<Recv, Plain &>, "pcomm writes to this variable");
    return {recv, detail::Access::write, op};
  }

  void reduce(const detail::Operand &from, const detail::Operand &to, MPI_Op op,
              pcomm_stream stream) const {
    const size_t count = to.count_with(from);
    for (const detail::Operand *side : {&from, &to})
      if (side->dual) side->dual->before_round();
    check(pcomm_allreduce(get(), from.view.data, to.view.data, count, to.view.type, op, stream));
    if (to.dual) to.dual->after_round();
  }

  detail::Shared<detail::ContextState> state_;
};

} // namespace pcomm

#endif
