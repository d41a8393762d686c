#include "analysis/run_folder/operator_uses.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <looptap/plugin/json.hpp>
#include <nlohmann/json.hpp>

namespace looptap::analysis {

/// Of the first three arguments that are tensors.
static std::string input_shapes(const Record& call) {
  std::string text(call.args().text("Input Dims").value_or(""));
  for (const looptap_arg& arg : call.args()) {
    if (arg.value.type == LOOPTAP_LIST && std::string_view(arg.name) == "Input Dims")
      append_json_value(text, arg.value);
  }
  constexpr std::size_t longest_text = 2000;
  if (text.empty() || text.size() > longest_text) return "";
  std::vector<std::string> shapes;
  for (const nlohmann::json& each : nlohmann::json::parse(text, nullptr, false)) {
    if (shapes.size() < 3 && each.is_array() && !each.empty() &&
        std::all_of(each.begin(), each.end(), std::mem_fn(&nlohmann::json::is_number_integer)))
      shapes.push_back(fmt::format("{}", fmt::join(each.get<std::vector<std::int64_t>>(), "x")));
  }
  return fmt::format("{}", fmt::join(shapes, ", "));
}

void OperatorCounter::add(const Record& call, OperatorUses* uses) {
  constexpr std::size_t most_uses = 200;
  // Autograd's nodes have no namespace, and its engine only runs them.
  if (call.name().find("::") == std::string_view::npos ||
      call.name().find("autograd::") != std::string_view::npos)
    return;
  if (call.begin_ns() >= outermost_end_ns_) {
    outermost_end_ns_ = call.end_ns();
    outermost_ = nullptr;
    if (uses == nullptr) return;
    const OperatorUses::key_type key(call.name(),
                                     uses->size() < most_uses ? input_shapes(call) : "");
    outermost_ = &(*uses)[key];
    outermost_->ns += static_cast<double>(call.duration_ns());
  }
  // A convolution's count includes that of the products inside it.
  const std::optional<double> flops = call.args().number("flops");
  if (outermost_ == nullptr || !flops || call.begin_ns() < counted_until_ns_) return;
  outermost_->flops += *flops;
  counted_until_ns_ = call.end_ns();
}

}  // namespace looptap::analysis
