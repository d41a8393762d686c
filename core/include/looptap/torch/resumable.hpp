// Iterating over a data loader in a way that a checkpoint can resume. See docs/checkpoints.md.
#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <looptap/run/run.hpp>
#include <memory>
#include <string>

namespace looptap {

namespace detail {

/// How far one pass over a loader has come. Checkpoints save it.
struct DataPass {
  std::int64_t taken = 0;
  bool is_finished = false;
};

/// Calls `start` with the number of batches that were taken before the run resumed, if any, and
/// with the random number generators as they were when that pass began.
DataPass& begin_pass(Run& run, const std::string& name,
                     const std::function<void(std::int64_t taken)>& start);

template <class Loader>
class ResumableRange {
 public:
  class Iterator {
   public:
    explicit Iterator(ResumableRange& range) : range_(&range) {}
    decltype(auto) operator*() const { return **range_->at_; }
    Iterator& operator++() {
      ++*range_->at_;
      range_->count();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return range_->pass_->is_finished; }

   private:
    ResumableRange* range_;
  };

  ResumableRange(Run& run, Loader& loader, std::string name)
      : run_(run), loader_(loader), name_(std::move(name)) {}

  Iterator begin() {
    pass_ = &begin_pass(run_, name_, [this](std::int64_t taken) {
      at_ = std::make_unique<Place>(std::begin(loader_));
      for (std::int64_t i = 1; !is_at_end() && i < taken; ++i) ++*at_;
    });
    if (!pass_->is_finished) {
      if (pass_->taken > 0 && !is_at_end()) ++*at_;
      count();
    }
    return Iterator(*this);
  }
  std::default_sentinel_t end() const { return {}; }

 private:
  using Place = decltype(std::begin(std::declval<Loader&>()));

  bool is_at_end() { return *at_ == std::end(loader_); }
  void count() {
    pass_->is_finished = is_at_end();
    if (!pass_->is_finished) ++pass_->taken;
  }

  Run& run_;
  Loader& loader_;
  std::string name_;
  DataPass* pass_ = nullptr;
  std::unique_ptr<Place> at_;
};

}  // namespace detail

/// For a range-based for loop over a LibTorch data loader, or any other range. After a resume, it
/// carries on where the epoch stopped, in the same order. To get there, it reads the earlier
/// batches of that epoch again. If an epoch uses several loaders, give each a name.
template <class Loader>
auto resumable(Run& run, Loader& loader, std::string name = {}) {
  return detail::ResumableRange<Loader>(run, loader, std::move(name));
}

}  // namespace looptap
