#include "infer/operators.hpp"

#include <algorithm>
#include <array>

namespace looptap::infer {
namespace {

using namespace std::string_view_literals;

constexpr std::array building_families{"empty"sv, "zeros"sv, "ones"sv,  "full"sv,
                                       "rand"sv,  "new_"sv,  "index"sv, "one_hot"sv};
constexpr std::array building_operators{
    "arange"sv,  "as_strided"sv, "cat"sv,     "chunk"sv,    "clone"sv,      "constant_pad_nd"sv,
    "copy_"sv,   "contiguous"sv, "detach"sv,  "fill_"sv,    "flatten"sv,    "flip"sv,
    "gather"sv,  "linspace"sv,   "narrow"sv,  "normal"sv,   "normal_"sv,    "pad"sv,
    "permute"sv, "pin_memory"sv, "reshape"sv, "resize_"sv,  "roll"sv,       "pad_sequence"sv,
    "select"sv,  "slice"sv,      "split"sv,   "squeeze"sv,  "stack"sv,      "take"sv,
    "to"sv,      "transpose"sv,  "unbind"sv,  "uniform_"sv, "unsqueeze"sv,  "view"sv,
    "expand"sv,  "repeat"sv,     "tensor"sv,  "_to_copy"sv, "lift_fresh"sv, "scalar_tensor"sv};
constexpr std::array layer_operators{"addmm"sv,  "baddbmm"sv, "bmm"sv,
                                     "einsum"sv, "linear"sv,  "matmul"sv,
                                     "mm"sv,     "mv"sv,      "scaled_dot_product_attention"sv};

}  // namespace

Operator kind_of_operator(std::string_view name) {
  constexpr std::string_view library = "aten::";
  if (!name.starts_with(library)) return Operator::computes;
  name.remove_prefix(library.size());
  const auto has_name = [&](std::string_view family) { return name.starts_with(family); };
  if (std::ranges::count(building_operators, name) > 0 ||
      std::ranges::any_of(building_families, has_name))
    return Operator::builds;
  const bool is_layer = name.starts_with("conv") || std::ranges::count(layer_operators, name) > 0;
  return is_layer ? Operator::layer : Operator::computes;
}

}  // namespace looptap::infer
