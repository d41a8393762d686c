// Tells which operators make the host wait for an accelerator.
#pragma once

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <array>

#include "torch/device/accelerator.hpp"

namespace looptap::device {

inline bool is_mask_on_device(const c10::IValue& index) {
  return index.isTensor() && index.toTensor().defined() &&
         index.toTensor().scalar_type() == at::kBool && is_accelerator(index.toTensor().device());
}

inline bool waits_for_device(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  using namespace std::string_view_literals;
  // These give the host a value, or a size that depends on values.
  static constexpr std::array reading{"aten::item"sv,          "aten::_local_scalar_dense"sv,
                                      "aten::is_nonzero"sv,    "aten::equal"sv,
                                      "aten::allclose"sv,      "aten::nonzero"sv,
                                      "aten::masked_select"sv, "aten::_unique2"sv,
                                      "aten::unique_dim"sv,    "aten::unique_consecutive"sv,
                                      "aten::nonzero_numpy"sv, "aten::argwhere"sv,
                                      "aten::bincount"sv};
  if (name == "aten::index" && arguments.size() > 1 && arguments[1].isList())
    return std::ranges::any_of(arguments[1].toListRef(), is_mask_on_device);
  const bool copies = name == "aten::to" || name == "aten::_to_copy" || name == "aten::copy_";
  if (!copies && std::ranges::count(reading, name) == 0) return false;
  c10::SmallVector<c10::Device, 2> devices;
  for (const c10::IValue& each : arguments) {
    if (each.isTensor() && each.toTensor().defined()) devices.push_back(each.toTensor().device());
    if (each.isDevice()) devices.push_back(each.toDevice());
  }
  if (std::ranges::none_of(devices, is_accelerator)) return false;
  if (!copies) return true;
  if (std::ranges::none_of(devices, &c10::Device::is_cpu)) return false;
  // non_blocking is the last flag of copy_ and _to_copy, and the last but one of `to`.
  c10::SmallVector<bool, 4> flags;
  for (const c10::IValue& each : arguments) {
    if (each.isBool()) flags.push_back(each.toBool());
  }
  const std::size_t from_end = name == "aten::to" ? 2 : 1;
  return flags.size() < from_end || !flags[flags.size() - from_end];
}

}  // namespace looptap::device
