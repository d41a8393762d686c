// Counts which parameters get gradients, and samples the gradients' sizes.
#pragma once

#include <deque>
#include <looptap/plugin/tensors.hpp>
#include <set>
#include <span>
#include <unordered_map>

#include "debug/health/health_file.hpp"

namespace looptap::plugins {

class GradientLog {
 public:
  GradientLog(const looptap_tensors* tensors, std::int64_t longest_gap)
      : tensors_(tensors), longest_gap_(longest_gap) {}

  /// Updates between two samples. They are dense at first, so that a short run has enough.
  std::int64_t gap_after(std::int64_t updates) const {
    return std::clamp<std::int64_t>(updates / 4, 1, longest_gap_);
  }
  /// Counts an update of a group, and samples it if that is due or it `is_forced`. Returns
  /// whether it did.
  bool add(const Parameters& group, std::string_view optimizer, std::int64_t step, bool is_forced);
  /// Whether a layer has just lost its gradient, or a new one has had none yet. The next updates
  /// then tell soon whether that stays so.
  bool wants_next_step() const { return is_layer_dying_ || has_suspect_; }
  void clear() {
    by_name_.clear();
    entries_.clear();
    is_layer_dying_ = false;
  }
  /// A new model has this name, so its parameters are not those that had their names before.
  void retire(const std::string& model);
  std::vector<ParameterHealth> parameters() const;

 private:
  struct Entry {
    ParameterHealth health;
    std::int64_t samples = 0;
    std::int64_t next_sample = 0;  // in updates
    std::int64_t last_step = -1;   // with an update that was seen
    std::int64_t sampled_at = 0;
    std::optional<looptap_statistics> first_values{};  // of one that has had no gradient
    /// For each unit, in how many samples in a row its gradient has been zero.
    std::vector<std::uint8_t> zero_runs{};
    bool is_mostly_zero = false;
  };
  struct Sample {
    Entry* entry;
    const looptap_parameter* parameter;
    std::vector<std::int64_t> shape;
  };

  Entry* entry_for(const char* name, std::string_view optimizer, std::int64_t step);
  bool has_changed(Entry& entry, const looptap_parameter& parameter) const;
  void sample(std::vector<Sample>& samples, std::int64_t step);
  void note_sizes(const Sample& sample, std::span<const double> sizes, std::int64_t step) const;
  std::int64_t count_dead(const Entry& layer, std::span<const Sample> later) const;
  std::vector<double> sizes_along(const looptap_tensor* tensor, std::size_t dimension,
                                  std::size_t count) const;

  const looptap_tensors* tensors_;
  std::int64_t longest_gap_;
  bool is_layer_dying_ = false;
  bool has_suspect_ = false;
  std::int64_t steps_for_suspects_ = 0;
  std::set<std::string, std::less<>> models_;
  std::deque<Entry> entries_;
  std::unordered_map<std::string_view, Entry*> by_name_;
};

}  // namespace looptap::plugins
