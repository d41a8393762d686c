// Follows each parameter from one examination to the next.
#pragma once

#include "debug/anatomy/examination.hpp"

namespace looptap::anatomy {

class ParameterLog {
 public:
  /// Returns the facts that are worth recording anew.
  std::vector<Parameter> add(Examination& examination);
  std::int64_t id_of(const Leaf& leaf) { return entry_for(leaf).fact.id; }

 private:
  struct Entry {
    Parameter fact;
    std::optional<std::int64_t> first_digest{};
    bool has_units_last = false;
    std::optional<Parameter> recorded{};
  };

  Entry& entry_for(const Leaf& leaf);
  void note_values(const Call& call, const Operand& operand);
  void note_layers(Examination& examination);
  void note_makers_of_targets(const Examination& examination);

  std::unordered_map<std::uint64_t, Entry> entries_;  // by the tensors' addresses
  std::int64_t ids_ = 0;
};

}  // namespace looptap::anatomy
