#include "torch/hooks/module_spans.hpp"

#include <ranges>

#include "support/text/module_names.hpp"

namespace looptap::hooks {

ModuleSpans::ModuleSpans(const Run& run, std::shared_ptr<const ModuleTree> tree,
                         const std::string& model_name)
    : ModuleTimer(std::move(tree), {}, false), run_(run) {
  for (const ModuleNode& node : this->tree().nodes()) {
    names_.emplace_back(module_label(join_path(model_name, node.path), node.type));
  }
}

void ModuleSpans::pause() {
  for (const Frame& frame : std::views::reverse(stack()))
    detail::set_paused(frame.timing.span, true);
}

void ModuleSpans::resume(std::size_t count) {
  for (const Frame& frame : std::views::take(stack(), static_cast<std::ptrdiff_t>(count)))
    detail::set_paused(frame.timing.span, false);
}

Timing ModuleSpans::start(const TimedCall& call, bool is_backward) {
  Names& names = names_[call.node->index];
  return {detail::span_at(run_, is_backward ? names.backward_site : names.forward_site)};
}

}  // namespace looptap::hooks
