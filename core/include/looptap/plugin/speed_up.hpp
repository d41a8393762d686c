// A callback that makes the program faster, and that `looptap tune` tries.
#pragma once

#include <looptap/plugin/kinds.hpp>
#include <string>
#include <vector>

namespace looptap {

/// What a speed-up does to the results.
enum class Exactness : std::uint8_t {
  same_bits = LOOPTAP_SAME_BITS,
  rounding = LOOPTAP_ROUNDING,
  lower_precision = LOOPTAP_LOWER_PRECISION
};

/// A variant of a speed-up that is worth a trial.
struct Candidate {
  std::string options = "{}";  ///< as a YAML map
  std::string in_code{};       ///< the line or the variable that has this effect without looptap
};

/// Its describe() must call `spec.speed_up`.
class SpeedUp : public Callback {
 public:
  /// Takes the place of start(), and is not called in a dry run.
  virtual void switch_on() = 0;
  /// Why it can have no effect on this program, or "". Called once a step has ended.
  virtual std::string obstacle() { return ""; }
  /// Called then too, in a dry run. It gives none if the program has done the same itself.
  virtual std::vector<Candidate> candidates() { return {Candidate()}; }

  void start() final {
    if (is_dry_run_) {
      take_full_steps_only();
      on("batch_end", [this](const Event&) { propose(); });
      on("calls_forgotten", [this](const Event&) { has_proposed_ = false; });
      return;
    }
    switch_on();
    host().record("speed_ups", {{"name", name_}});
    on("fit_end", [this](const Event&) {
      if (const std::string why = obstacle(); !why.empty())
        host().record("speed_ups", {{"name", name_}, {"obstacle", why}});
    });
  }

 private:
  template <class P>
  friend class Spec;
  template <class P>
  friend class detail::Exported;

  void propose() {
    if (std::exchange(has_proposed_, true)) return;
    const std::string why = obstacle();
    const std::vector<Candidate> all = why.empty() ? candidates() : std::vector<Candidate>();
    for (const Candidate& each : all) {
      host().record("candidates",
                    {{"name", name_}, {"options", each.options}, {"in_code", each.in_code}});
    }
    if (all.empty()) {
      host().record(
          "candidates",
          {{"name", name_}, {"obstacle", why.empty() ? "the program does so already" : why}});
    }
  }

  const char* name_ = "";
  bool is_dry_run_ = false;
  bool has_proposed_ = false;
};

}  // namespace looptap
