// Puts the parts of memory.json into words, for the log of a running job and for its report.
#pragma once

#include <fmt/format.h>

#include <looptap/plugin/text.hpp>
#include <nlohmann/json.hpp>

namespace looptap {

/// "model.cpp:21, in head (Linear)"
inline std::string place_in_words(const nlohmann::json& holder) {
  const std::string line = holder.at("line");
  const std::string function = holder.at("function");
  const std::string module = holder.at("module");
  std::string place = line.empty() && !function.empty() ? "`" + function + "`" : line;
  if (place.empty()) place = "an unknown line";
  return printable(module.empty() ? place : place + ", in " + module);
}

inline std::string kind_in_words(const std::string& kind) {
  return kind == "optimizer_state" ? "optimizer state" : kind;
}

/// "1.2 GiB of activations from model.cpp:21, in head (Linear); 3 MiB from ..."
inline std::string holders_in_words(const nlohmann::json& holders, std::size_t most) {
  std::string text;
  for (const nlohmann::json& each : holders) {
    if (most-- == 0) break;
    const std::string kind = each.at("kind");
    text += fmt::format("{}{}{} from {}", text.empty() ? "" : "; ", show_bytes(each.at("bytes")),
                        kind == "other" ? "" : " of " + kind_in_words(kind), place_in_words(each));
  }
  return text;
}

inline std::string failure_in_words(const nlohmann::json& failure) {
  const std::string device = failure.at("device");
  const nlohmann::json& holders = failure.at("holders");
  return fmt::format(
      "in step {}, a request for {}{} failed at {}. Tensors held {}{}",
      failure.at("step").get<std::int64_t>(), show_bytes(failure.at("request").at("bytes")),
      device == "cpu" ? "" : " on " + printable(device), place_in_words(failure.at("request")),
      show_bytes(failure.at("bytes")), holders.empty() ? "" : ": " + holders_in_words(holders, 3));
}

inline std::string duration_in_words(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} seconds", seconds);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} minutes", seconds / 60);
  return seconds < 48 * 3600 ? fmt::format("{:.0f} hours", seconds / 3600)
                             : fmt::format("{:.0f} days", seconds / (24 * 3600));
}

/// `growth` is an entry of the file's list of that name.
inline std::string growth_in_words(const nlohmann::json& growth) {
  const std::string device = growth.at("device");
  std::string text = fmt::format(
      "{} grows by {} a step, or {} a second",
      device.empty() ? "memory outside tensors"
                     : "tensor memory" + (device == "cpu" ? "" : " on " + printable(device)),
      show_bytes(growth.at("bytes_per_step")), show_bytes(growth.at("bytes_per_second")));
  if (growth.at("limit") > 0) {
    text +=
        fmt::format(", and would reach {} limit of {} in {}",
                    printable(growth.at("limit_of").get<std::string>()),
                    show_bytes(growth.at("limit")), duration_in_words(growth.at("seconds_left")));
  }
  for (const nlohmann::json& graph : growth.at("graphs"))
    text += fmt::format(". {} adds to a graph that is kept across steps", place_in_words(graph));
  if (const nlohmann::json& piles = growth.at("piles"); !piles.empty()) {
    text += device.empty()
                ? fmt::format(". Small tensors pile up: {} more from {}",
                              piles[0].at("tensors").get<std::int64_t>(), place_in_words(piles[0]))
                : ". What piles up: " + holders_in_words(piles, 3);
  }
  return text;
}

inline std::string advice_on_growth(const nlohmann::json& growth) {
  const nlohmann::json& piles = growth.at("piles");
  const bool keeps_graphs = !piles.empty() && piles[0].at("has_gradients") == true &&
                            piles[0].at("kind") == "activations";
  if (keeps_graphs && piles[0].at("phase") == "eval")
    return "An evaluation records gradients, so what it keeps also keeps its graph. Run it under "
           "torch::NoGradGuard, or in Python torch.no_grad().";
  if (!growth.at("graphs").empty())
    return "Add loss.detach() or the value of loss.item() there, and not the loss itself.";
  if (piles.empty())
    return "No tensor is the cause. Look for a container of the program's that grows, or use a "
           "heap profiler such as heaptrack.";
  return std::string("The lines are those that made the tensors; look for what keeps them. ") +
         (keeps_graphs ? "Unless they are detached, each also keeps its graph."
                       : "A buffer that has yet to fill looks the same.");
}

}  // namespace looptap
