/** pcomm for Kokkos 3, 4 and 5, in C++17. docs/kokkos.md describes it, and <pcomm/pcomm.h> says
 *  what each call does. Failures throw pcomm::Error. */
#ifndef PCOMM_KOKKOS_HPP
#define PCOMM_KOKKOS_HPP

#if __cplusplus < 201703L
#error "<pcomm/kokkos.hpp> needs C++17"
#endif

#include <deque>
#include <initializer_list>

#include <pcomm/kokkos/graph.hpp>
#include <pcomm/kokkos/halo.hpp>
#include <pcomm/kokkos/pattern.hpp>
#include <pcomm/kokkos/slot.hpp>

namespace pcomm {

template <class Channels> void commit_all(const Channels &channels);

/** A channel, which keeps its context and its recorded views alive. Copies share it, as a view's
 * do, so its calls are const. Once it is committed, the destructor of its last copy ends an open
 * round and is collective.
 *
 *  As with Kokkos::deep_copy, a call that is given an instance is ordered on it, and one that is
 *  not uses the default instance of `ExecutionSpace` and blocks until the data is there. */
template <class ExecutionSpace = Kokkos::DefaultExecutionSpace> class Channel {
  using DefaultMemory = typename ExecutionSpace::memory_space;

public:
  /** An empty one, to assign to. */
  Channel() = default;

  explicit Channel(const Context &context, const std::string &name = "") {
    state_.pointer.reset(new detail::ChannelState, detail::Deleter());
    state().context = context.state_.pointer;
    check(pcomm_channel_create(context.get(), &state().handle));
    if (!name.empty()) check(pcomm_channel_set_name(get(), name.c_str()));
  }

  /** KokkosComm's shape, for sendinit and recvinit. Such channels on one communicator share a
   *  context, which the first one's constructor makes collectively. The first start of any commits
   *  all that are not yet committed, so their messages pair across them. */
  Channel(int dest, int source, int tag, MPI_Comm comm) : Channel(Context::shared_on(comm)) {
    state().peers = detail::Peers{dest, source, tag, {}, {}};
    state().enlist();
  }

  /** After commit, these two do nothing for a view that they have recorded, and throw for others.
   */
  template <class View> void sendinit(const View &view) const {
    record_unless_repeated(view, peers().sent, [&] { send_init(view, peers().dest, peers().tag); });
  }
  template <class View> void recvinit(const View &view) const {
    record_unless_repeated(view, peers().received,
                           [&] { recv_init(view, peers().source, peers().tag); });
  }

  /* ---- Recording ---- */

  template <class View> void send_init(const View &view, int dest, int tag) const {
    Buffer from(view, Access::read);
    record([&] { return pcomm_send_init_view(get(), &from.view, dest, tag); }, from);
  }

  template <class View> void recv_init(const View &view, int source, int tag) const {
    Buffer to = target(view, source);
    record([&] { return pcomm_recv_init_view(get(), &to.view, source, tag); }, to);
  }

  template <class View>
  void accumulate_init(const View &view, MPI_Op op, int source, int tag) const {
    Buffer to = target(view, source);
    record([&] { return pcomm_accumulate_init_view(get(), &to.view, op, source, tag); }, to);
  }

  /** `width` goes with the view's first dimensions. It has an entry for each Cartesian dimension,
   *  and 0 or pcomm::whole for any other dimension that comes before or among them. */
  template <class View>
  void halo_init(const View &field, const std::vector<int> &width, pcomm_stencil stencil) const {
    record_halo(field, width, [&](const pcomm_view *view, const int *widths) {
      return pcomm_halo_init(get(), view, widths, stencil);
    });
  }

  template <class View>
  void halo_accumulate_init(const View &field, const std::vector<int> &width, pcomm_stencil stencil,
                            MPI_Op op) const {
    record_halo(field, width, [&](const pcomm_view *view, const int *widths) {
      return pcomm_halo_accumulate_init(get(), view, widths, stencil, op);
    });
  }

  /** There is a view for each of this rank's patches, in a container such as std::vector, or just
   *  one view. The pattern's dimensions are the views' from `first` on; the others travel whole. */
  template <class Views>
  void halo_init(const Pattern &pattern, const Views &views, size_t first = 0) const {
    record_pattern(pattern, views, first, false, [&](const pcomm_view *plain) {
      return pcomm_pattern_halo_init(get(), pattern.get(), plain);
    });
  }

  template <class Views>
  void accumulate_init(const Pattern &pattern, const Views &views, MPI_Op op,
                       size_t first = 0) const {
    record_pattern(pattern, views, first, true, [&](const pcomm_view *plain) {
      return pcomm_pattern_accumulate_init(get(), pattern.get(), plain, op);
    });
  }

  /** To work in place, give the same view twice. */
  template <class Send, class Recv>
  void allreduce_init(const Send &send, const Recv &recv, MPI_Op op) const {
    Buffer from(send, Access::read), to = target(recv);
    if (op == MPI_MINLOC || op == MPI_MAXLOC) {
      from.view.type = detail::located_type<detail::value_t<Send>>(!detail::is_dynamic_view<Send>);
      to.view.type = detail::located_type<detail::value_t<Recv>>(!detail::is_dynamic_view<Recv>);
    }
    /* In place needs one datatype, but each description of a DynamicView makes its own. */
    if (detail::is_dynamic_view<Send> && detail::is_dynamic_view<Recv> &&
        from.view.data == to.view.data)
      from.view = to.view;
    record([&] { return pcomm_allreduce_init_view(get(), &from.view, &to.view, op); }, from, to);
  }

  /** For the values of Kokkos::MinMax: the least `min_val` and the greatest `max_val`. */
  template <class Send, class Recv> void allreduce_init(const Send &send, const Recv &recv) const {
    static_assert(detail::is_min_max<detail::value_t<Send>> &&
                      std::is_same_v<detail::value_t<Send>, detail::value_t<Recv>> &&
                      !detail::is_dynamic_view<Send> && !detail::is_dynamic_view<Recv>,
                  "only views of Kokkos::MinMaxScalar need no operation");
    for (size_t member = 0; member < 2; member++) {
      Buffer from(send, Access::read), to = target(recv);
      from.view = pcomm_subview(from.view, from.indices, member, member + 1);
      to.view = pcomm_subview(to.view, to.indices, member, member + 1);
      MPI_Op op = member ? MPI_MAX : MPI_MIN;
      record([&] { return pcomm_allreduce_init_view(get(), &from.view, &to.view, op); }, from, to);
    }
  }

  /* ---- Counts that change. A count is a view of one size_t, with rank 0. ---- */

  /** Each round sends the first `count()` indices of the view's first dimension. */
  template <class View, class Count>
  void send_init_counted(const View &view, const Count &count, int dest, int tag) const {
    Buffer from(view, Access::read), items = count_in(count);
    record_counted(from, items, true, dest, tag);
  }

  template <class View, class Count>
  void recv_init_counted(const View &view, const Count &count, int source, int tag) const {
    Buffer to = target(view, source), items = count_in<true>(count);
    record_counted(to, items, false, source, tag);
  }

  /* ---- Slots of `capacity` elements. With a count, only so many travel. ---- */

  template <class T, class Memory = DefaultMemory>
  [[nodiscard]] SlotId<T, Memory> send_init_slot(size_t capacity, int dest, int tag) const {
    return record_slot<T, Memory>(pcomm_send_init_slot, capacity, dest, tag);
  }

  template <class T, class Memory = DefaultMemory>
  [[nodiscard]] SlotId<const T, Memory> recv_init_slot(size_t capacity, int source, int tag) const {
    return record_slot<const T, Memory>(pcomm_recv_init_slot, capacity, source, tag);
  }

  template <class T, class Memory = DefaultMemory, class Count>
  [[nodiscard]] SlotId<T, Memory> send_init_slot(size_t capacity, const Count &count, int dest,
                                                 int tag) const {
    Buffer items = count_in(count);
    return record_slot<T, Memory>(pcomm_send_init_slot, capacity, dest, tag, items);
  }

  template <class T, class Memory = DefaultMemory, class Count>
  [[nodiscard]] SlotId<const T, Memory> recv_init_slot(size_t capacity, const Count &count,
                                                       int source, int tag) const {
    Buffer items = count_in<true>(count);
    return record_slot<const T, Memory>(pcomm_recv_init_slot, capacity, source, tag, items);
  }

  /** Throws before commit. */
  template <class T, class Memory> Slot<T, Memory> slot(const SlotId<T, Memory> &id) const {
    if (id.channel_ != state().handle)
      throw Error(PCOMM_ERR_ARG, "pcomm: this channel did not record that slot");
    Slot<T, Memory> made;
    made.size_ = id.size_;
    check(pcomm_slot_get_handle(get(), id.message_, &made.handle_));
    return made;
  }

  /* ---- Views that move ---- */

  /** Declares a view whose place another may take, and returns its number, from 0. It, and parts
   *  of it, move if they are recorded afterwards. */
  template <class View> size_t movable_init(const View &view) const {
    static_assert(!detail::is_dynamic_view<View>, "a DynamicView cannot move");
    Buffer whole(view, Access::read);
    state().open_for_recording();
    state().views.make_room(std::array<Buffer *, 0>{});
    check(pcomm_movable_init(get(), whole.view.data, whole.span()));
    state().used = true;
    return state().views.add_movable(whole);
  }

  /** Later rounds use the same indices of `view`, which the channel now holds in place of the last
   *  one. It has the declared view's elements and strides, and no smaller extents. Local, and it
   *  may come before commit. If the program has dropped a device view, as by Kokkos::resize, this
   *  blocks until the rounds that use it have run. */
  template <class View> void rebind(size_t movable, const View &view) const {
    detail::ChannelState &state = this->state();
    Buffer to(view, Access::read);
    state.views.check_fit(movable, to, std::is_const_v<detail::element_t<View>>);
    if (state.committed && !state.round_open && state.holds_device &&
        state.views.program_has_dropped(movable))
      state.check_but_keep_excess(pcomm_fence(get(), PCOMM_STREAM_NONE));
    state.views.rebind(state.committed ? get() : nullptr, movable, to);
  }

  /* ---- Replaying ---- */

  /** Collective. The first start or exchange calls it, if the program has not. */
  void commit() const {
    detail::Region region("pcomm::Channel::commit");
    state().commit();
    state().used = true;
    state().views.catch_up(get());
  }

  /** Begins a round after the work in `space`. It fences that one instance, and only if it is not
   *  CUDA's or the channel holds host memory. Throws if only channels still hold a view that this
   *  one receives into, as after Kokkos::resize. */
  template <class Space> void start(const Space &space) const {
    detail::Region region("pcomm::Channel::start");
    prepare(space);
    check(pcomm_start(get(), stream_for(space)));
    state().round_open = true;
  }

  /** Ends the round: work put into `space` afterwards sees the data. Call it again for each other
   *  instance that reads the data. */
  template <class Space> void wait(const Space &space) const {
    wait_on(space, !detail::is_cuda<Space>);
  }

  template <class Space> void exchange(const Space &space) const {
    exchange_on(space, !detail::is_cuda<Space>);
  }

  void start() const {
    fence_host();
    start(default_instance());
  }

  void wait() const {
    wait_on(default_instance(), true);
  }

  void exchange() const {
    fence_host();
    exchange_on(default_instance(), true);
  }

  /** Adds an exchange to a Kokkos graph after `node`, and returns the new node. It first commits,
   *  if the program has not. The node keeps the channel, and the views that are bound now.
   *  A graph on Kokkos::Cuda needs Kokkos 4.7, and a capturable channel. */
  template <class Node, class Space>
  auto then_exchange(const Node &node, const Space &space) const {
    commit_once();
    return detail::GraphRound(state_.pointer).add_after(node, space);
  }

  /** Whether a CUDA graph can hold its rounds. One answer for all ranks. Throws before commit. */
  bool capturable() const {
    return state().capturable();
  }

  bool test() const {
    int ready = 0;
    check(pcomm_test(state().handle, &ready));
    return ready != 0;
  }

  /** Blocks until `space` and the channel's rounds are done; throws what went wrong in them. */
  template <class Space> void fence(const Space &space) const {
    detail::Region region("pcomm::Channel::fence");
    drain(space);
    state().throw_excess();
  }

  void fence() const {
    fence(default_instance());
  }

  /** For the C queries; NULL if it is empty. */
  pcomm_channel *get() const noexcept {
    return state_.pointer ? state_.pointer->handle : nullptr;
  }

private:
  template <class Channels> friend void commit_all(const Channels &channels);
  using Access = detail::Access;
  using Role = detail::Role;
  using Buffer = detail::Buffer;

  detail::ChannelState &state() const {
    if (!state_.pointer)
      throw Error(PCOMM_ERR_STATE,
                  "pcomm: the channel is empty: it was never given a context, or was moved from");
    if (state_.pointer->kokkos_has_finalized)
      throw Error(PCOMM_ERR_STATE, "pcomm: the channel let go of its views at Kokkos::finalize");
    return *state_.pointer;
  }

  detail::Peers &peers() const {
    auto &peers = state().peers;
    if (!peers)
      throw Error(PCOMM_ERR_STATE, "pcomm: sendinit and recvinit need a channel that was made from "
                                   "dest, source, tag and comm; use send_init and recv_init");
    return *peers;
  }

  /* Programs for KokkosComm may repeat their inits before each start. With a movable, a view that
   * was recorded need not be the one that now travels. */
  template <class View, class Init>
  void record_unless_repeated(const View &view, std::vector<detail::Description> &recorded,
                              Init init) const {
    if constexpr (detail::is_dynamic_view<View>) {
      init();
    } else {
      const detail::Description given = detail::describe(view);
      const bool fixed = state().committed && state().views.bound().empty();
      if (fixed && std::count(recorded.begin(), recorded.end(), given)) return;
      init();
      recorded.push_back(given);
    }
  }

  template <class View>
  static Buffer target(const View &view, int source = 0, Role role = Role::data) {
    static_assert(!std::is_const_v<detail::element_t<View>>, "pcomm writes to this view");
    return Buffer(view, source == MPI_PROC_NULL ? Access::read : Access::write, role);
  }

  template <bool written = false, class Count> static Buffer count_in(const Count &count) {
    static_assert(std::is_same_v<detail::value_t<Count>, size_t> &&
                      unsigned{decltype(detail::underlying(count))::traits::rank} == 0,
                  "a count is a view of one size_t, with rank 0");
    if constexpr (written)
      return target(count, 0, Role::count);
    else
      return Buffer(count, Access::read, Role::count);
  }

  void record_counted(Buffer &data, Buffer &items, bool is_send, int peer, int tag) const {
    auto *count = static_cast<size_t *>(items.view.data);
    record([&] { return pcomm_binding_counted(get(), &data.view, count, is_send, peer, tag); },
           data, items);
  }

  /* `items` is the count, or nothing. */
  template <class T, class Memory, class Init, class... Items>
  SlotId<T, Memory> record_slot(Init init, size_t capacity, int peer, int tag,
                                Items &...items) const {
    constexpr pcomm_space space = detail::slot_space<Memory>();
    MPI_Datatype type = detail::slot_datatype<std::remove_cv_t<T>>();
    size_t *count = nullptr;
    ((count = static_cast<size_t *>(items.view.data)), ...);
    if (sizeof...(items) && !count) throw Error(PCOMM_ERR_ARG, "pcomm: the count is not allocated");
    SlotId<T, Memory> id;
    check(pcomm_channel_messages(state().handle, &id.message_));
    record([&] { return init(get(), capacity, count, type, space, peer, tag); }, items...);
    id.channel_ = get();
    id.size_ = capacity;
    state().has_slots = true;
    (space == PCOMM_SPACE_DEVICE ? state().holds_device : state().holds_host) = true;
    return id;
  }

  template <class Views, class Init>
  void record_pattern(const Pattern &pattern, const Views &views, size_t first, bool combines,
                      Init init) const {
    if constexpr (detail::is_any_view<Views>) {
      record_pattern(pattern, std::array<Views, 1>{views}, first, combines, init);
    } else {
      const detail::PatternState &found = pattern.state_for(std::size(views));
      const auto dims = static_cast<size_t>(found.dims);
      std::deque<Buffer> fields;
      std::vector<Buffer *> buffers;
      const auto plain = std::make_unique<pcomm_view[]>(std::size(views));
      for (const auto &view : views) {
        using View = std::decay_t<decltype(view)>;
        static_assert(!std::is_const_v<detail::element_t<View>>, "pcomm writes to these views");
        static_assert(!detail::is_dynamic_view<View>,
                      "a pattern needs strides, which a DynamicView lacks");
        const bool written = combines || found.has_ghosts[fields.size()];
        Buffer &field =
            fields.emplace_back(view, written ? Access::write : Access::read, Role::field);
        const auto rank = static_cast<size_t>(field.indices);
        if (first > rank || dims > rank - first)
          throw Error(PCOMM_ERR_ARG, "pcomm: from dimension " + std::to_string(first) +
                                         " on, the view lacks the pattern's " +
                                         std::to_string(dims));
        for (size_t d = 0; d < dims; d++)
          field.move_dimension(first + d, d);
        plain[buffers.size()] = field.view;
        buffers.push_back(&field);
      }
      record_all([&] { return init(plain.get()); }, buffers);
    }
  }

  template <class View, class Init>
  void record_halo(const View &view, const std::vector<int> &width, Init init) const {
    static_assert(!detail::is_dynamic_view<View>,
                  "a halo needs strides, which a DynamicView lacks");
    Buffer field = target(view, 0, Role::field);
    std::vector<int> widths = detail::arrange_halo(field, width, state().context->dims);
    record([&] { return init(&field.view, widths.data()); }, field);
  }

  template <class Init, class... Buffers> void record(Init init, Buffers &...buffers) const {
    record_all(init, std::array<Buffer *, sizeof...(buffers)>{&buffers...});
  }

  template <class Init, class Buffers> void record_all(Init init, const Buffers &buffers) const {
    detail::Region region("pcomm::Channel::init");
    detail::ChannelState &state = this->state();
    state.open_for_recording();
    state.views.make_room(buffers);
    check(init());
    state.used = true;
    for (Buffer *buffer : buffers) {
      state.views.add(*buffer);
      state.holds_device |= buffer->view.space == PCOMM_SPACE_DEVICE;
      /* A pinned count of device data follows the stream. */
      state.holds_host |= buffer->view.space == PCOMM_SPACE_HOST && buffer->role != Role::count;
    }
  }

  /* Kokkos aborts if an instance is made after it has finalized, so check for that first. */
  template <class Space = ExecutionSpace> Space default_instance() const {
    (void)state();
    return Space();
  }

  template <class Space> pcomm_stream stream_for(const Space &space) const {
    return detail::is_cuda<Space> ? stream_of(space) : state().host_stream();
  }

  void commit_once() const {
    if (!state().committed) commit();
    state().used = true;
    state().views.catch_up(get());
  }

  /* pcomm reads host memory at once, and knows no queue but a CUDA stream. */
  template <class Space> void prepare(const Space &space) const {
    state().views.each([](auto &hold) { hold->before_round(); });
    if (!state().committed && detail::is_capturing(space))
      throw Error(PCOMM_ERR_STATE, "pcomm: commit the channel before the capture begins");
    commit_once();
    if (!detail::is_cuda<Space>)
      space.fence();
    else if (state().holds_host)
      drain(space);
  }

  template <class Space> void wait_on(const Space &space, bool blocks) const {
    detail::Region region("pcomm::Channel::wait");
    state().check_but_keep_excess(pcomm_wait(get(), stream_for(space)));
    end_round(space, std::exchange(state().round_open, false), blocks);
  }

  template <class Space> void exchange_on(const Space &space, bool blocks) const {
    detail::Region region("pcomm::Channel::exchange");
    prepare(space);
    state().check_but_keep_excess(pcomm_exchange(get(), stream_for(space)));
    end_round(space, true, blocks);
  }

  template <class Space> void end_round(const Space &space, bool was_open, bool blocks) const {
    if (was_open) state().views.each([](auto &hold) { hold->after_round(); });
    if (blocks && state().holds_device)
      state().check_but_keep_excess(pcomm_fence(get(), stream_for(space)));
    state().throw_excess();
  }

  /* pcomm's fence comes first, because it keeps MPI progressing and CUDA's does not. */
  template <class Space> void drain(const Space &space) const {
    state().check_but_keep_excess(pcomm_fence(get(), stream_for(space)));
    space.fence();
  }

  /* Where the default space is a device's, host views are filled by the default host space. */
  void fence_host() const {
    using Host = Kokkos::DefaultHostExecutionSpace;
    if (!std::is_same_v<ExecutionSpace, Host> && state().holds_host) Host().fence();
  }

  detail::Shared<detail::ChannelState> state_;
};

/** One commit for a container of channels of one context, whose messages pair across them.
 *  Collective, as is the destructor of the last of them; the others' are local. */
template <class Channels> void commit_all(const Channels &channels) {
  detail::Region region("pcomm::Channel::commit");
  std::vector<detail::ChannelState *> set;
  set.reserve(std::size(channels));
  for (const auto &channel : channels)
    set.push_back(&channel.state());
  if (set.empty()) throw Error(PCOMM_ERR_ARG, "pcomm: commit_all needs at least one channel");
  detail::ChannelState::commit_all(set);
  for (detail::ChannelState *channel : set) {
    channel->used = true;
    channel->views.catch_up(channel->handle);
  }
}

template <class Space> void commit_all(std::initializer_list<Channel<Space>> channels) {
  commit_all<std::initializer_list<Channel<Space>>>(channels);
}

} // namespace pcomm

#endif
