#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

struct CallOrder : AnatomyRule {
  static void describe(Spec<CallOrder>& spec) {
    spec.summary("Gradients are cleared or clipped at the wrong point of a step.");
    spec.rule("call_order", Severity::warning)
        .needs("call_orders", "anatomy")
        .causes("not_learning")
        .causes("diverged")
        .supersedes("no_gradient/all")
        .supersedes("no_gradient/zero")
        .explanation(
            "The order is backward(), a GradScaler's unscale_(), clipping, step(), and then "
            "zero_grad(). The rule finds gradients that are cleared between the backward pass and "
            "the update, or before each of several passes that should add up; a loop that clips "
            "only before the pass or after the update; and one that "
            "clips gradients which are still scaled.")
        .wrong(R"(
loss.backward();
optimizer.step();
torch::nn::utils::clip_grad_norm_(model->parameters(), 1.0);)")
        .right(R"(
loss.backward();
torch::nn::utils::clip_grad_norm_(model->parameters(), 1.0);
optimizer.step();)");
  }

  void judge() override {
    const std::vector<CallSequence> orders = of_first_rank<CallSequence>("call_orders");
    find_clearing(orders);
    find_lost_passes(orders);
    find_clipping(orders);
  }

 private:
  /// Of the last zero_grad between that update and its backward pass, or "".
  static std::string line_of_clearing(const std::vector<CallSequence>& orders,
                                      const Update& update) {
    for (const CallSequence& order : orders) {
      std::string line;
      for (const OrderedCall& each : order.calls) {
        if (each.call == "backward") line.clear();
        if (each.call == "zero_grad") line = each.line;
        if (each.call == "update" && each.at_step == update.at_step && each.line == update.line &&
            !line.empty())
          return line;
      }
    }
    return "";
  }

  void find_clearing(const std::vector<CallSequence>& orders) const {
    std::map<std::int64_t, std::vector<Update>> by_optimizer;
    for (Update& each : updates()) {
      if (each.given_gradients > 0) by_optimizer[each.optimizer].push_back(std::move(each));
    }
    for (const auto& [optimizer, all] : by_optimizer) {
      // A loop may drop the gradients of a bad batch now and then.
      const auto is_empty = [](const Update& each) { return each.used_gradients == 0; };
      if (all.size() < 2 || !std::ranges::all_of(all, is_empty)) continue;
      const Update& first = all.front();
      const std::string line = line_of_clearing(orders, first);
      // An optimizer of the program's own may clear them in its step.
      if (line.empty() && std::ranges::any_of(all, &Update::has_changed)) continue;
      report({.text = "the gradients are cleared between the backward pass and the update" +
                      at(line.empty() ? first.line : line),
              .advice = fmt::format("So step(){} has nothing to apply. Call zero_grad() before "
                                    "backward(), or after step().",
                                    line.empty() ? "" : at(first.line)),
              .variety = "cleared"},
             {{"step", first.at_step}, {"line", line.empty() ? first.line : line}});
      return;
    }
  }

  /// A loop means to add up several passes, and clears the gradients before each.
  void find_lost_passes(const std::vector<CallSequence>& orders) const {
    std::map<std::string, std::vector<std::int64_t>> steps;  // by the line of zero_grad
    for (const CallSequence& order : orders) {
      const std::vector<OrderedCall>& calls = order.calls;
      for (std::size_t i = 0; i + 3 < calls.size(); ++i) {
        const auto next =
            std::find_if(calls.begin() + static_cast<std::ptrdiff_t>(i) + 3, calls.end(),
                         [](auto& it) { return !is_one_of(it.call, {"clip", "unscale"}); });
        if (calls[i].call == "backward" && calls[i + 1].call == "zero_grad" &&
            calls[i + 2].call == "backward" && calls[i].site == calls[i + 2].site &&
            !calls[i + 2].has_new_weights && next != calls.end() && next->call == "update")
          steps[calls[i + 1].line].push_back(next->at_step);
      }
    }
    for (const auto& [line, each] : steps) {
      if (each.size() < 3) continue;
      report(
          {.text = "the gradients of backward passes are cleared before any update has used them" +
                   at(line),
           .advice = "Only the last pass before each step() counts. To add up several, call "
                     "zero_grad() only after step().",
           .variety = "cleared"},
          {{"step", each.front()}, {"line", line}});
    }
  }

  enum class Timing : std::uint8_t { right, unknown, before_pass, after_update, while_scaled };

  static Timing timing_of(const std::vector<OrderedCall>& calls, std::size_t clip) {
    const auto is_edge = [](const OrderedCall& each) {
      return is_one_of(each.call, {"backward", "update", "unscale", "zero_grad"});
    };
    const auto before =
        std::find_if(calls.rend() - static_cast<std::ptrdiff_t>(clip), calls.rend(), is_edge);
    const auto after =
        std::find_if(calls.begin() + static_cast<std::ptrdiff_t>(clip), calls.end(), is_edge);
    if (before == calls.rend() || after == calls.end()) return Timing::unknown;
    if (before->call == "backward" && after->call == "unscale") {
      // A high limit may have been multiplied by the scale.
      return calls[clip].limit >= 100 ? Timing::right : Timing::while_scaled;
    }
    // It may be for another optimizer, or for an update by hand.
    if (before->call == "backward" || before->call == "unscale" || after->call == "update")
      return Timing::right;
    return before->call == "update" ? Timing::after_update : Timing::before_pass;
  }

  void find_clipping(const std::vector<CallSequence>& orders) const {
    std::map<std::string, std::map<Timing, std::vector<std::int64_t>>> by_line;
    for (const CallSequence& order : orders) {
      for (std::size_t i = 0; i < order.calls.size(); ++i) {
        const OrderedCall& each = order.calls[i];
        // Without a limit, it only measures the norm.
        if (each.call == "clip" && !(each.limit >= 1e6))
          by_line[each.line][timing_of(order.calls, i)].push_back(each.at_step);
      }
    }
    for (auto& [line, timings] : by_line) {
      timings.erase(Timing::unknown);
      if (timings.empty() || timings.contains(Timing::right)) continue;
      const auto& [timing, steps] = *timings.rbegin();
      const bool is_scaled = timing == Timing::while_scaled;
      report({.text = fmt::format("the gradients are clipped {}{}",
                                  is_scaled ? "before the GradScaler has unscaled them"
                                  : timing == Timing::after_update ? "after the update"
                                                                   : "before the backward pass",
                                  at(line)),
              .advice = is_scaled ? "The limit then applies to gradients that are thousands of "
                                    "times too large, and leaves next to nothing. Call "
                                    "scaler.unscale_(optimizer) first."
                                  : "So no update sees the clipping. Clip between backward() and "
                                    "step().",
              .variety = "clipped"},
             {{"step", steps.front()}, {"line", line}});
    }
  }
};

}  // namespace looptap::checks
