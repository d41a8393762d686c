#include "support/debug/print_forward.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <looptap/plugin/files/descriptor.hpp>

namespace looptap {
namespace {

std::string shapes_of(const NamedTensors& tensors) {
  std::vector<std::vector<std::int64_t>> shapes;
  shapes.reserve(tensors.size());
  for (const auto& each : tensors) shapes.push_back(tensors.ref(each.tensor).shape());
  return fmt::format("{}", shapes);
}

std::string values_of(const NamedTensors& tensors) {
  std::string text;
  for (const auto& each : tensors) text += tensors.ref(each.tensor).text() + "\n";
  return text;
}

}  // namespace

void print_forward(const TensorEvent& call, bool shape_only, std::string_view prefix) {
  std::string text =
      fmt::format("{}Module: {}, Path: {}, Input shapes: {}, Output shapes: {}\n", prefix,
                  call.type(), call.path(), shapes_of(call.inputs()), shapes_of(call.tensors()));
  if (!shape_only) {
    text += ">>> Input:\n" + values_of(call.inputs()) + ">>> Output:\n" + values_of(call.tensors());
  }
  const detail::QuietWrites quiet;
  const bool had_failed = std::ferror(stdout) != 0;
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);  // it is often the last line before a crash that matters
  if (!had_failed) std::clearerr(stdout);
}

}  // namespace looptap
