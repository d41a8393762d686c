// Where the latest autograd nodes were made, and the names that a program's author knows places by.
#pragma once

#include <cstdlib>

#include "torch/hooks/tree/module_tree.hpp"
#include "torch/origins/origin.hpp"

namespace looptap::origins {

using hooks::NamedModel;

class Places {
 public:
  void add(const Place& place) { ring_[index_of(place.node)] = place; }
  /// Without a site if the node was not seen, or very many have followed it.
  Place find(NodeId node) const {
    const Place& place = ring_[index_of(node)];
    return place.node == node ? place : Place{node};
  }

 private:
  static constexpr std::size_t size = std::size_t{1} << 17;
  /// Each thread counts its nodes from 0, and its number is in the upper bits.
  static std::size_t index_of(NodeId node) { return (node + ((node >> 48) * 9973)) % size; }

  // From calloc, so that a short run never touches most of it.
  std::unique_ptr<Place[], void (*)(void*)> ring_{
      // NOLINT(*-c-arrays)
      static_cast<Place*>(std::calloc(size, sizeof(Place))), std::free};
};

/// Each is empty where the binary does not tell.
struct PlaceNames {
  std::string operator_name;
  std::string line;
  std::string function;
  std::string module;
};

/// It waits for another thread to read the debug information, which can take a second at first.
PlaceNames name_place(const Place& place, const Places& places,
                      const std::vector<NamedModel>& models);

}  // namespace looptap::origins
