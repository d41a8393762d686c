// Gives each module of a watched model spans, forward and backward, in the steps that are recorded.
#pragma once

#include <looptap/run/run.hpp>

#include "torch/hooks/module_timer.hpp"

namespace looptap::hooks {

class ModuleSpans final : public ModuleTimer {
 public:
  ModuleSpans(const Run& run, std::shared_ptr<const ModuleTree> tree,
              const std::string& model_name);

  // For calls whose end is known only later. Each is about the calling thread's calls.
  std::size_t depth() { return stack().size(); }
  /// Unless they are resumed before they end, they have ended now.
  void pause();
  /// Resumes the outermost `count`.
  void resume(std::size_t count);

 private:
  struct Names {
    explicit Names(const std::string& module)
        : forward("forward/" + module), backward("backward/" + module) {}

    std::string forward;
    std::string backward;
    // Looking a name up would miss the cache each time, after a layer's arithmetic.
    detail::SpanSite forward_site{forward.c_str(), "module"};
    detail::SpanSite backward_site{backward.c_str(), "module"};
  };

  bool is_listening() const override { return run_.is_recording(); }
  bool is_observable(const ModuleNode& node) const override { return node.is_observable(true); }
  Timing start(const TimedCall& call, bool is_backward) override;

  const Run& run_;
  std::deque<Names> names_;
};

}  // namespace looptap::hooks
