// Every step.
#include <looptap/plugin.hpp>

namespace {

struct Always : looptap::Schedule {
  std::int64_t save_every = 1000;

  static void describe(looptap::Spec<Always>& spec) {
    spec.summary("Records every step.");
    spec.option("save_every", &Always::save_every,
                "Closes the window at each multiple of this many steps. With 0, only the end of an "
                "epoch or of the run does.")
        .min(0);
  }

  looptap::Action action(const looptap::Position& at) override {
    const bool saves = save_every != 0 && (at.batch + 1) % save_every == 0;
    return saves ? looptap::Action::active_and_save : looptap::Action::active;
  }
};

}  // namespace

LOOPTAP_PLUGIN(Always, "always")
