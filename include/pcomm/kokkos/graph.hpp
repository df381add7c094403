/* Part of <pcomm/kokkos.hpp>: a round as a node of a Kokkos graph. */
#ifndef PCOMM_KOKKOS_GRAPH_HPP
#define PCOMM_KOKKOS_GRAPH_HPP

#include <pcomm/kokkos/lifetimes.hpp>
#include <pcomm/kokkos/spaces.hpp>

namespace pcomm::detail {

/* Kokkos 4.7 added the nodes that capture a stream, and those that call the host. */
template <class Space> constexpr bool has_capture_and_host_nodes = KOKKOS_VERSION >= 40700;

/* The node's functor. The graph keeps it, and so the channel and the views that were bound when
 * the node was made. */
class GraphRound {
public:
  explicit GraphRound(std::shared_ptr<ChannelState> committed)
      : channel_(std::move(committed)), bound_(channel_->views.bound()) {
    channel_->views.each([](auto &hold) {
      if (hold->is_dual())
        throw Error(PCOMM_ERR_UNSUPPORTED, "pcomm: a graph cannot sync or mark a DualView; record "
                                           "its view_device() instead");
      hold->before_round();
    });
  }

  template <class Node, class Space> auto add_after(const Node &node, const Space &space) const {
    if constexpr (is_cuda<Space>) {
      return capture_after(node, space);
    } else if constexpr (has_capture_and_host_nodes<Space>) {
      return node.then_host(label, *this);
    } else {
      static_assert(is_serial<Space>, "before Kokkos 4.7, only Serial's graphs can hold a round");
      return node.then_parallel_for(label, Kokkos::RangePolicy<Space>(space, 0, 1), *this);
    }
  }

  /* Runs the round on the host. The argument is a parallel_for's index. */
  void operator()(size_t = 0) const {
    ChannelState &channel = *channel_;
    channel.views.bind_until_catch_up(channel.handle, bound_);
    channel.check_but_keep_excess(pcomm_exchange(channel.handle, channel.host_stream()));
    if (channel.holds_device)
      channel.check_but_keep_excess(pcomm_fence(channel.handle, channel.host_stream()));
    channel.views.catch_up(channel.handle);
    channel.throw_excess();
  }

private:
  template <class Node, class Space>
  auto capture_after(const Node &node, const Space &space) const {
    static_assert(has_capture_and_host_nodes<Space>, "a round in a CUDA graph needs Kokkos 4.7");
    if (!channel_->capturable())
      throw Error(PCOMM_ERR_UNSUPPORTED,
                  "pcomm: the channel blocks the host on some rank, so a CUDA graph cannot hold "
                  "it; pcomm_channel_print says why");
    channel_->in_device_graph = true;
    /* An exception from the functor would leave the stream capturing. */
    const auto status = std::make_shared<pcomm_status>(PCOMM_OK);
    auto added = node.cuda_capture(space, [round = *this, status](const Space &captured) {
      *status = pcomm_exchange(round.channel_->handle, stream_of(captured));
    });
    check(*status);
    return added;
  }

  static constexpr char label[] = "pcomm::Channel::exchange";
  std::shared_ptr<ChannelState> channel_;
  std::vector<HeldViews::Bound> bound_;
};

} // namespace pcomm::detail

#endif
