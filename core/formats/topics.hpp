// The names of topics. docs/formats.md lists their facts.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>

#include "support/text/text.hpp"

namespace looptap::formats {

/// The core writes these topics, or the analysis derives them.
inline constexpr std::array<std::string_view, 11> core_topics{
    "run",   "status", "steps", "metrics", "losses", "traced_steps",
    "spans", "crash",  "hang",  "ranks",   "models"};

/// Throws unless a callback may record a topic of this name.
inline void check_recorded_topic(const std::string& name) {
  if (!is_identifier(name) || name.size() > 100)
    throw std::invalid_argument("the topic '" + printable(name) +
                                "' needs a short name of letters, digits and _");
  if (std::ranges::count(core_topics, name) > 0)
    throw std::invalid_argument("the topic '" + name + "' is looptap's own; choose another name");
}

}  // namespace looptap::formats
