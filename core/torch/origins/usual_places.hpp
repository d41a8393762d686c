// Where full steps have made each kind of autograd node. A light step takes no stack for a sound
// result, so this names the line of a node whose gradient then turns out bad.
#pragma once

#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/function.h>

#include "stacks/libraries.hpp"
#include "torch/origins/origin.hpp"
#include "torch/tensors/graph.hpp"

namespace looptap::origins {

class UsualPlaces {
 public:
  /// `number` counts the nodes of its step.
  void add(const torch::autograd::Node& node, std::uint64_t number, const Place& place) {
    constexpr std::size_t most_kinds = 20'000;
    constexpr std::size_t most_sites = 64;
    if (by_shape_.size() >= most_kinds) by_shape_.clear();
    std::vector<Entry>& entries = by_shape_[shape_of(node, reach)];
    auto known = std::ranges::find(entries, place.site, [](auto& it) { return it.place.site; });
    if (known == entries.end() && entries.size() < most_sites)
      known =
          std::ranges::find_if(entries, [&](auto& it) { return is_same_line(it.place, place); });
    if (known != entries.end()) {
      *known = {number, place};
    } else if (entries.size() < most_sites) {
      entries.push_back({number, place});
    }
  }

  /// Without a site if no line, or more than one, has made such a node there.
  Place find(const torch::autograd::Node& node, std::uint64_t number) const {
    const auto found = by_shape_.find(shape_of(node, reach));
    if (found == by_shape_.end()) return {};
    const std::vector<Entry>& entries = found->second;
    if (entries.size() == 1) return entries.front().place;
    if (std::ranges::count(entries, number, &Entry::number) != 1) return {};
    return std::ranges::find(entries, number, &Entry::number)->place;
  }

  bool knows(const torch::autograd::Node& node) const {
    return by_shape_.find(shape_of(node, reach)) != by_shape_.end();
  }

  void clear() { by_shape_.clear(); }

 private:
  struct Entry {
    std::uint64_t number;
    Place place;
  };
  static constexpr int reach = 2;

  /// LibTorch's own frames differ with whether an operator is observed.
  static bool is_same_line(const Place& one, const Place& other) {
    const auto is_programs = [](stacks::Address address) {
      const stacks::Library* library = stacks::library_of(address);
      return library == nullptr || library->is_programs;  // a script's frame is in none
    };
    const auto frames_of = [&](const Place& place) {
      std::vector<stacks::Address> frames;
      if (place.site != nullptr)
        std::ranges::copy_if(place.site->addresses, std::back_inserter(frames), is_programs);
      return frames;
    };
    return frames_of(one) == frames_of(other);
  }

  /// Stands for its class, and the classes and parameters that lead to it.
  static std::size_t shape_of(const torch::autograd::Node& node, int depth) {
    constexpr std::size_t most_edges = 4;
    if (const at::Tensor* leaf = leaf_of(&node))
      return std::hash<const void*>()(leaf->unsafeGetTensorImpl());
    std::size_t hash = std::hash<const void*>()(&typeid(node));
    for (std::size_t i = 0; depth > 0 && i < std::min<std::size_t>(node.num_outputs(), most_edges);
         ++i) {
      const torch::autograd::Node* next = node.next_edge(i).function.get();
      hash = c10::hash_combine(hash, next != nullptr ? shape_of(*next, depth - 1) : 0);
    }
    return hash;
  }

  ska::flat_hash_map<std::size_t, std::vector<Entry>> by_shape_;
};

}  // namespace looptap::origins
