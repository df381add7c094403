/* Part of <pcomm/kokkos.hpp>: which views a channel holds, as its movables are rebound. */
#ifndef PCOMM_KOKKOS_MOVABLES_HPP
#define PCOMM_KOKKOS_MOVABLES_HPP

#include <pcomm/kokkos/holds.hpp>

namespace pcomm::detail {

/* A view that lies in a movable is not held itself. The movable holds its current view instead, and
 * until commit the declared one too. */
class HeldViews {
public:
  /* Comes before an init call, since nothing may throw between recording a view and holding it. */
  template <class Buffers> void make_room(const Buffers &buffers) {
    if (deferred_)
      throw Error(PCOMM_ERR_STATE, "pcomm: record all messages and movables before any rebind");
    for (const Buffer *buffer : buffers)
      if (const Movable *movable = movable_of(*buffer))
        if (buffer->hold->is_dual() && !movable->current->is_dual())
          throw Error(PCOMM_ERR_ARG, "pcomm: the DualView lies in a movable that is no DualView, "
                                     "so its host side would be ignored");
    if (fixed_.capacity() < fixed_.size() + buffers.size())
      fixed_.reserve(2 * fixed_.size() + buffers.size());
    movables_.reserve(movables_.size() + 1);
  }

  void add(Buffer &buffer) {
    Movable *movable = movable_of(buffer);
    if (!movable) return fixed_.push_back(std::move(buffer.hold));
    if (buffer.hold->access == Access::write) movable->current->access = Access::write;
    movable->is_field |= buffer.role == Role::field && buffer.span() == movable->shape.span();
  }

  size_t add_movable(Buffer &buffer) {
    movables_.push_back({buffer, std::move(buffer.hold), nullptr, buffer.view.data, false});
    return movables_.size() - 1;
  }

  /* Throws unless each recorded offset means the same element in `to`. */
  void check_fit(size_t number, const Description &to, bool is_const) const {
    auto refuse = [&](const std::string &cause) {
      throw Error(PCOMM_ERR_ARG,
                  "pcomm: cannot rebind movable " + std::to_string(number) + ": " + cause);
    };
    if (number >= movables_.size()) refuse("the channel has " + std::to_string(movables_.size()));
    const Movable &movable = movables_[number];
    const pcomm_view &was = movable.shape.view, &now = to.view;
    if (now.rank != was.rank || now.type != was.type || now.space != was.space)
      refuse("the view's rank, elements or kind of memory differ from the declared one's");
    if (is_const && movable.current->access == Access::write)
      refuse("the channel writes to it, but the view's elements are const");
    for (int d = 0; d < was.rank && movable.shape.span(); d++) {
      if (now.extent[d] < was.extent[d] || (movable.is_field && now.extent[d] > was.extent[d]))
        refuse("its extent in dimension " + std::to_string(d) + " was " +
               std::to_string(was.extent[d]) + " and is " + std::to_string(now.extent[d]) +
               "; record a new channel");
      if (was.extent[d] > 1 && now.stride[d] != was.stride[d])
        refuse("its stride in dimension " + std::to_string(d) +
               " has changed; record a new channel");
    }
  }

  /* Whether a rebind would free the movable's view, or leave it to other channels alone. */
  bool program_has_dropped(size_t number) const {
    return movables_[number].current->program_has_none();
  }

  /* `channel` is NULL before commit, and `catch_up` then makes the call. */
  void rebind(pcomm_channel *channel, size_t number, Buffer &to) {
    Movable &movable = movables_[number];
    if (channel) check(pcomm_rebind(channel, number, to.view.data));
    to.hold->access = movable.current->access;
    if (!channel && !movable.declared) movable.declared = std::move(movable.current);
    movable.current = std::move(to.hold);
    movable.base = to.view.data;
    deferred_ |= !channel;
  }

  void catch_up(pcomm_channel *committed) {
    for (size_t m = 0; deferred_ && m < movables_.size(); m++) {
      check(pcomm_rebind(committed, m, movables_[m].base));
      movables_[m].declared.reset();
    }
    deferred_ = false;
  }

  /* A movable's view at one time. */
  struct Bound {
    std::shared_ptr<Hold> hold;
    const void *base;
  };

  std::vector<Bound> bound() const {
    std::vector<Bound> all;
    all.reserve(movables_.size());
    for (const Movable &movable : movables_)
      all.push_back({movable.current, movable.base});
    return all;
  }

  void bind_until_catch_up(pcomm_channel *committed, const std::vector<Bound> &earlier) {
    for (size_t m = 0; m < earlier.size(); m++) {
      check(pcomm_rebind(committed, m, earlier[m].base));
      deferred_ = true;
    }
  }

  /* Visits the holds of the views that rounds use. */
  template <class Visit> void each(Visit visit) {
    for (auto &hold : fixed_)
      visit(hold);
    for (Movable &movable : movables_)
      visit(movable.current);
  }

private:
  struct Movable {
    Description shape; /* as declared */
    std::shared_ptr<Hold> current, declared;
    const void *base;
    bool is_field; /* all of it is a halo's or a pattern's field, which cannot grow */
  };

  /* As the library decides it: the last that holds all of the buffer. */
  Movable *movable_of(const Buffer &buffer) {
    const auto begin = reinterpret_cast<uintptr_t>(buffer.view.data);
    if (buffer.role == Role::count || !buffer.span()) return nullptr;
    for (size_t m = movables_.size(); m-- > 0;) {
      const Description &shape = movables_[m].shape;
      const auto base = reinterpret_cast<uintptr_t>(shape.view.data);
      if (base <= begin && begin + buffer.span() <= base + shape.span()) return &movables_[m];
    }
    return nullptr;
  }

  std::vector<std::shared_ptr<Hold>> fixed_;
  std::vector<Movable> movables_;
  bool deferred_ = false; /* the library has other bases than these, as before commit */
};

} // namespace pcomm::detail

#endif
