#include "analysis/run_folder/losses.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>

#include "support/text/text.hpp"

namespace looptap::analysis {

/// "loss", "train/loss" and "loss_d" are; "val_loss", "loss_scale" and a monitor's metrics are not.
static bool is_training_loss(std::string_view name) {
  if (name.find("oss") == name.npos && name.find("OSS") == name.npos) return false;
  std::vector<std::string> words;
  boost::split(words, lower(name), boost::is_any_of("/_-. "));
  const auto excludes = [](std::string_view word) {
    constexpr std::array others{"eval",  "val",  "valid", "validation", "test",
                                "scale", "norm", "coef",  "weight",     "activations"};
    return std::ranges::count(others, word) > 0;
  };
  return lower(name).find("loss") != std::string::npos && std::ranges::none_of(words, excludes);
}

void Losses::add(std::string_view name, std::int64_t step, double value) {
  constexpr std::size_t most_losses = 32;
  auto curve = curves.find(name);
  if (curve == curves.end()) {
    if (curves.size() >= most_losses || !is_training_loss(name)) return;
    curve = curves.try_emplace(std::string(name)).first;
  }
  std::vector<Value>& values = curve->second;
  const bool has_resumed = !values.empty() && step < values.back().step;
  while (has_resumed && !values.empty() && values.back().step >= step) values.pop_back();
  values.push_back({step, value});
}

}  // namespace looptap::analysis
