// Logs each parameter group's learning rate, as Composer's LRMonitor does.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <looptap/plugin.hpp>
#include <map>

namespace {

struct LrMonitor : looptap::Callback {
  static void describe(looptap::Spec<LrMonitor>& spec) {
    spec.summary("Logs the learning rate of each of the optimizers' parameter groups.");
  }

  void start() override {
    on_tensors(LOOPTAP_ON_UPDATE, [this](const looptap::TensorEvent& update) {
      if (update.call() == 0) prefix_ = prefix_for(update);
      if (!std::isnan(update.learning_rate()))
        rates_[fmt::format("{}/group{}", prefix_, update.call())] = update.learning_rate();
    });
    // Once a step, however often an optimizer has run in it.
    on("batch_end", [this](const looptap::Event&) {
      for (const auto& [name, rate] : std::exchange(rates_, {})) host().log_metric(name, rate);
    });
  }

 private:
  /// "lr-Adam", and for a second optimizer of that class, "lr-Adam-1".
  std::string prefix_for(const looptap::TensorEvent& update) {
    constexpr std::size_t most_optimizers = 100;
    // By its first parameter, so that one which replaces another carries on its curve.
    const std::string key(update.parameters().size() > 0 ? update.parameters().begin()->name
                                                         : update.path());
    std::vector<std::string>& known = by_class_[std::string(update.type())];
    const auto place = std::ranges::find(known, key) - known.begin();
    if (place == std::ssize(known) && known.size() < most_optimizers) known.push_back(key);
    return fmt::format("lr-{}{}", update.type(), place > 0 ? fmt::format("-{}", place) : "");
  }

  std::map<std::string, std::vector<std::string>> by_class_;
  std::string prefix_;
  std::map<std::string, double> rates_;
};

}  // namespace

LOOPTAP_PLUGIN(LrMonitor, "lr_monitor")
