// What a program with several ranks can tell its run. See docs/ranks.md.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace looptap {

struct Ranks {
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
  std::int64_t local_rank = 0;
  std::int64_t local_world_size = 1;
  std::int64_t node_rank = 0;
};

/// A barrier and a broadcast in one: it returns rank 0's `text` once every rank has called it.
using Meeting = std::function<std::string(const std::string& text, const Ranks& self)>;

struct Cluster {
  /// If not given, they come from the variables of torchrun, Slurm or Open MPI.
  std::optional<Ranks> ranks{};
  /// Lets the ranks agree on a run name and align their clocks. Only Run's constructor calls it.
  Meeting meet{};
};

/// `store` points to a c10d::Store that all ranks share.
template <class StorePointer>
Meeting meet_over(const StorePointer& store) {
  return [store](const std::string& text, const Ranks& self) {
    // The counter is kept in the store, so that a second run on the same store uses new keys.
    const std::string key =
        "looptap/" + std::to_string(store->add("looptap/rank" + std::to_string(self.rank), 1));
    if (self.rank == 0)
      store->set(key + "/text", std::vector<std::uint8_t>(text.begin(), text.end()));
    if (store->add(key + "/arrived", 1) == self.world_size)
      store->set(key + "/all", std::vector<std::uint8_t>{1});
    store->get(key + "/all");
    const std::vector<std::uint8_t> shared = store->get(key + "/text");
    return std::string(shared.begin(), shared.end());
  };
}

}  // namespace looptap
