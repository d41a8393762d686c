// Who holds the tensors' memory at one moment, and the names that the program's author knows them
// by.
#pragma once

#include <looptap/abi.h>

#include <array>
#include <boost/container/flat_map.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

namespace looptap::plugins {

inline constexpr std::array<std::string_view, 5> memory_kinds{
    "parameters", "gradients", "optimizer_state", "activations", "other"};
using BytesByKind = std::array<std::int64_t, memory_kinds.size()>;
/// An index into memory_kinds.
std::size_t index_of_kind(std::string_view kind);

struct Holding {
  std::string device;
  std::string_view kind;
  std::string_view share;
  std::string module;
  std::span<const std::uintptr_t> stack;
  bool has_gradients = false;
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  std::int64_t bytes_at_peak = 0;

  static Holding of(const looptap_holder& holder);
};

struct Snapshot {
  /// Their `device` is null.
  std::map<std::string, looptap_device_memory> devices;
  boost::container::flat_map<std::int64_t, Holding> holdings;  ///< by the holder's id

  static Snapshot take(const looptap_memory& memory, bool with_holdings = true);
  BytesByKind by_kind(const std::string& device,
                      std::int64_t Holding::* amount = &Holding::bytes) const;
  /// The accelerator with the highest peak, or else "cpu".
  std::string main_device() const;
};

/// As JSON objects: `line`, `function`, `module`, `kind`, `phase`, `has_gradients`, `bytes`,
/// `tensors`. Holdings of one line, module and kind are summed under the phase of the largest, and
/// the `most` largest are kept. It looks names up, and so is too slow for the loop's thread.
nlohmann::json name_holdings(const looptap_stacks& stacks, std::vector<Holding> holdings,
                             std::size_t most);

}  // namespace looptap::plugins
