// A check judges a run's facts, in a process of its own: while the job runs, when it ends, or from
// its folder later. It may have several rules.
#include <looptap/plugin/check.hpp>

namespace {

struct MyPlugin : looptap::Rule {
  // An option is a member. A config sets it under checks.rules.my_plugin.
  double fall = 0.1;

  static void describe(looptap::Spec<MyPlugin>& spec) {
    spec.summary("The loss hardly falls.");
    spec.option("fall", &MyPlugin::fall, "The least share by which the loss must fall.").min(0);
    // `looptap explain my_plugin` prints these.
    spec.rule("my_plugin", looptap::Severity::warning)
        .needs("losses")
        .explanation("The last loss is not a tenth below the first, so the model learns little.")
        .wrong("torch::optim::SGD optimizer(model->parameters(), 1e-9);")
        .right("torch::optim::SGD optimizer(model->parameters(), 1e-2);");
  }

  // A topic is one that looptap derives, any JSON file in the run folder, or one to which a
  // callback adds with host().record("topic", {{"name", value}}).
  void judge() override {
    std::optional<double> first;
    double last = 0;
    std::int64_t step = 0;
    read("losses", [&](const looptap::Fact& loss) {
      if (loss["name"].text() != "loss") return;
      last = loss["value"].number();
      step = loss["step"].integer();
      if (!first) first = last;
    });
    if (!first) return not_seen("no metric is named `loss`");
    if (last <= *first - (fall * std::abs(*first))) return;

    looptap::Finding finding{
        "the loss went only from " + std::to_string(*first) + " to " + std::to_string(last),
        "Try a higher learning rate."};
    finding.waits_for_end = true;  // else a running job logs it, when the loss may yet fall
    report(finding, {{"step", step}, {"first", *first}, {"last", last}});
  }
};

}  // namespace

LOOPTAP_CHECK_PLUGIN("my_plugin", "Our own rules.", MyPlugin)
