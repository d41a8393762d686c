// A schedule says what to do with each step. It runs on the loop's thread, so keep it quick.
//
// To see it without training: looptap schedule CONFIG --batches 30
#include <looptap/plugin.hpp>

namespace {

struct MyPlugin : looptap::Schedule {
  // An option is a member. Its initial value is the default.
  std::int64_t every = 10;

  static void describe(looptap::Spec<MyPlugin>& spec) {
    spec.summary("Records one step in every so many.");
    spec.option("every", &MyPlugin::every, "Steps from one recorded step to the next.").min(1);
  }

  // The other actions are warmup and active, which both leave the window open. It may be asked
  // about one step twice, so go by the position and not by counting calls.
  looptap::Action action(const looptap::Position& position) override {
    return position.batch % every == 0 ? looptap::Action::active_and_save : looptap::Action::skip;
  }
};

}  // namespace

LOOPTAP_PLUGIN(MyPlugin, "my_plugin")
