#include "profilers/memory/snapshot.hpp"

#include <algorithm>

#include "support/stacks/stacks.hpp"

namespace looptap::plugins {
namespace {

using nlohmann::json;

/// A tensor also takes some hundred bytes of the heap, which is all that a pile of scalars takes.
std::int64_t weight_of(std::int64_t bytes, std::int64_t tensors) { return bytes + (256 * tensors); }

json names_of(const looptap_stacks& stacks, const Holding& holding) {
  NamedStack named = name_stack(stacks, holding.stack);
  // A backend's or an extension's frames mostly lack lines, and say less than their caller's.
  const auto has_line = [](const looptap_frame& frame) { return frame.line > 0; };
  if (std::ranges::any_of(named.own, has_line)) std::erase_if(named.own, std::not_fn(has_line));
  std::string module = holding.module;
  for (const looptap_frame& frame : named.own) {
    const std::string_view function = frame.function;
    if (!holding.module.empty() || !function.ends_with("::forward")) continue;
    module = function.substr(0, function.rfind("::"));
    module.erase(0, module.rfind(':') + 1);
    if (module.ends_with("Impl")) module.resize(module.size() - 4);
  }
  return {{"line", named.own.empty() ? "" : source_line(named.own.back())},
          {"function", named.own.empty() ? "" : named.own.back().function},
          {"module", module},
          {"kind", holding.kind}};
}

}  // namespace

std::size_t index_of_kind(std::string_view kind) {
  return std::find(memory_kinds.begin(), memory_kinds.end() - 1, kind) - memory_kinds.begin();
}

Holding Holding::of(const looptap_holder& holder) {
  return {holder.device,
          holder.kind,
          holder.share,
          holder.module,
          {holder.stack, holder.depth},
          holder.has_gradients != 0,
          holder.bytes,
          holder.tensors,
          holder.bytes_at_peak};
}

Snapshot Snapshot::take(const looptap_memory& memory, bool with_holdings) {
  const auto add_device = [](void* all, const looptap_device_memory* device) {
    (static_cast<Snapshot*>(all)->devices[device->device] = *device).device = nullptr;
  };
  const looptap_holder_fn add_holder = [](void* all, const looptap_holder* holder) {
    static_cast<Snapshot*>(all)->holdings.emplace(holder->id, Holding::of(*holder));
  };
  Snapshot snapshot;
  memory.read(add_device, with_holdings ? add_holder : nullptr, &snapshot);
  return snapshot;
}

BytesByKind Snapshot::by_kind(const std::string& device, std::int64_t Holding::* amount) const {
  BytesByKind bytes{};
  const auto totals = devices.find(device);
  if (totals == devices.end()) return bytes;
  // What a device's allocator had given out before it was followed has no holder.
  bytes.back() = amount == &Holding::bytes ? totals->second.allocated : totals->second.peak;
  for (const auto& [id, holding] : holdings) {
    if (holding.device != device) continue;
    bytes.at(index_of_kind(holding.kind)) += holding.*amount;
    bytes.back() -= holding.*amount;
  }
  return bytes;
}

std::string Snapshot::main_device() const {
  const auto rank = [](const auto& each) {
    return std::pair(each.first != "cpu", each.second.peak);
  };
  return devices.empty() ? "cpu" : std::ranges::max_element(devices, {}, rank)->first;
}

json name_holdings(const looptap_stacks& stacks, std::vector<Holding> holdings, std::size_t most) {
  constexpr std::size_t most_to_name = 2000;
  std::erase_if(holdings, [](const Holding& each) { return each.bytes <= 0 && each.tensors <= 0; });
  std::ranges::sort(holdings, std::greater(),
                    [](const Holding& it) { return weight_of(it.bytes, it.tensors); });
  holdings.resize(std::min(holdings.size(), most_to_name));
  std::map<json, Holding> sums;
  for (const Holding& holding : holdings) {
    const auto [sum, is_first] = sums.try_emplace(names_of(stacks, holding), holding);
    if (is_first) continue;
    sum->second.bytes += holding.bytes;
    sum->second.tensors += holding.tensors;
  }
  std::vector<json> named;
  named.reserve(sums.size());
  for (const auto& [names, sum] : sums) {
    named.emplace_back(names).update({{"phase", sum.share},
                                      {"has_gradients", sum.has_gradients},
                                      {"bytes", sum.bytes},
                                      {"tensors", sum.tensors}});
  }
  std::ranges::stable_sort(named, std::greater(),
                           [](const json& it) { return weight_of(it["bytes"], it["tensors"]); });
  named.resize(std::min(named.size(), most));
  return named;
}

}  // namespace looptap::plugins
