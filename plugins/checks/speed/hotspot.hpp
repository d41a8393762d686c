#pragma once

#include "checks/shared/own_code.hpp"
#include "checks/shared/timed_operators.hpp"
#include "debug/health/health_file.hpp"
#include "support/text/module_names.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::checks {

struct Hotspot : RunRule {
  static void describe(Spec<Hotspot>& spec) {
    spec.summary("Where most of a step goes.");
    spec.rule("hotspot", Severity::note)
        .explanation(
            "Every run gets this note. It names the kinds of module, the spans and the sampled "
            "functions that take 20% of a step, or else the largest. It adds the heaviest "
            "operator; and with operators in the trace, its shapes and FLOP/s if they were "
            "recorded. It also tells of many page faults, and of denormal gradients.")
        .wrong(R"(
auto output = model->forward(images);  // MaxPool2d takes a third of the step)")
        .right(R"(
auto output = model->forward(images.clone(torch::MemoryFormat::ChannelsLast));)");
  }

  void judge() override {
    constexpr double least_share = 0.05;
    constexpr std::size_t most = 3;
    summary_ = run();
    if (summary_.steps == 0) return not_seen("the run is too short");
    report_own_code();
    const double step = summary_.usual_traced_step;
    // On a busy accelerator the host only launches, and device_bound names the heavy module.
    if (step > 0 && !summary_.is_device_bound()) {
      const std::vector<Spot> spots = find_spots();
      for (const Spot& spot : std::span(spots).first(std::min(spots.size(), most))) {
        const double bar = *advice_on(spot.type) != '\0' ? large_share / 2 : large_share;
        if (weight_of(spot) >= (has_reported_ ? bar : least_share)) report_spot(spot);
      }
    }
    // The host's shares say little of a loop on an accelerator.
    if (!has_reported_ && !summary_.device_busy) report_largest_share();
    if (!has_named_operator_ && !summary_.device_busy) report_operator();
    if (const std::vector<json> ranks = facts("health"); !ranks.empty() && !summary_.device_busy) {
      const plugins::Health health = ranks.front();
      if (!is_on("heap")) report_page_faults(health.cpu);
      if (!is_on("flush_denormals")) report_denormals(health.parameters);
    }
  }

 private:
  /// Spans that count together, as do the modules of one type.
  struct Spot {
    std::string type;  // empty unless they are modules
    std::multimap<double, json, std::greater<>> spans{};
    double seconds = 0;  // in a step
  };

  void report_share(const std::string& text, const char* advice, const json& evidence,
                    const std::string& variety = "") {
    const double run_seconds = summary_.mean_step * static_cast<double>(summary_.steps);
    report({.text = text,
            .advice = advice,
            .cost_seconds = evidence.at("share").get<double>() * run_seconds,
            .variety = variety},
           evidence);
    has_reported_ = true;
  }

  double programs_share() const { return 1 - summary_.shares.share("looptap"); }

  double share_in_operators() const {
    double share = 0;
    for (const char* name : {"forward", "backward", "optimizer", "eval", "inference"})
      share += summary_.shares.share(name);
    return summary_.shares.total() > 0 ? share / programs_share() : 1;
  }

  /// Its share of the whole run, whose steps may spend their time unlike the traced ones.
  double weight_of(const Spot& spot) const {
    const double share = spot.seconds / summary_.usual_traced_step;
    const double step = summary_.mean_step * programs_share();
    if (step < 2 * summary_.usual_traced_step) return share;
    return spot.type.empty() ? spot.seconds / step : share * share_in_operators();
  }

  void report_own_code() {
    constexpr double fewest_samples = 10;
    const std::vector<json> ranks = facts("samples");
    if (ranks.empty() || ranks.front().at("seconds") <= 0) return;
    const Sampled sampled(ranks.front());
    for (const OwnFunction& each : sampled.of_loop({"other"})) {
      // A loader's samples may look like the program's own, but the share of `other` is exact.
      const double share =
          std::min(each.seconds / sampled.seconds(), summary_.shares.share("other"));
      if (share < large_share || each.seconds < fewest_samples * sampled.seconds_per_sample())
        continue;
      std::string text = fmt::format(
          "{} takes {:.0f}% of the loop's time",
          each.name.empty() ? "the program's own code" : "`" + each.name + "`", 100 * share);
      if (!each.mostly_in.empty()) text += ", mostly in `" + each.mostly_in + "`";
      if (!each.busiest_line.empty())
        text += (each.is_waiting ? "; it is blocked at " : "; the busiest line is ") +
                each.busiest_line;
      if (const auto others = sampled.holding_up({"other"});
          each.waits_for_thread && !others.empty())
        text += ", waiting for a thread in " + others.front().in_words();
      const char* how_to_see =
          each.name.empty()
              ? "The binary is stripped. With its symbols this would name the function, "
                "and built with -g, the line."
              : "Built with -g, this would name the line, and functions that are inlined.";
      report_share(text, each.busiest_line.empty() ? how_to_see : "",
                   {{"function", each.name}, {"line", each.busiest_line}, {"share", share}});
    }
  }

  bool is_on(const char* speed_up) const {
    return std::ranges::any_of(facts("speed_ups"),
                               [&](const json& each) { return each.at("name") == speed_up; });
  }

  void report_page_faults(const plugins::CoreUse& use) {
    constexpr double many_a_second = 100'000;
    const double rate = static_cast<double>(use.page_faults) / use.seconds;
    const double share = use.kernel_seconds / use.seconds /
                         static_cast<double>(std::max<std::int64_t>(use.busy_threads, 1));
    if (use.seconds < 2 || rate < many_a_second || share < large_share / 2) return;
    report_share(
        fmt::format("{:.0f}% of the time goes to the kernel, with about {:.0f} page faults in a {}",
                    100 * share, rate * summary_.mean_step, summary_.noun()),
        "Freed tensors may be going back to the system, to be asked for again. `looptap "
        "tune` tries keeping them.",
        {{"share", share}, {"page_faults", use.page_faults}}, "page_faults");
  }

  void report_denormals(const std::vector<plugins::ParameterHealth>& parameters) const {
    const auto found = std::ranges::find_if(parameters, [](const plugins::ParameterHealth& each) {
      return each.is_weight() && each.denormal_units > 0 && 10 * each.denormal_units >= each.units;
    });
    if (found == parameters.end()) return;
    report({.text = fmt::format("the gradient of `{}` is denormal in {} of its {} rows",
                                found->name, found->denormal_units, found->units),
            .advice = "Many CPUs are slow with such tiny numbers. `looptap tune` tries taking them "
                      "for zero.",
            .variety = "denormals"},
           {{"parameter", found->name}, {"rows", found->denormal_units}});
  }

  const char* advice_on_optimizer() const {
    const bool is_fused = std::ranges::any_of(facts("operators"), [](const json& step) {
      return step.at("operators").dump().find("aten::_fused_") != std::string::npos;
    });
    return is_fused || is_on("fused_optimizer")
               ? ""
               : "Adam, AdamW and SGD can make their update with one operator. `looptap tune` "
                 "tries that.";
  }

  void report_operator() const {
    const TimedSteps timed(facts("operators"));
    const std::optional<HeaviestOperator> top = timed.heaviest();
    if (!top || share_in_operators() < large_share) return;
    report({.text = fmt::format(
                "the heaviest operator is {}{}, with {:.0f}% of the operators' time in {}",
                top->name, top->line.empty() ? "" : " (" + top->line + ")", 100 * top->share,
                timed.in_words(summary_.noun())),
            .cost_seconds = std::numeric_limits<double>::min(),
            .variety = "operator"},
           {{"operator", top->name}, {"line", top->line}, {"share_of_operators", top->share}});
  }

  std::vector<Spot> find_spots() const {
    std::map<std::string, Spot> spots;
    for (const json& span : facts("spans")) {
      const std::string name = span.at("name");
      const double seconds = span.at("self_seconds_in_step");
      // The rest of a phase is a place only if its operators say more.
      const bool is_vague = name.starts_with("event/") && name != "event/optimizer_step" &&
                            span.at("operators").empty();
      if (seconds <= 0 || is_vague || name.starts_with("device_wait") || name == "collective_wait")
        continue;
      const std::string type = span.at("is_module") == true ? module_of(name).type : "";
      Spot& spot =
          spots.try_emplace(type.empty() ? name : "forward/" + type, Spot{type}).first->second;
      spot.spans.emplace(seconds, span);
      spot.seconds += seconds;
    }
    std::vector<Spot> all;
    all.reserve(spots.size());
    for (auto& [key, spot] : spots) all.push_back(std::move(spot));
    std::ranges::stable_sort(all, std::greater(), &Spot::seconds);
    return all;
  }

  const char* advice_on(const std::string& type) const {
    if (type == "MaxPool2d" && !summary_.device_busy && !is_on("channels_last"))
      return "Pooling does little arithmetic. On a CPU it is faster in another "
             "layout: give the model `input.clone(torch::MemoryFormat::ChannelsLast)`, or in "
             "Python `input.clone(memory_format=torch.channels_last)`. `looptap tune` tries it.";
    if (type == "Embedding")
      return "With the option `sparse`, its gradient has only the rows that were used.";
    return "";
  }

  void report_spot(const Spot& spot) {
    const double share = std::min(spot.seconds / summary_.usual_traced_step, 1.0);
    const auto& [most_seconds, span] = *spot.spans.begin();
    const std::string heaviest = span.at("name");
    std::set<std::string> paths;
    for (const auto& [seconds, each] : spot.spans) paths.insert(module_of(each.at("name")).path);
    std::string subject = span_in_words(heaviest) + " takes";
    if (!spot.type.empty()) {
      subject = paths.size() > 1 ? fmt::format("the {} {} modules take", paths.size(), spot.type)
                                 : "`" + module_label(*paths.begin(), spot.type) + "` takes";
    }
    std::string text = fmt::format("{} {:.0f}% of {}", subject, 100 * share, summary_.which_traced);
    json evidence{{"share", share}, {"span", heaviest}};
    if (!spot.type.empty()) {
      if (spot.spans.size() > 1) {
        const std::string part = paths.size() > 1                    ? span_in_words(heaviest)
                                 : heaviest.starts_with("backward/") ? "its backward pass"
                                                                     : "its forward pass";
        text += fmt::format(", led by {} with {:.0f}%", part,
                            100 * share * most_seconds / spot.seconds);
      }
      evidence.update(
          {{"type", spot.type}, {"module", module_of(heaviest).path}, {"modules", paths}});
    }
    if (!span.at("operators").empty()) add_heaviest_operator(span.at("operators"), text, evidence);
    has_named_operator_ = has_named_operator_ || evidence.contains("operator");
    report_share(text,
                 heaviest == "event/optimizer_step" ? advice_on_optimizer() : advice_on(spot.type),
                 evidence);
  }

  static void add_heaviest_operator(const json& operators, std::string& text, json& evidence) {
    const json& use = *std::max_element(
        operators.begin(), operators.end(),
        [](const json& a, const json& b) { return a.at("seconds") < b.at("seconds"); });
    const std::string name = use.at("name");
    const std::string shapes = use.at("shapes");
    text += fmt::format(". There the heaviest operator is {}{}", name,
                        shapes.empty() ? "" : " on " + shapes);
    evidence.update({{"operator", name}, {"shapes", shapes}});
    if (use.at("flops") <= 0 || use.at("seconds") <= 0) return;
    const double rate = use.at("flops").get<double>() / use.at("seconds").get<double>();
    text += fmt::format(", at {} GFLOP/s", rounded(rate / 1e9));
    evidence["flops_per_second"] = rate;
  }

  /// For a run whose traces name nothing.
  void report_largest_share() {
    const Shares& shares = summary_.shares;
    const auto programs = [](const auto& each) {
      return each.first == "looptap" ? 0 : each.second;
    };
    const std::string phase = shares.total() > 0
                                  ? std::ranges::max_element(shares.seconds, {}, programs)->first
                                  : "other";
    const double share = shares.total() > 0 ? shares.share(phase) : 1;
    report_share(fmt::format("{:.0f}% of the time goes to {}", 100 * share,
                             phase == "other" ? "code that no span covers" : "`" + phase + "`"),
                 summary_.traced_steps == 0
                     ? "No step was traced. With a trace, this would name modules."
                     : "",
                 {{"share", share}, {"phase", phase}}, phase);
  }

  RunSummary summary_{};
  bool has_reported_ = false;
  bool has_named_operator_ = false;
};

}  // namespace looptap::checks
