// Restoring in two passes, so that a checkpoint which does not fit changes nothing.
#pragma once

#include <looptap/torch/observe.hpp>

#include "torch/state/pt_file.hpp"

namespace looptap::state {

/// Tells the user that a resumed run differs, or would differ, from an unbroken one.
using Warn = std::function<void(const std::string&)>;

/// From pairs of a name and a value, such as the tensors of a state dict.
template <class Named>
Dict dict_of(const Named& values) {
  Dict dict = make_dict();
  for (const auto& [name, value] : values) dict.insert(name, value);
  return dict;
}
Tensors tensors_of(const c10::IValue& dict);
/// The entry of a dict, or None if there is no such entry or it is no dict.
c10::IValue entry_of(const c10::IValue& dict, const c10::IValue& key);

class Restoration {
 public:
  void refuse(std::string problem) { problems_.push_back(std::move(problem)); }
  void add_problems_of(const Restoration& other) {
    problems_.insert(problems_.end(), other.problems_.begin(), other.problems_.end());
  }
  void plan(std::function<void()> change) { changes_.push_back(std::move(change)); }
  /// Refuses unless `saved` is a tensor of the same shape. `what` is as in "tensor 'fc.weight'".
  bool fits(const c10::IValue& saved, const at::Tensor& ours, const std::string& what);
  /// Copies a state dict into the tensors. Each must be in it, and it may hold no others.
  void plan_tensors(const c10::IValue& saved, const Tensors& ours, const std::string& owner);

  /// Makes the changes, or throws an Error that lists the problems.
  void apply(const std::filesystem::path& file) const;

 private:
  std::vector<std::string> problems_;
  std::vector<std::function<void()>> changes_;
};

}  // namespace looptap::state
