#include <algorithm>
#include <array>
#include <cstdio>
#include <looptap/run/error.hpp>
#include <looptap/torch/inspect.hpp>

#include "base/classic_locale.hpp"
#include "support/text/module_names.hpp"

namespace looptap {
namespace {

template <class... Values>
std::string printed(const char* format, Values... values) {
  std::array<char, 256> text{};
  const base::ClassicLocale classic;
  std::snprintf(text.data(), text.size(), format, values...);
  return text.data();
}

}  // namespace

std::vector<InspectedModule> Inspection::get_modules(double min_execution_ratio,
                                                     std::size_t limit) const {
  if (!(min_execution_ratio >= 0 && min_execution_ratio <= 1)) {
    throw Error("min_execution_ratio must lie between 0 and 1");
  }
  std::vector<InspectedModule> chosen;
  std::ranges::copy_if(modules, std::back_inserter(chosen), [&](const InspectedModule& module) {
    return module.calls > 0 && module.total_seconds >= min_execution_ratio * total_seconds;
  });
  std::ranges::stable_sort(chosen, std::greater(), &InspectedModule::total_seconds);
  chosen.resize(std::min(chosen.size(), limit));
  return chosen;
}

std::string Inspection::describe() const {
  const double to_ms = 1000 / static_cast<double>(std::max<std::int64_t>(iterations, 1));
  const std::int64_t top =
      modules.empty() ? 0 : std::ranges::min(modules, {}, &InspectedModule::depth).depth;
  std::vector<std::string> labels{"module"};
  for (const InspectedModule& module : modules) {
    labels.push_back(std::string(2 * (module.depth - top), ' ') +
                     module_label(module.path, module.type));
  }
  const std::size_t width = std::ranges::max(labels, {}, &std::string::size).size();
  for (std::string& label : labels) label.resize(width, ' ');

  std::string text =
      labels.front() + printed(" %6s %9s %9s %9s %6s %11s  %-8s  %s\n", "calls", "total", "self",
                               "backward", "share", "parameters", "dtypes", "shapes");
  for (std::size_t i = 0; i < modules.size(); ++i) {
    const InspectedModule& module = modules[i];
    text += labels[i + 1];
    text += module.calls == 0 ? printed(" %6s %9s %9s %9s %6s", "-", "-", "-", "-", "-")
                              : printed(" %6ld %9.3f %9.3f %9.3f %5.1f%%", module.calls,
                                        module.total_seconds * to_ms, module.self_seconds * to_ms,
                                        module.backward_seconds * to_ms,
                                        100 * module.total_seconds / total_seconds);
    text +=
        printed(" %11ld  %-8s", module.parameters, c10::Join(",", module.parameter_dtypes).c_str());
    if (!module.outputs.empty()) {
      text += "  " + c10::Join(" | ", module.inputs) + " -> " + c10::Join(" | ", module.outputs);
    }
    text.erase(text.find_last_not_of(' ') + 1).append("\n");
  }
  return text + printed("Milliseconds an iteration, of %ld: %.3f forward and %.3f backward.\n",
                        iterations, total_seconds * to_ms, backward_seconds * to_ms);
}

}  // namespace looptap
