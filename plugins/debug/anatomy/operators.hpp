// What the plugin and the rules know of operators, by their names without "aten::".
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace looptap::anatomy {

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

inline bool has_part(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

inline bool is_nll(std::string_view name) { return name.starts_with("nll_loss"); }
inline bool is_binary_loss(std::string_view name) {
  return name.starts_with("binary_cross_entropy");
}
inline bool is_loss(std::string_view name) {
  return name.ends_with("_loss") || is_nll(name) || is_binary_loss(name) || name == "kl_div";
}
/// Whether it normalises along the dimension that its argument "dim" names.
inline bool is_softmax(std::string_view name) {
  return name.ends_with("softmax") || name.ends_with("logsumexp");
}
inline bool is_recurrent(std::string_view name) {
  return name.starts_with("lstm") || name.starts_with("gru") || name.starts_with("rnn_");
}

}  // namespace looptap::anatomy
