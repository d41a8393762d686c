#include "speed_ups/setting.hpp"

namespace {

struct FusedOptimizer : looptap::plugins::Setting {
  FusedOptimizer()
      : Setting(LOOPTAP_FUSED_UPDATES,
                "call at::_fused_adam_, at::_fused_adamw_ or at::_fused_sgd_ in place of step(), "
                "as LibTorch has no option for it",
                "give the optimizer fused=True") {}

  static void describe(looptap::Spec<FusedOptimizer>& spec) {
    declare(spec, looptap::Exactness::rounding,
            "Makes the update of Adam, AdamW or SGD with one operator.");
  }
};

}  // namespace

LOOPTAP_PLUGIN(FusedOptimizer, "fused_optimizer")
