// The functions of the program's own in which the sampler has found its threads.
#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct OwnFunction {
  std::string name;  // empty in a stripped binary
  double seconds = 0;
  std::string busiest_line;
  std::string mostly_in;  // another function that it calls, if that has most of the samples
  // Of most of its time.
  bool is_waiting = false;
  bool waits_for_thread = false;

  /// "`load` (data.cpp:21)"
  std::string in_words() const;
};

/// A fact of the topic `samples`. Each list has the longest first.
class Sampled {
 public:
  explicit Sampled(json fact) : fact_(std::move(fact)) {}

  double seconds() const { return fact_.at("seconds"); }
  double seconds_per_sample() const { return fact_.at("seconds_per_sample"); }
  /// The outermost functions that the loop calls in these shares of its time.
  std::vector<OwnFunction> of_loop(const std::set<std::string>& shares) const;
  /// The functions in which other threads are while the loop waits for them there.
  std::vector<OwnFunction> holding_up(const std::set<std::string>& shares) const;

 private:
  json fact_;
};

}  // namespace looptap::checks
