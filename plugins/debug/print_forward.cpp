// Prints each call of a module.
#include "support/debug/print_forward.hpp"

#include <atomic>

#include "debug/module_filter.hpp"

namespace {

struct PrintForward : looptap::plugins::ModuleHook {
  bool print_shape_only = false;

  static void describe(looptap::Spec<PrintForward>& spec) {
    spec.summary("Prints each module's inputs and outputs on standard output.");
    spec.first_rank_only();
    describe_filter(spec);
    spec.option("print_shape_only", &PrintForward::print_shape_only, "Leave the values out.");
  }

  void start() override {
    on("batch_start", [this](const looptap::Event& event) { step_ = event.position().batch; });
    on_modules(LOOPTAP_ON_OUTPUTS, [this](const looptap::TensorEvent& call) {
      looptap::print_forward(call, print_shape_only, "Step: " + std::to_string(step_) + ", ");
    });
  }

 private:
  std::atomic<std::int64_t> step_{0};
};

}  // namespace

LOOPTAP_PLUGIN(PrintForward, "print_forward")
