// Names where a NaN or an infinity first appears.
#include <fmt/format.h>

#include <atomic>

#include "debug/module_filter.hpp"
#include "debug/nan_finder.hpp"

namespace {

using looptap::Event;
using looptap::debug::Fault;
using looptap::debug::NanFinder;
using Subject = NanFinder::Subject;

struct Nan : looptap::plugins::ModuleHook {
  bool raise_exception = false;
  bool allow_infinity = false;

  static void describe(looptap::Spec<Nan>& spec) {
    spec.summary("Names the first module, loss or update to make a NaN or an infinity.");
    spec.guard();
    describe_filter(spec);
    spec.option("raise_exception", &Nan::raise_exception,
                "Throw from the forward or backward pass, so that the optimizer does not update.");
    spec.option("allow_infinity", &Nan::allow_infinity,
                "Report NaNs alone. Otherwise only -inf on the way forward passes, as a mask.");
  }

  void start() override {
    finder_ = std::make_unique<NanFinder>(
        *tensors(), NanFinder::Options{allow_infinity, !module_filter.empty()});
    on_modules(NanFinder::moments, [this](const looptap::TensorEvent& event) {
      if (event.moment() != LOOPTAP_ON_BACKWARD_END) {
        report(finder_->see(event.abi()));
      } else if (!is_in_backward_phase_) {
        report(finder_->catch_up());
      }
    });
    on("batch_start", [this](const Event& event) { begin_step(event.position().batch); });
    on("eval_batch_start",
       [this](const Event& event) { finder_->begin_step(event.position().batch); });
    on("eval_end", [this](const Event&) { report(finder_->catch_up()); });
    on("before_backward", [this](const Event&) { is_in_backward_phase_ = true; });
    on("after_backward", [this](const Event&) { check_gradients(); });
    on("batch_end", [this](const Event&) { end_step(); });
  }

  void close() override {
    report(finder_->catch_up());
    if (const std::int64_t steps = finder_->faulty_steps(); steps > 1) {
      host().warning(fmt::format("{} steps had a NaN or an infinity", steps));
    }
  }

 private:
  void begin_step(std::int64_t step) {
    finder_->begin_step(step);
    is_in_backward_phase_ = has_checked_gradients_ = false;
    if (step != next_step_) check_parameters(Subject::first_weights);
    next_step_ = step + 1;
  }

  void check_gradients() {
    is_in_backward_phase_ = false;
    has_checked_gradients_ = true;
    check_parameters(Subject::gradients);
    report(finder_->catch_up());
  }

  /// On a GPU, the next step's wait brings these counts.
  void end_step() {
    if (!has_checked_gradients_) check_parameters(Subject::gradients);
    check_parameters(Subject::updated_weights);
  }

  void check_parameters(Subject subject) {
    const looptap::Parameters all = parameters();
    report(finder_->see({all.begin(), all.size()}, subject));
  }

  void report(const std::optional<Fault>& fault) const {
    if (!fault) return;
    const looptap::RunInfo& run = host().run();
    const std::string message =
        run.world_size > 1 ? fmt::format("rank {}, {}", run.rank, fault->message) : fault->message;
    if (fault->is_news) {
      host().instant("nan", "fault");
      host().emit("nan", {{"step", fault->step},
                          {"phase", fault->phase},
                          {"module", fault->module},
                          {"tensor", fault->tensor},
                          {"nan", fault->counts.nan},
                          {"positive_infinity", fault->counts.positive_infinity},
                          {"negative_infinity", fault->counts.negative_infinity},
                          {"message", message}});
    }
    if (raise_exception) throw std::runtime_error(message);
    if (fault->is_news) host().error(message);
  }

  std::unique_ptr<NanFinder> finder_;
  std::atomic<bool> is_in_backward_phase_{false};
  bool has_checked_gradients_ = false;
  std::int64_t next_step_ = -1;
};

}  // namespace

LOOPTAP_PLUGIN(Nan, "nan")
