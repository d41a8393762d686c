// A run's name, folder and rank.
#pragma once

#include <string>

#include "registry/plan.hpp"

namespace looptap::runtime {

/// Made from the local time and a random number.
std::string unique_name(std::int64_t time_ns);

class Identity {
 public:
  /// Takes the rank from torchrun's variables. Throws ConfigError.
  Identity(const registry::Plan& plan, std::int64_t start_ns);
  Identity(const Identity&) = delete;
  Identity& operator=(const Identity&) = delete;
  ~Identity() = default;

  const looptap_run_info& info() const { return info_; }
  /// Applies the config's seed, if it has one.
  void apply_seed() const;
  /// Without one in the config, it takes LibTorch's.
  void note_seed();
  /// ".rank1", or "" for rank 0: what sets apart the names of the files that each rank keeps.
  std::string file_suffix() const {
    return info_.rank == 0 ? "" : ".rank" + std::to_string(info_.rank);
  }

 private:
  std::string name_;
  std::string output_dir_;
  std::string folder_;
  std::string description_;
  bool seed_is_given_;
  looptap_run_info info_{};
};

}  // namespace looptap::runtime
