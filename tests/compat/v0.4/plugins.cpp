// A speed-up and a check, as the manual of release 0.4 shows them.
#include <looptap/plugin/check.hpp>

namespace {

#ifdef BUILD_SPEED_UP
struct OldSpeedUp : looptap::SpeedUp {
  int level = 1;

  static void describe(looptap::Spec<OldSpeedUp>& spec) {
    spec.speed_up(looptap::Exactness::rounding);
    spec.option("level", &OldSpeedUp::level, "");
  }
  void switch_on() override { host().info("level " + std::to_string(level)); }
  std::string obstacle() override { return ""; }
  std::vector<looptap::Candidate> candidates() override { return {{"{level: 2}", "hurry(2);"}}; }
};
#else
struct OldRule : looptap::Rule {
  static void describe(looptap::Spec<OldRule>& spec) {
    spec.rule("old_rule", looptap::Severity::note).needs("losses");
  }
  void judge() override {
    int count = 0;
    read("losses", [&](const looptap::Fact& loss) { count += loss["value"].number() > 0 ? 1 : 0; });
    report({"it has counted", ""}, {{"count", count}});
  }
};
#endif

}  // namespace

#ifdef BUILD_SPEED_UP
LOOPTAP_PLUGIN(OldSpeedUp, "old_speed_up")
#else
LOOPTAP_CHECK_PLUGIN("old_check", "", OldRule)
#endif
