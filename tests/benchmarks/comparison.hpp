// Times several cases in turn, many times over, and prints each as a ratio to the first.
#pragma once

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <looptap/looptap.hpp>

namespace bench {

inline double thread_ns() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (static_cast<double>(time.tv_sec) * 1e9) + static_cast<double>(time.tv_nsec);
}

struct Case {
  const char* name;
  double target;                    // 0 if there is none
  std::function<double()> measure;  // one round, in nanoseconds
};

inline std::function<double()> timed(std::function<void()> work) {
  return [work = std::move(work)] {
    const double start = thread_ns();
    work();
    return thread_ns() - start;
  };
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

inline void compare(const std::vector<Case>& cases, int repeats_per_round) {
  constexpr int rounds = 201;
  std::vector<std::vector<double>> times(cases.size());
  std::vector<std::vector<double>> ratios(cases.size());
  for (int round = 0; round < rounds; ++round) {
    // Each round starts with another case, so that none always pays for the one before it.
    for (std::size_t turn = 0; turn < cases.size(); ++turn) {
      const std::size_t i = (turn + round) % cases.size();
      times[i].push_back(cases[i].measure() / repeats_per_round);
    }
    for (std::size_t i = 0; i < cases.size(); ++i)
      ratios[i].push_back(times[i].back() / times[0].back());
  }

  std::printf("\nThread CPU time; medians of %d interleaved rounds of %d.\n", rounds,
              repeats_per_round);
  std::printf("%-44s %10s %7s  %s\n", "", "ns each", "ratio", "target");
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const double ratio = median(ratios[i]);
    const double target = cases[i].target;
    std::printf("%-44s %10.1f %7.3f", cases[i].name, median(times[i]), ratio);
    if (target > 0) std::printf("  %g: %s", target, ratio <= target ? "met" : "MISSED");
    std::puts("");
  }
}

/// The handler reads every record, and `block` makes sure that none is dropped instead.
inline looptap::Config recording_config(const std::string& schedule,
                                        const std::filesystem::path& folder) {
  return looptap::Config::parse(
      "profiler: {sys_prof_cpu: false, prof_trace_handlers: [unruly: {when_full: block, quiet: "
      "on}]}",
      {.set = {"plugin_paths=" TEST_PLUGINS, "output_dir=" + folder.string(),
               "profiler.prof_schedule=" + schedule}});
}

inline int run_in_scratch_folder(void (*benchmark)(const std::filesystem::path&)) noexcept {
  try {
    std::string folder = std::filesystem::temp_directory_path() / "looptap-bench-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
    benchmark(folder);
    std::filesystem::remove_all(folder);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}

}  // namespace bench
