// Logs statistics of each module's inputs and outputs, as Composer's ActivationMonitor does.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "monitors/times.hpp"

namespace {

using looptap::Event;
using looptap::TensorEvent;
using looptap::plugins::TrainingTime;

struct ActivationMonitor : looptap::Callback {
  std::string interval = "25ba";
  std::vector<std::string> ignore_module_types;

  static void describe(looptap::Spec<ActivationMonitor>& spec) {
    spec.summary("Logs the norm, mean, kurtosis and maximum of each module's inputs and outputs.");
    spec.option("interval", &ActivationMonitor::interval,
                "Steps or epochs between two measurements, as in 25ba or 1ep.");
    spec.option("ignore_module_types", &ActivationMonitor::ignore_module_types,
                "Leave out the modules whose path or type contains one of these.");
  }

  void check() override {
    interval_ = TrainingTime::parse("interval", interval, "ba");
    if (interval_.count == 0) throw looptap::OptionError("interval", "it must be at least 1");
  }

  void start() override {
    on("batch_start", [this](const Event& event) {
      const std::int64_t now = interval_.of(event.position());
      is_due_ = now % interval_.count == 0 && std::exchange(measured_at_, now) != now;
    });
    for (const char* end : {"batch_end", "batch_aborted", "eval_start"})
      on(end, [this](const Event&) { is_due_ = false; });
    // Inputs are read before the call, which may change them in place.
    on_tensors(LOOPTAP_ON_INPUTS | LOOPTAP_ON_OUTPUTS, [this](const TensorEvent& event) {
      if (is_due_ && event.call() == 0 && !is_ignored(event)) log(event);
    });
  }

 private:
  bool is_ignored(const TensorEvent& event) const {
    return std::ranges::any_of(ignore_module_types, [&](const std::string& part) {
      return event.path().find(part) != std::string::npos ||
             event.type().find(part) != std::string::npos;
    });
  }

  void log(const TensorEvent& event) const {
    const char* side = event.moment() == LOOPTAP_ON_INPUTS ? "input" : "output";
    for (const auto& [index, tensor] : event.tensors()) {
      const looptap_tensor_info info = event.tensors().ref(tensor).info();
      if (info.elements == 0 || std::string_view(info.dtype).find("float") == std::string::npos)
        continue;
      looptap_row_statistics rows{};
      looptap::throw_if_failed(tensors()->row_statistics(tensor, &rows));
      for (const auto& [name, value] : {std::pair{"l2_norm", rows.norm},
                                        {"average", rows.mean},
                                        {"kurtosis", rows.kurtosis},
                                        {"max", rows.greatest}}) {
        host().log_metric(fmt::format("activations/{}/{}_{}.{}", name, event.path(), side,
                                      *index != '\0' ? index : "0"),
                          value);
      }
    }
  }

  TrainingTime interval_;
  std::int64_t measured_at_ = -1;
  std::atomic<bool> is_due_{false};
};

}  // namespace

LOOPTAP_PLUGIN(ActivationMonitor, "activation_monitor")
