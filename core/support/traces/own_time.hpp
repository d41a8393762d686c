// Finds how much of a span was looptap's own hooks, which no module is to be charged with.
#pragma once

#include <algorithm>
#include <looptap/plugin/records.hpp>
#include <map>
#include <vector>

namespace looptap {

class OwnTime {
 public:
  /// Give it each thread's hooks in their order, and before the spans around them.
  void add(const Record& span) {
    if (!span.category().starts_with("tensors,")) return;
    std::vector<Hook>& hooks = by_thread_[span.thread()];
    hooks.push_back(
        {span.begin_ns(), hooks.empty() ? 0 : hooks.back().total_ns(), span.duration_ns()});
  }
  void clear() { by_thread_.clear(); }

  /// Its duration, less that of the hooks inside it if it is a module's.
  std::int64_t duration_of(const Record& span) const {
    const auto found = by_thread_.find(span.thread());
    if (found == by_thread_.end() || span.category() != "module") return span.duration_ns();
    const auto total_before = [&hooks = found->second](std::int64_t time_ns) {
      const auto next = std::ranges::lower_bound(hooks, time_ns, {}, &Hook::begin_ns);
      return next != hooks.end() ? next->earlier_ns : hooks.back().total_ns();
    };
    const std::int64_t inside = total_before(span.end_ns()) - total_before(span.begin_ns());
    return std::max(span.duration_ns() - inside, span.self_ns());
  }

 private:
  struct Hook {
    std::int64_t begin_ns;
    std::int64_t earlier_ns;  // all those before it
    std::int64_t duration_ns;

    std::int64_t total_ns() const { return earlier_ns + duration_ns; }
  };
  std::map<std::int64_t, std::vector<Hook>> by_thread_;
};

}  // namespace looptap
