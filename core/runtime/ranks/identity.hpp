// A run's name, folder and rank.
#pragma once

#include <looptap/plugin/files/names.hpp>
#include <string>

#include "registry/plan.hpp"
#include "runtime/ranks/clock_alignment.hpp"
#include "runtime/ranks/trainers.hpp"
#include "support/system/wall_clock.hpp"

namespace looptap::runtime {

/// Made from the local time and a random number.
std::string unique_name(std::int64_t time_ns = unix_ns());

class Identity {
 public:
  /// For a command such as `looptap replay`, which has a single rank.
  Identity(const registry::Plan& plan, std::int64_t start_ns);
  /// Agrees on the name with the other ranks, and aligns `clock`. Throws ConfigError.
  Identity(const registry::Plan& plan, record::Clock& clock, const Cluster& cluster);
  Identity(const Identity&) = delete;
  Identity& operator=(const Identity&) = delete;
  ~Identity() = default;

  const looptap_run_info& info() const { return info_; }
  const Ranks& ranks() const { return ranks_; }
  /// Among the trainers that have this run's name.
  Place& place() { return place_; }
  /// Applies the config's seed, if it has one.
  void apply_seed() const;
  /// If the config has no seed, records the one that LibTorch is using.
  void note_seed();
  /// ".rank1", or "" for rank 0: what sets apart the names of the files that each rank keeps.
  std::string file_suffix() const { return rank_suffix(info_.rank); }

 private:
  void fill(const registry::Plan& plan, std::int64_t start_ns);

  Ranks ranks_;
  std::string name_;
  Place place_;
  std::string output_dir_;
  std::string folder_;
  std::string description_;
  bool seed_is_given_ = false;
  looptap_run_info info_{};
};

}  // namespace looptap::runtime
