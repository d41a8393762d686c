// Lists the operators that cannot make a NaN from finite inputs. Their results are not scanned.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <array>

#include "base/per_thread.hpp"

namespace looptap::origins {

/// Whether its operator only picks, moves or squashes values, forward and backward, and so makes
/// finite ones of finite ones. Such operators make most of a typical model's bytes.
inline bool is_harmless(const torch::autograd::Node& node) {
  static constexpr std::array<std::string_view, 22> names{"Relu",
                                                          "Tanh",
                                                          "Sigmoid",
                                                          "Hardtanh",
                                                          "MaxPool2DWithIndices",
                                                          "MaxPool3DWithIndices",
                                                          "T",
                                                          "Transpose",
                                                          "Permute",
                                                          "View",
                                                          "UnsafeView",
                                                          "ReshapeAlias",
                                                          "Squeeze",
                                                          "Unsqueeze",
                                                          "Select",
                                                          "Slice",
                                                          "Split",
                                                          "Unbind",
                                                          "Clone",
                                                          "Cat",
                                                          "Stack",
                                                          "Neg"};
  // Looking a name up takes longer than many a scan.
  using Known = std::array<std::pair<const std::type_info*, bool>, 64>;
  const std::type_info* type = &typeid(node);
  auto& [known, answer] = base::per_thread<Known>()[std::hash<const void*>()(type) / 24 % 64];
  if (std::exchange(known, type) != type) {
    const std::string name = node.name();
    answer = std::ranges::count(names, name.substr(0, name.rfind("Backward"))) > 0;
  }
  return answer;
}

}  // namespace looptap::origins
