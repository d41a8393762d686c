// Reads Python's pickle format as data. Nothing that it names is ever looked up or called.
#pragma once

#include <cstdint>
#include <looptap/run/error.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace looptap::formats {

struct Pickle {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    real,
    text,
    list,
    tuple,
    dict,
    global,
    call,
    persistent
  };
  struct Object {
    Kind kind = Kind::none;
    std::int64_t integer = 0;
    double real = 0;
    std::string text{};  // for a global, "module.name"
    /// Indices of other objects, which may form a circle. A dict's keys and values alternate; a
    /// call has its function and its arguments; a persistent object has its id.
    std::vector<std::size_t> items{};
  };

  std::vector<Object> objects;
  std::size_t root = 0;
};

/// An OrderedDict becomes a dict, a set a list, and bytes text. Throws std::runtime_error.
LOOPTAP_API Pickle read_pickle(std::string_view bytes);

}  // namespace looptap::formats
