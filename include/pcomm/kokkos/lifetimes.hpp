/* Part of <pcomm/kokkos.hpp>: the state that copies of a context or a channel share, and its end.
 */
#ifndef PCOMM_KOKKOS_LIFETIMES_HPP
#define PCOMM_KOKKOS_LIFETIMES_HPP

#include <cstdio>
#include <exception>
#include <optional>
#include <set>

#include <pcomm/kokkos/movables.hpp>

#if defined(KOKKOS_IF_ON_HOST) /* from Kokkos 3.6 on */
#define PCOMM_ON_HOST(...) KOKKOS_IF_ON_HOST((__VA_ARGS__))
#elif defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define PCOMM_ON_HOST(...)
#else
#define PCOMM_ON_HOST(...) __VA_ARGS__
#endif

namespace pcomm::detail {

/* Keeps an object until exit. It stays reachable, so that leak checkers do not report it. */
inline void keep_until_exit(void *object) {
  static std::mutex mutex;
  static auto *kept = new std::vector<void *>;
  std::lock_guard<std::mutex> lock(mutex);
  kept->push_back(object);
}

inline bool mpi_has_finalized() {
  int finalized = 1;
  return MPI_Finalized(&finalized) != MPI_SUCCESS || finalized;
}

/* Deletes a state whose `release` is collective, or keeps it until exit where that cannot be. */
class Deleter {
public:
  template <class State> void operator()(State *state) const {
    /* The other ranks may not be unwinding, and waiting for them would hold up the handler. */
    bool unwinding = std::uncaught_exceptions() > exceptions_;
    if (!mpi_has_finalized() && state->release(unwinding))
      delete state;
    else
      keep_until_exit(state);
  }

private:
  int exceptions_ = std::uncaught_exceptions();
};

/* A std::shared_ptr that can be a member of a functor. As with a Kokkos::View, copies on the device
 * are not counted. */
template <class State> class Shared {
public:
  using Pointer = std::shared_ptr<State>;

  KOKKOS_FUNCTION Shared() noexcept {
    PCOMM_ON_HOST(new (&pointer) Pointer();)
  }
  KOKKOS_FUNCTION Shared([[maybe_unused]] const Shared &other) noexcept {
    PCOMM_ON_HOST(new (&pointer) Pointer(other.pointer);)
  }
  KOKKOS_FUNCTION Shared([[maybe_unused]] Shared &&other) noexcept {
    PCOMM_ON_HOST(new (&pointer) Pointer(std::move(other.pointer));)
  }
  KOKKOS_FUNCTION Shared &operator=([[maybe_unused]] Shared other) noexcept {
    PCOMM_ON_HOST(pointer.swap(other.pointer);)
    return *this;
  }
  KOKKOS_FUNCTION ~Shared() {
    PCOMM_ON_HOST(pointer.~Pointer();)
  }

  union { /* so that only the code above constructs and destroys it */
    Pointer pointer;
  };
};

inline bool report(pcomm_status status) {
  if (status != PCOMM_OK) (void)fprintf(stderr, "%s\n", pcomm_last_error());
  return status == PCOMM_OK;
}

class ChannelState;

class ContextState : public std::enable_shared_from_this<ContextState> {
public:
  pcomm_context *handle = nullptr;
  int dims = -1; /* of a Cartesian communicator */

  /* Its channels in KokkosComm's shape that await their commit, oldest first. */
  std::vector<ChannelState *> uncommitted;
  std::recursive_mutex mutex; /* for that list */

  /* Those channels find their context in an attribute of the communicator, which does not keep it
   * alive. A handle would not do as a key: MPI gives a freed one to the next communicator. */
  static std::shared_ptr<ContextState> attached_to(MPI_Comm comm) {
    ContextState *state = nullptr;
    int found = 0;
    if (comm != MPI_COMM_NULL)
      check_mpi(MPI_Comm_get_attr(comm, key(), &state, &found), "read an attribute");
    return found ? state->weak_from_this().lock() : nullptr;
  }

  void attach(MPI_Comm comm) {
    check_mpi(MPI_Comm_set_attr(comm, key(), this), "set an attribute");
    comm_ = comm;
  }

  void detach() {
    if (comm_ != MPI_COMM_NULL) (void)MPI_Comm_delete_attr(comm_, key());
  }

  bool release(bool unwinding) {
    detach();
    if (handle && !unwinding) report(pcomm_context_free(&handle));
    return !handle;
  }

private:
  static int forget(MPI_Comm, int, void *state, void *) {
    static_cast<ContextState *>(state)->comm_ = MPI_COMM_NULL;
    return MPI_SUCCESS;
  }

  static int key() {
    static int key;
    [[maybe_unused]] static const bool made = [] {
      check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, nullptr), "make a key");
      return free_at_finalize<int, MPI_Comm_free_keyval>(key);
    }();
    return key;
  }

  MPI_Comm comm_ = MPI_COMM_NULL; /* while it is attached */
};

struct Peers {
  int dest, source, tag;
  std::vector<Description> sent, received; /* by sendinit and recvinit */
};

class ChannelState {
public:
  std::shared_ptr<ContextState> context;
  pcomm_channel *handle = nullptr;
  std::optional<Peers> peers; /* of a channel in KokkosComm's shape */
  HeldViews views;
  std::atomic<bool> committed = false; /* another thread's first start may set it */
  bool used = false;                   /* the program has recorded, committed or started it */
  bool round_open = false, holds_host = false, holds_device = false, has_slots = false;
  bool in_device_graph = false, kokkos_has_finalized = false;

  ChannelState() {
    std::lock_guard<std::mutex> lock(live().mutex);
    if (!live().hooked) Kokkos::push_finalize_hook(before_kokkos_finalize);
    live().hooked = true;
    live().channels.insert(this);
  }
  ChannelState(const ChannelState &) = delete;
  ChannelState &operator=(const ChannelState &) = delete;

  /* The stream of calls on a host execution space. Device memory needs one even then. */
  pcomm_stream host_stream() const {
    return holds_device ? nullptr : PCOMM_STREAM_NONE;
  }

  bool capturable() const {
    int yes = 0;
    check(pcomm_channel_capturable(handle, &yes));
    return yes != 0;
  }

  /* ---- Commit ---- */

  void enlist() {
    std::lock_guard<std::recursive_mutex> lock(context->mutex);
    context->uncommitted.push_back(this);
  }

  static void commit_all(const std::vector<ChannelState *> &set) {
    std::vector<pcomm_channel *> handles;
    handles.reserve(set.size());
    for (ChannelState *channel : set) {
      channel->delist();
      handles.push_back(channel->handle);
    }
    check(handles.size() == 1 ? pcomm_commit(handles[0])
                              : pcomm_commit_all(handles.data(), handles.size()));
    for (ChannelState *channel : set)
      channel->committed = true;
  }

  /* One in KokkosComm's shape takes the others with it, unless one of them has taken it. */
  void commit() {
    if (!peers) return commit_all({this});
    std::lock_guard<std::recursive_mutex> lock(context->mutex);
    if (committed) return;
    const auto &listed = context->uncommitted;
    if (std::find(listed.begin(), listed.end(), this) == listed.end()) return commit_all({this});
    commit_all(std::exchange(context->uncommitted, {}));
  }

  /* Another channel's start may have committed this one before the program got to recording it. */
  void open_for_recording() {
    if (used || !committed) return;
    committed = false;
    check(pcomm_channel_free(&handle));
    check(pcomm_channel_create(context->handle, &handle));
    enlist();
  }

  /* ---- Counts above their capacity ---- */

  /* As `check`, but it keeps PCOMM_ERR_CAPACITY for `throw_excess`, since the round goes on. */
  void check_but_keep_excess(pcomm_status status) {
    if (status != PCOMM_ERR_CAPACITY) return check(status);
    if (excess_.empty()) excess_ = pcomm_last_error();
  }

  void throw_excess() {
    if (!excess_.empty()) throw Error(PCOMM_ERR_CAPACITY, std::exchange(excess_, {}));
  }

  /* ---- The end ---- */

  /* Frees the channel. If it cannot, MPI or a peer may still use the views, which have to stay. */
  bool release(bool unwinding) {
    {
      std::lock_guard<std::mutex> lock(live().mutex);
      live().channels.erase(this);
    }
    delist();
    if (committed && unwinding) {
      context->detach(); /* it may have failed, and will never be freed */
      return false;
    }
    /* A failure here fails the context, which prints it. */
    if (committed) (void)pcomm_wait(handle, host_stream());
    /* Any instance may still be using a slot or replaying a round, as it may be using a view that
     * Kokkos frees. */
    if ((has_slots || in_device_graph) && !kokkos_has_finalized && finish_rounds()) Kokkos::fence();
    report(pcomm_channel_free(&handle));
    return !handle;
  }

private:
  struct Live {
    std::mutex mutex;
    std::set<ChannelState *> channels;
    bool hooked = false;
  };

  /* Never destroyed, so that a static channel may outlive it. */
  static Live &live() {
    static auto *live = new Live;
    return *live;
  }

  /* Kokkos aborts if a view is freed after this. The channels are not freed here: that is
   * collective, and ranks need not finalize Kokkos together. */
  static void before_kokkos_finalize() {
    std::lock_guard<std::mutex> lock(live().mutex);
    for (ChannelState *channel : live().channels) {
      if (!channel->finish_rounds()) keep_until_exit(new HeldViews(std::move(channel->views)));
      channel->views = HeldViews();
      channel->delist();
      channel->kokkos_has_finalized = true;
    }
    live().channels.clear();
    live().hooked = false; /* Kokkos 3 can be initialised again */
  }

  /* Whether nothing touches the views any more. */
  bool finish_rounds() {
    if (!committed) return true;
    auto ended = [](pcomm_status status) {
      return status == PCOMM_OK || status == PCOMM_ERR_CAPACITY;
    };
    return !std::uncaught_exceptions() && !mpi_has_finalized() &&
           ended(pcomm_wait(handle, host_stream())) &&
           ended(pcomm_fence(handle, PCOMM_STREAM_NONE));
  }

  void delist() {
    if (!peers) return;
    std::lock_guard<std::recursive_mutex> lock(context->mutex);
    auto &listed = context->uncommitted;
    listed.erase(std::remove(listed.begin(), listed.end(), this), listed.end());
  }

  std::string excess_;
};

} // namespace pcomm::detail

#undef PCOMM_ON_HOST

#endif
