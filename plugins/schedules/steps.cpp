// The steps that the user lists.
#include <algorithm>
#include <charconv>
#include <looptap/plugin.hpp>

namespace {

using looptap::Action;

struct Range {
  std::int64_t first;
  std::int64_t last;
};

std::optional<std::int64_t> parse_step(std::string digits) {
  std::erase_if(digits, [](char c) { return c == '_'; });
  digits.erase(0, digits.find_first_not_of(' '));
  digits.erase(digits.find_last_not_of(' ') + 1);
  std::int64_t step = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), step);
  return error == std::errc{} && *end == '\0' && step >= 0 ? std::optional(step) : std::nullopt;
}

Range parse_range(const std::string& text) {
  const std::size_t dash = text.find('-');
  const auto first = parse_step(text.substr(0, dash));
  const auto last = dash == std::string::npos ? first : parse_step(text.substr(dash + 1));
  if (!first || !last || *last < *first) {
    throw looptap::OptionError(
        "at", "'" + text + "' is neither a step nor a rising range; write, say, [10, 200-204]");
  }
  return {*first, *last};
}

struct Steps : looptap::Schedule {
  std::vector<std::string> at;
  std::int64_t warmup = 0;

  static void describe(looptap::Spec<Steps>& spec) {
    spec.summary("Records the listed steps. Neighbours share a window.");
    spec.option("at", &Steps::at,
                "Steps and inclusive ranges, counted from 0 over the whole run: [10, 200-204].")
        .required();
    spec.option("warmup", &Steps::warmup, "Warm-up steps before each window.").min(0);
  }

  void check() override {
    if (at.empty()) throw looptap::OptionError("at", "list at least one step");
    std::vector<Range> given(at.size());
    std::ranges::transform(at, given.begin(), parse_range);
    std::ranges::sort(given, {}, &Range::first);
    for (const Range& range : given) {
      if (ranges_.empty() || range.first - 1 > ranges_.back().last) ranges_.push_back(range);
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    }
  }

  Action action(const looptap::Position& position) override {
    const std::int64_t step = position.batch;
    const auto next = std::ranges::lower_bound(ranges_, step, {}, &Range::last);
    if (next == ranges_.end() || next->first - step > warmup) return Action::skip;
    if (step < next->first) return Action::warmup;
    return step == next->last ? Action::active_and_save : Action::active;
  }

  Horizon skips_until(const looptap::Position& position) override {
    const auto next = std::ranges::lower_bound(ranges_, position.batch, {}, &Range::last);
    return next != ranges_.end() ? Horizon{next->first - warmup} : Horizon{};
  }

 private:
  std::vector<Range> ranges_;  // in order, and apart
};

}  // namespace

LOOPTAP_PLUGIN(Steps, "steps")
