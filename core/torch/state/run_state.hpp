// A run's state as the dict of a checkpoint. docs/formats.md describes it.
#pragma once

#include "bridge/state.hpp"
#include "torch/state/data_passes.hpp"
#include "torch/state/resumed_optimizers.hpp"
#include "torch/state/schedulers.hpp"

namespace looptap::state {

inline constexpr std::int64_t checkpoint_format_version = 1;

/// It belongs to the loop's thread.
class RunState final : public bridge::State {
 public:
  /// What the program has given to watch_state.
  struct Extra {
    std::string name;
    std::function<c10::IValue()> save;
    std::function<void(const c10::IValue&)> restore;
  };

  RunState(WatchList& watched, const Warn& warn)
      : watched_(watched), warn_(warn), schedulers_(warn), passes_(warn) {}

  void add(Extra extra);
  Schedulers& schedulers() { return schedulers_; }
  DataPasses& passes() { return passes_; }
  void mark_generators();
  /// The program has watched more tensors.
  void rename();
  /// Throws Error if the run has resumed, and would now differ from an unbroken one.
  void begin_step(const Position& position);
  void end_step();

  /// Whether the run has been asked about checkpoints, or has loaded one.
  bool is_in_use() const { return is_in_use_; }

  bool is_unmodified() override;
  void check() override;
  void save(const bridge::Saving& saving) override;
  bridge::Resumed restore(const std::filesystem::path& file, std::int64_t rank) override {
    return restore(file, rank, true);
  }
  /// With `whole`, it is an error for the file to hold a thing that the run does not watch.
  bridge::Resumed restore(const std::filesystem::path& file, std::int64_t rank, bool whole);
  void load_weights(const std::filesystem::path& file) override;
  std::int64_t count_changes() override { return OptimizerLife::changes; }

 private:
  /// The part that rank 0 saves for all. It adds to `notes` why a resume would differ.
  void add_trained(Dict& whole, Dict& notes) const;
  void plan_weights(Restoration& restoration, const c10::IValue& saved, bool whole) const;
  NameOf names() const;

  WatchList& watched_;
  Warn warn_;
  Schedulers schedulers_;
  DataPasses passes_;
  std::vector<Extra> extras_;
  std::shared_ptr<ResumedOptimizers> resumed_;  // null once all have stepped
  bool is_in_use_ = false;
  bool has_stepped_since_resume_ = false;
  Tensors marked_generators_;
  Dict last_own_part_ = make_dict();  // for an amendment
};

/// The state dict in a file that may have it under a usual key, such as "model".
c10::IValue state_dict_in(c10::IValue saved);

}  // namespace looptap::state
