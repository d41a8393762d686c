#include "speed_ups/setting.hpp"

namespace {

struct Autocast : looptap::plugins::Setting {
  Autocast()
      : Setting(LOOPTAP_AUTOCAST,
                "at::autocast::set_autocast_enabled(device, true), with bfloat16, around the "
                "forward pass, and at::autocast::clear_cache() after it",
                "with torch.autocast(device, torch.bfloat16):  # around the forward pass and the "
                "loss") {}

  static void describe(looptap::Spec<Autocast>& spec) {
    declare(spec, looptap::Exactness::lower_precision,
            "Runs the forward passes of training steps in bfloat16, where LibTorch deems it safe.");
  }

  void follow_loop() override {
    on("batch_start", [this](const looptap::Event&) { apply(); });
    // A step may have several passes, as a GAN's has.
    for (const std::string phase : {"backward", "optimizer_step"}) {
      on("before_" + phase, [this](const looptap::Event&) { restore(); });
      on("after_" + phase, [this](const looptap::Event&) { apply(); });
    }
    for (const char* end : {"batch_end", "batch_aborted", "batch_discarded", "eval_start"})
      on(end, [this](const looptap::Event&) { restore(); });
  }
};

}  // namespace

LOOPTAP_PLUGIN(Autocast, "autocast")
