#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "speed_ups/setting.hpp"
#include "support/system/cgroup.hpp"

namespace {

struct Threads : looptap::plugins::Setting {
  std::optional<int> count;

  Threads() : Setting(LOOPTAP_THREADS, "", "") {}

  static void describe(looptap::Spec<Threads>& spec) {
    declare(spec, looptap::Exactness::rounding, "Sets how many threads an operator may use.");
    spec.option("count", &Threads::count,
                "If null, the cores that the process may use, shared among the machine's ranks.")
        .min(1)
        .max(4096);
  }

  std::vector<looptap::Candidate> candidates() override {
    // Half of the cores may be hyperthreads, and small operators do best alone.
    const std::int64_t cores = own_cores();
    std::vector<looptap::Candidate> all;
    for (const std::int64_t each : std::set<std::int64_t>{1, cores / 4, cores / 2, cores}) {
      if (each == 0 || each == current()) continue;
      all.push_back({fmt::format("{{count: {}}}", each),
                     is_script() ? fmt::format("torch.set_num_threads({})", each)
                                 : fmt::format("torch::set_num_threads({});", each)});
    }
    return all;
  }

 private:
  std::int64_t wanted() const override { return count ? *count : own_cores(); }

  std::int64_t own_cores() const {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof(allowed), &allowed);
    std::int64_t cores = CPU_COUNT(&allowed);
    if (const auto quota = looptap::Cgroup().cpu_quota())
      cores = std::min<std::int64_t>(cores, std::llround(quota->cores));
    return std::max<std::int64_t>(cores / host().run().local_world_size, 1);
  }
};

}  // namespace

LOOPTAP_PLUGIN(Threads, "threads")
