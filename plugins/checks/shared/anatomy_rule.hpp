// The base of the rules on everyday mistakes, whose facts come from the anatomy plugin.
#pragma once

#include "checks/shared/gradient_rule.hpp"
#include "debug/anatomy/facts.hpp"
#include "debug/anatomy/operators.hpp"

namespace looptap::checks {

using namespace anatomy;

class AnatomyRule : public RunRule {
 protected:
  template <class Topic>
  using ByRank = std::map<std::int64_t, std::vector<Topic>>;

  template <class Topic>
  ByRank<Topic> by_rank(const char* topic) const {
    ByRank<Topic> all;
    for (const json& fact : facts(topic)) all[fact.at("rank")].push_back(fact.get<Topic>());
    return all;
  }
  /// The ranks of a job run the same code, so the first stands for all.
  template <class Topic>
  std::vector<Topic> of_first_rank(const char* topic) const {
    ByRank<Topic> all = by_rank<Topic>(topic);
    return all.empty() ? std::vector<Topic>() : std::move(all.begin()->second);
  }

  // Each of these says that the rule was not seen if there are none.
  /// Those whose operators were seen.
  std::vector<LossGraph> loss_graphs() const;
  /// It also says so if most layers ran in compiled code.
  std::vector<ForwardPasses> forward_passes() const;
  std::vector<Update> updates() const;
  /// The latest fact on each, less those that the config ignores.
  std::vector<Parameter> parameters() const;

  bool is_python() const;
  /// The words for the loop's own language.
  std::string spelt(const char* in_cpp, const char* in_python) const {
    return is_python() ? in_python : in_cpp;
  }

 private:
  void say_unexamined() const;
};

/// " (train.cpp:41)", or "".
std::string at(const std::string& line);
/// "[64, 1]"
std::string shape_in_words(const Shape& shape);
/// "BatchNorm" for "batch_norm".
std::string layer_in_words(std::string_view operator_name);
/// "`body` and `norm`" for their weights and biases.
std::vector<std::string> modules_of(const std::vector<std::string>& parameters);

}  // namespace looptap::checks
