#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "analysis/dumps/dump_diff.hpp"
#include "cli/shared.hpp"
#include "support/text/text.hpp"

namespace looptap::cli {
namespace {

using analysis::Difference;
using analysis::DumpDiff;

std::string how_they_differ(const Difference& each) {
  if (each.differing == 0) return fmt::format("shape {} against {}", each.shape_a, each.shape_b);
  return fmt::format("{} of {} values, by at most {:.3g} ({:.7g} against {:.7g} at index {})",
                     each.differing, each.values, each.error, each.a, each.b, each.index);
}

Json diff_as_json(const DumpDiff& diff) {
  Json differences = Json::array();
  for (const Difference& each : diff.differences) {
    differences.push_back({{"step", each.step},
                           {"module", each.module()},
                           {"phase", each.is_backward() ? "backward" : "forward"},
                           {"key", each.key},
                           {"shapes", {each.shape_a, each.shape_b}},
                           {"differing", each.differing},
                           {"max_error", each.error}});
  }
  const auto unmatched = [](const DumpDiff::Unmatched& only) {
    return Json{{"keys", only.keys}, {"steps", only.steps}};
  };
  return {{"compared", diff.compared},
          {"differences", differences},
          {"only_in_a", unmatched(diff.only_in_a)},
          {"only_in_b", unmatched(diff.only_in_b)}};
}

template <class Items>
void print_unmatched(const char* what, const std::string& side, const Items& items) {
  constexpr std::ptrdiff_t most = 8;
  if (items.empty()) return;
  const auto end = std::next(items.begin(), std::min(most, std::ssize(items)));
  fmt::print("{} only in {}: {}{}\n", what, side,
             printable(fmt::to_string(fmt::join(items.begin(), end, ", "))),
             end != items.end() ? fmt::format(" and {} more", std::ssize(items) - most) : "");
}

void print_diff(const DumpDiff& diff, const DiffArgs& args) {
  constexpr std::size_t most = 10;
  if (!diff.differences.empty()) {
    const Difference& first = diff.differences.front();
    fmt::print("The first module to diverge is {}, going {} in step {}.\n\n",
               printable(first.module()), first.is_backward() ? "backward" : "forward", first.step);
    for (const Difference& each :
         std::span(diff.differences).first(std::min(most, diff.differences.size()))) {
      fmt::print("  step {}  {}: {}\n", each.step, printable(each.key), how_they_differ(each));
    }
    fmt::print("\n{} of {} tensors differ.\n", diff.differences.size(), diff.compared);
  } else if (diff.compared > 0) {
    fmt::print("All {} tensors that both have agree.\n", diff.compared);
  } else {
    fmt::print("They have no key in common in any step.\n");
  }
  for (const auto& [side, only] :
       {std::tie(args.a, diff.only_in_a), std::tie(args.b, diff.only_in_b)}) {
    print_unmatched("Keys", side, only.keys);
    print_unmatched("Steps", side, only.steps);
  }
}

}  // namespace

bool diff(const DiffArgs& args, bool json) {
  const DumpDiff result = analysis::diff_dumps(
      analysis::index_dumps(args.a), analysis::index_dumps(args.b), {args.rtol, args.atol});
  if (json) {
    print_json(diff_as_json(result));
  } else {
    print_diff(result, args);
  }
  const auto is_empty = [](const DumpDiff::Unmatched& only) {
    return only.keys.empty() && only.steps.empty();
  };
  return result.compared > 0 && result.differences.empty() &&
         (!args.strict || (is_empty(result.only_in_a) && is_empty(result.only_in_b)));
}

}  // namespace looptap::cli
