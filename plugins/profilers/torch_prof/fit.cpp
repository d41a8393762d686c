#include "profilers/torch_prof/fit.hpp"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

namespace looptap::plugins {
namespace {

/// Readers round times, so edges that must stay in order are kept this far apart.
constexpr std::int64_t margin_ns = 2;
/// More than the two clocks can differ by.
constexpr std::int64_t beyond_doubt_ns = 5000;

std::int64_t end_of(const looptap_record& record) { return record.begin_ns + record.duration_ns; }

/// One thread's time, divided at the edges of its spans.
class Timeline {
 public:
  explicit Timeline(std::span<const looptap_record> spans) : spans_(spans), parents_(spans.size()) {
    std::ptrdiff_t open = none;
    const auto close_until = [&](std::int64_t time) {
      for (; open != none && end_of(spans[open]) <= time; open = parents_[open]) {
        edges_.push_back({end_of(spans[open]), parents_[open]});
      }
    };
    for (std::ptrdiff_t i = 0; i < std::ssize(spans); ++i) {
      close_until(spans[i].begin_ns);
      parents_[i] = open;
      open = i;
      edges_.push_back({spans[i].begin_ns, i});
    }
    close_until(INT64_MAX);
  }

  /// Shrinks [begin, end] until each span is around it, inside it or apart from it.
  void fit(std::int64_t& begin, std::int64_t& end,
           std::vector<const looptap_record*>& stack) const {
    auto first = std::ranges::upper_bound(edges_, begin - margin_ns, {}, &Edge::time);
    auto last = std::ranges::lower_bound(edges_, end + margin_ns, {}, &Edge::time);
    const auto owner_before = [&](auto edge) {
      return edge == edges_.begin() ? none : std::prev(edge)->owner_after;
    };
    while (first < last) {
      const std::int64_t head = first->time - begin;
      const std::int64_t tail = end - std::prev(last)->time;
      if (owner_before(first) == owner_before(last) && std::min(head, tail) >= margin_ns) break;
      if (head < tail) {
        begin = (first++)->time + margin_ns;
      } else {
        end = (--last)->time - margin_ns;
      }
    }
    end = std::max(begin, end);
    stack.clear();
    for (auto span = owner_before(first); span != none; span = parents_[span]) {
      stack.insert(stack.begin(), &spans_[span]);
    }
  }

 private:
  static constexpr std::ptrdiff_t none = -1;
  struct Edge {
    std::int64_t time;
    std::ptrdiff_t owner_after;  // the innermost span that is open after it
  };

  std::span<const looptap_record> spans_;
  std::vector<std::ptrdiff_t> parents_;
  std::vector<Edge> edges_;
};

void fit_thread(std::span<looptap_record* const> operators, const Timeline& timeline,
                const OnFitted& on_fitted) {
  struct Parent {
    std::int64_t original_end;
    const looptap_record* fitted;
  };
  std::vector<Parent> parents;
  std::vector<const looptap_record*> stack;
  for (looptap_record* op : operators) {
    std::int64_t begin = op->begin_ns;
    std::int64_t end = end_of(*op);
    // A parent may have lost the part in which this operator ran. An operator outside the rest is
    // moved into it only if the clocks' difference can explain all of the distance.
    const auto has_ended = [&](const Parent& each) {
      return each.original_end <= begin ||
             end_of(*each.fitted) <= std::min(begin, end - beyond_doubt_ns);
    };
    const auto has_begun = [&](const Parent& each) {
      return each.fitted->begin_ns < std::max(end, begin + beyond_doubt_ns);
    };
    while (!parents.empty() && has_ended(parents.back())) {
      begin = std::max(begin, end_of(*parents.back().fitted) + margin_ns);
      parents.pop_back();
    }
    end = std::max(begin, end);
    const auto around = std::find_if(parents.rbegin(), parents.rend(), has_begun);
    if (around != parents.rend()) {
      const looptap_record& parent = *around->fitted;
      const std::int64_t inset = std::min(margin_ns, parent.duration_ns / 2);
      begin = std::clamp(begin, parent.begin_ns + inset, end_of(parent) - inset);
      end = std::clamp(end, begin, end_of(parent) - inset);
    }
    timeline.fit(begin, end, stack);
    // A range of record_function may reach from one step into the next.
    if (std::string_view(op->category) == "user_annotation" &&
        op->duration_ns - (end - begin) > std::max(beyond_doubt_ns, op->duration_ns / 4)) {
      op->flags |= LOOPTAP_RECORD_OVERLAPPING;
      on_fitted(*op, {});
      continue;
    }
    parents.push_back({std::min(end_of(*op), end + beyond_doubt_ns), op});
    op->begin_ns = begin;
    op->duration_ns = end - begin;
    on_fitted(*op, stack);
  }
}

}  // namespace

void fit_operators(std::span<looptap_record* const> operators,
                   std::span<const looptap_record> spans, const OnFitted& on_fitted) {
  while (!operators.empty()) {
    const std::int64_t thread = operators.front()->thread;
    const auto next = std::ranges::upper_bound(operators, thread, {}, &looptap_record::thread);
    const auto own = std::ranges::equal_range(spans, thread, {}, &looptap_record::thread);
    fit_thread({operators.begin(), next}, Timeline({own.begin(), own.end()}), on_fitted);
    operators = {next, operators.end()};
  }
}

}  // namespace looptap::plugins
