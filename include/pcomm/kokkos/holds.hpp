/* Part of <pcomm/kokkos.hpp>: what a channel keeps of each view that it has recorded. */
#ifndef PCOMM_KOKKOS_HOLDS_HPP
#define PCOMM_KOKKOS_HOLDS_HPP

#include <algorithm>
#include <atomic>
#include <climits>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <pcomm/kokkos/views.hpp>

namespace pcomm::detail {

/* What rounds do with a view. A receive from MPI_PROC_NULL does not write it. */
enum class Access { read, write };

/* What a view is to its init call. A field is a halo's or a pattern's. */
enum class Role { data, field, count };

/* Keeps a view's memory alive. This base class serves an mdspan, which owns nothing. */
class Hold {
public:
  explicit Hold(Access given) : access(given) {}
  Hold(const Hold &) = delete;
  Hold &operator=(const Hold &) = delete;
  virtual ~Hold() = default;
  /* Throws if the round would miss the memory that the program now uses. */
  virtual void before_round() {}
  virtual void after_round() {}
  virtual bool program_has_none() const {
    return false;
  }
  virtual bool is_dual() const {
    return false;
  }

  Access access;
};

/* Declares one of an allocation's references to be pcomm's. All channels count together, since
 * several may hold parts of one allocation. It must not outlive the reference. */
class OwnReference {
public:
  template <class View> explicit OwnReference(const View &view) : allocation_(allocation_of(view)) {
    if (!allocation_) return;
    std::lock_guard<std::mutex> lock(table().mutex);
    count_ = &table().counts[allocation_];
    ++*count_;
  }
  OwnReference(const OwnReference &) = delete;
  OwnReference &operator=(const OwnReference &) = delete;
  ~OwnReference() {
    if (!allocation_) return;
    std::lock_guard<std::mutex> lock(table().mutex);
    if (--*count_ == 0) table().counts.erase(allocation_);
  }

  bool program_has_none() const {
    if (!allocation_) return false;
    /* Read twice, because another thread may be recording or freeing a channel. */
    int own = *count_;
    return allocation_->use_count() <= own && own == *count_;
  }

private:
  using Allocation = Kokkos::Impl::SharedAllocationRecord<void, void>;
  struct Table {
    std::mutex mutex;
    std::map<const Allocation *, std::atomic<int>> counts;
  };

  /* Never destroyed, so that a static channel may outlive it. */
  static Table &table() {
    static auto *table = new Table;
    return *table;
  }

  /* NULL for an unmanaged view. Kokkos has no public way to tell that two subviews share one. */
  template <class View> static const Allocation *allocation_of(const View &view) {
    if constexpr (is_dyn_rank_view<View>)
      return view.ConstDownCast().impl_track().template get_record<void>();
    else
      return view.impl_track().template get_record<void>();
  }

  const Allocation *allocation_;
  std::atomic<int> *count_ = nullptr;
};

template <class View> class ViewHold : public Hold {
public:
  ViewHold(const View &view, Access given) : Hold(given), view_(view), reference_(view_) {}

  void before_round() override {
    if (access == Access::write && program_has_none() && view_.size())
      throw Error(PCOMM_ERR_STATE,
                  "pcomm: the channel receives into the view \"" + view_.label() +
                      "\", which the program no longer holds. After Kokkos::resize, realloc or an "
                      "assignment gives a view new memory, rebind it or record a new channel.");
  }

  bool program_has_none() const override {
    return reference_.program_has_none();
  }

private:
  View view_;
  OwnReference reference_;
};

/* The device side travels, so it is brought up to date first, and marked as modified afterwards. */
template <class Dual> class DualViewHold : public ViewHold<typename Dual::t_dev> {
public:
  DualViewHold(const Dual &dual, Access given)
      : ViewHold<typename Dual::t_dev>(dual.view_device(), given), dual_(dual),
        host_(dual_.view_host()), device_(dual_.view_device()) {}

  void before_round() override {
    ViewHold<typename Dual::t_dev>::before_round();
    if (!dual_.need_sync_device()) return;
    if constexpr (writable)
      dual_.sync_device();
    else
      throw Error(PCOMM_ERR_STATE, "pcomm: a DualView of const elements is newer on the host; call "
                                   "sync_device before the round");
  }

  void after_round() override {
    if constexpr (writable)
      if (this->access == Access::write) dual_.modify_device();
  }

  bool is_dual() const override {
    return true;
  }

private:
  static constexpr bool writable = !std::is_const_v<element_t<Dual>>;
  Dual dual_;
  OwnReference host_, device_;
};

/* A DynamicView is a list of chunks, which resize_serial frees and allocates under all copies. */
template <class Dynamic> class DynamicViewHold : public Hold {
public:
  static_assert(host_can_access<typename Dynamic::memory_space>,
                "pcomm takes a DynamicView only in memory that the host can access");

  DynamicViewHold(const Dynamic &view, Access given)
      : Hold(given), view_(view), size_(view.size()) {
    for (size_t first = 0; first < size_; first += view.chunk_size())
      chunks_.push_back(&view(first));
  }

  void before_round() override {
    bool same = view_.size() == size_;
    for (size_t c = 0; same && c < chunks_.size(); c++)
      same = &view_(c * view_.chunk_size()) == chunks_[c];
    if (!same)
      throw Error(PCOMM_ERR_STATE, "pcomm: a DynamicView has been resized; record a new channel");
  }

  /* One item of a new datatype, which the caller frees. */
  pcomm_view describe() const {
    using Value = value_t<Dynamic>;
    if (std::max(chunks_.size(), std::min(view_.chunk_size(), size_) * scalars_in<Value>) > INT_MAX)
      throw Error(PCOMM_ERR_UNSUPPORTED,
                  "pcomm: a DynamicView has at most 2^31 - 1 chunks, of as many numbers each");
    std::vector<int> lengths;
    std::vector<MPI_Aint> offsets;
    for (size_t c = 0; c < chunks_.size(); c++) {
      size_t length = std::min(view_.chunk_size(), size_ - c * view_.chunk_size());
      lengths.push_back(static_cast<int>(length * scalars_in<Value>));
      offsets.push_back(reinterpret_cast<MPI_Aint>(chunks_[c]) -
                        reinterpret_cast<MPI_Aint>(chunks_[0]));
    }
    pcomm_view made{};
    made.data = chunks_.empty() ? nullptr : const_cast<Value *>(chunks_[0]);
    made.space = space_of<typename Dynamic::memory_space>(made.data);
    check_mpi(MPI_Type_create_hindexed(static_cast<int>(chunks_.size()), lengths.data(),
                                       offsets.data(), datatype<scalar_t<Value>>(), &made.type),
              "make a datatype");
    check_mpi(MPI_Type_commit(&made.type), "commit a datatype");
    return made;
  }

private:
  Dynamic view_;
  size_t size_;
  std::vector<const value_t<Dynamic> *> chunks_;
};

/* A view on its way into an init call. */
class Buffer : public Description {
public:
  template <class View>
  Buffer(const View &from, Access access, Role given = Role::data) : role(given) {
    if constexpr (is_dynamic_view<View>) {
      auto chunks = std::make_shared<DynamicViewHold<View>>(from, access);
      view = chunks->describe();
      own_type_ = view.type;
      hold = std::move(chunks);
    } else {
      Description::operator=(describe(from));
      if constexpr (is_mdspan<View>)
        hold = std::make_shared<Hold>(access);
      else if constexpr (is_dual_view<View>)
        hold = std::make_shared<DualViewHold<View>>(from, access);
      else
        hold = std::make_shared<ViewHold<decltype(underlying(from))>>(underlying(from), access);
    }
  }
  Buffer(const Buffer &) = delete;
  Buffer &operator=(const Buffer &) = delete;
  ~Buffer() {
    if (own_type_ != MPI_DATATYPE_NULL) (void)MPI_Type_free(&own_type_);
  }

  std::shared_ptr<Hold> hold;
  Role role;

private:
  MPI_Datatype own_type_ = MPI_DATATYPE_NULL;
};

} // namespace pcomm::detail

#endif
