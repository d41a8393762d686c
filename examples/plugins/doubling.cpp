// A schedule that looks often at first and rarely later: steps 8, 16, 32 and so on.
#include <looptap/plugin.hpp>

namespace {

struct Doubling : looptap::Schedule {
  std::int64_t first = 8;

  static void describe(looptap::Spec<Doubling>& spec) {
    spec.summary("Records single steps, each twice as far into the run as the last.");
    spec.option("first", &Doubling::first, "The first step to record.").min(1);
  }

  looptap::Action action(const looptap::Position& position) override {
    const std::int64_t times = position.batch / first;
    const bool is_due = position.batch % first == 0 && times > 0 && (times & (times - 1)) == 0;
    return is_due ? looptap::Action::active_and_save : looptap::Action::skip;
  }
};

}  // namespace

LOOPTAP_PLUGIN(Doubling, "doubling")
