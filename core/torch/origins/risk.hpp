// Sorts the operators by how they can make a NaN or an infinity of finite inputs.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <array>
#include <atomic>
#include <string_view>

namespace looptap::origins {

/// An operator has the same risk in the forward pass and in the backward pass.
enum class Risk : std::uint8_t {
  /// It only picks, moves or squashes values. Such operators make most of a typical model's bytes.
  none,
  /// Only by arithmetic that raises one of the processor's flags, in float32 and float64.
  flagged,
  /// As `flagged`, or from a NaN or infinite number that it is given, as in `x * NAN`. Such a
  /// number spoils every value of the result, so checking the first value is enough.
  flagged_or_whole,
  any,
};

[[gnu::noinline, gnu::cold]] inline Risk risk_by_name(const std::string& node) {
  constexpr std::string_view harmless =
      " Relu Tanh Sigmoid Hardtanh MaxPool2DWithIndices MaxPool3DWithIndices T Transpose Permute"
      " View UnsafeView ReshapeAlias Squeeze Unsqueeze Select Slice Split Unbind Clone Cat Stack"
      " Neg ";
  constexpr std::string_view flagged =
      " Addmm Mm Bmm Baddbmm Mv Dot Convolution Abs Sum Expand Gelu Silu LeakyRelu"
      " AvgPool2D NativeLayerNorm NativeBatchNorm Embedding Softmax LogSoftmax NllLoss MseLoss ";
  // The mean of no values is filled with NaN, too.
  constexpr std::string_view with_number = " Add Sub Rsub Mul Div Mean ";
  const std::string name = " " + node.substr(0, node.rfind("Backward")) + " ";
  if (harmless.find(name) != harmless.npos) return Risk::none;
  if (flagged.find(name) != flagged.npos) return Risk::flagged;
  return with_number.find(name) != with_number.npos ? Risk::flagged_or_whole : Risk::any;
}

/// Looking a name up takes longer than many a scan. Each entry is a class's table of virtual
/// functions, with the risk in its low bits.
inline constinit std::array<std::atomic<std::uintptr_t>, 1024> known_risks{};

[[gnu::noinline, gnu::cold]] inline Risk learn_risk(const torch::autograd::Node& node,
                                                    std::size_t at) {
  const Risk risk = risk_by_name(node.name());
  known_risks[at] =
      *reinterpret_cast<const std::uintptr_t*>(&node) | static_cast<std::uintptr_t>(risk);
  return risk;
}

[[gnu::always_inline]] inline Risk risk_of(const torch::autograd::Node& node) {
  const auto type = *reinterpret_cast<const std::uintptr_t*>(&node);
  for (std::size_t at = type * 0x9e3779b97f4a7c15 >> 58;; ++at) {
    const std::uintptr_t entry = known_risks[at].load(std::memory_order_relaxed);
    if ((entry & ~std::uintptr_t{3}) == type) [[likely]]
      return static_cast<Risk>(entry & 3);
    if (entry == 0 || at + 1 == known_risks.size()) return learn_risk(node, at);
  }
}

inline bool is_harmless(const torch::autograd::Node& node) { return risk_of(node) == Risk::none; }

}  // namespace looptap::origins
