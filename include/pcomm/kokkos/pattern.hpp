/* Part of <pcomm/kokkos.hpp>: the patterns of grids and meshes. */
#ifndef PCOMM_KOKKOS_PATTERN_HPP
#define PCOMM_KOKKOS_PATTERN_HPP

#include <pcomm/detail/binding.h>
#include <pcomm/kokkos/context.hpp>

namespace pcomm {

/** One array of a grid. Each member has an entry for each of the grid's dimensions. */
struct Patch {
  std::vector<int64_t> origin;    /**< the global index of the array's first element */
  std::vector<int64_t> extent;    /**< the whole array's, ghosts included */
  std::vector<int64_t> low, high; /**< the ghosts below and above the interior */
};

/** The patch of an OffsetView whose indices are the global ones. It has `width[i]` ghosts on each
 *  side in its dimension `first + i`. */
template <class View>
Patch patch_of(const View &view, const std::vector<int64_t> &width, size_t first = 0) {
  static_assert(detail::is_offset_view<View>, "only an OffsetView knows its global indices");
  Patch patch{{}, {}, width, width};
  for (size_t d = first; d < first + width.size() && d < unsigned{View::traits::rank}; d++) {
    patch.origin.push_back(view.begin(d));
    patch.extent.push_back(view.end(d) - view.begin(d));
  }
  return patch;
}

namespace detail {

struct PatternState {
  std::shared_ptr<ContextState> context;
  pcomm_pattern *handle = nullptr;
  int dims = 1;
  std::vector<bool> has_ghosts; /* for each patch, or for the mesh */

  bool release(bool) {
    return report(pcomm_pattern_free(&handle));
  }
};

} // namespace detail

/** Who holds the other copies of this rank's points. Copies share it. It keeps its context alive,
 *  and may be destroyed as soon as its init calls have been made. */
class Pattern {
public:
  /** An empty one, to assign to. */
  Pattern() = default;

  /** Collective. `period` has an entry for each dimension: the grid's extent where it is periodic,
   *  and 0 where it is open. */
  static Pattern grid(const Context &context, const std::vector<int64_t> &period,
                      const std::vector<Patch> &patches, pcomm_stencil stencil) {
    detail::Region region("pcomm::Pattern::grid");
    Pattern made(context);
    detail::PatternState &state = *made.state_.pointer;
    const auto plain = std::make_unique<pcomm_patch[]>(patches.size());
    for (size_t p = 0; p < patches.size(); p++) {
      const Patch &patch = patches[p];
      auto refuse = [&](const char *cause) {
        const std::string text = "patch " + std::to_string(p) + cause;
        check(pcomm_binding_refuse_pattern(context.get(), text.c_str()));
      };
      for (const auto *member : {&patch.origin, &patch.extent, &patch.low, &patch.high})
        if (member->size() != period.size()) refuse(" has other dimensions than the period");
      state.has_ghosts.push_back(false);
      for (size_t d = 0; d < period.size() && d < PCOMM_MAX_RANK; d++) {
        if (patch.extent[d] < 0 || patch.low[d] < 0 || patch.high[d] < 0)
          refuse(" has a negative extent or number of ghosts");
        plain[p].origin[d] = patch.origin[d];
        plain[p].extent[d] = static_cast<size_t>(patch.extent[d]);
        plain[p].low[d] = static_cast<size_t>(patch.low[d]);
        plain[p].high[d] = static_cast<size_t>(patch.high[d]);
        if (patch.low[d] || patch.high[d]) state.has_ghosts[p] = true;
      }
    }
    state.dims = static_cast<int>(period.size());
    check(pcomm_pattern_create_grid(context.get(), state.dims, period.data(), plain.get(),
                                    patches.size(), stencil, &state.handle));
    return made;
  }

  /** Collective. Element i is the point `ids(i)`, and is a ghost if `ghost(i)`. They are views of
   *  rank 1 in any memory, which are read after a global fence, as by Kokkos::deep_copy. */
  template <class Ids, class Ghost>
  static Pattern mesh(const Context &context, const Ids &ids, const Ghost &ghost) {
    const auto flags = on_host(ghost);
    std::vector<unsigned char> plain(flags.extent(0));
    for (size_t i = 0; i < plain.size(); i++)
      plain[i] = static_cast<bool>(flags(i));
    return create_mesh(context, ids, plain);
  }

  /** The same with no ghosts. */
  template <class Ids> static Pattern mesh(const Context &context, const Ids &ids) {
    return create_mesh(context, ids, std::vector<unsigned char>(ids.extent(0)));
  }

  /** NULL if it is empty. */
  pcomm_pattern *get() const noexcept {
    return state_.pointer ? state_.pointer->handle : nullptr;
  }

private:
  template <class> friend class Channel;

  explicit Pattern(const Context &context) {
    state_.pointer.reset(new detail::PatternState, detail::Deleter());
    state_.pointer->context = context.state_.pointer;
  }

  template <class View> static auto on_host(const View &view) {
    static_assert(unsigned{View::traits::rank} == 1 && std::is_integral_v<detail::value_t<View>>,
                  "a mesh's ids and ghosts are views of rank 1, of integers or bools");
    Kokkos::fence();
    return Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), view);
  }

  template <class Ids>
  static Pattern create_mesh(const Context &context, const Ids &ids,
                             const std::vector<unsigned char> &ghost) {
    detail::Region region("pcomm::Pattern::mesh");
    Pattern made(context);
    const auto given = on_host(ids);
    std::vector<int64_t> plain(given.extent(0));
    if (ghost.size() != plain.size())
      check(pcomm_binding_refuse_pattern(context.get(), "ids and ghost differ in length"));
    for (size_t i = 0; i < plain.size(); i++) {
      plain[i] = static_cast<int64_t>(given(i));
      if (std::is_unsigned_v<detail::value_t<Ids>> && plain[i] < 0)
        check(pcomm_binding_refuse_pattern(context.get(), "an id is 2^63 or more"));
    }
    made.state_.pointer->has_ghosts = {std::count(ghost.begin(), ghost.end(), 1) > 0};
    check(pcomm_pattern_create_mesh(context.get(), plain.data(), ghost.data(), plain.size(),
                                    &made.state_.pointer->handle));
    return made;
  }

  /* Throws unless it takes this many views. */
  const detail::PatternState &state_for(size_t views) const {
    if (!get()) throw Error(PCOMM_ERR_ARG, "pcomm: the pattern is empty");
    const size_t wanted = state_.pointer->has_ghosts.size();
    if (views != wanted)
      throw Error(PCOMM_ERR_ARG, "pcomm: on this rank the pattern takes " + std::to_string(wanted) +
                                     " views, and not " + std::to_string(views));
    return *state_.pointer;
  }

  detail::Shared<detail::PatternState> state_;
};

} // namespace pcomm

#endif
