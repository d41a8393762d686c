// Times several cases in turn, many times over, and prints each as a ratio to the first.
#pragma once

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <looptap/looptap.hpp>

namespace bench {

inline double clock_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (static_cast<double>(time.tv_sec) * 1e9) + static_cast<double>(time.tv_nsec);
}

inline double time_of(const std::function<void()>& work,
                      clockid_t clock = CLOCK_THREAD_CPUTIME_ID) {
  const double start = clock_ns(clock);
  work();
  return clock_ns(clock) - start;
}

/// The CPU time of all threads but this one.
inline double background_time_of(const std::function<void()>& work) {
  double own = 0;
  return time_of([&] { own = time_of(work); }, CLOCK_PROCESS_CPUTIME_ID) - own;
}

inline std::function<double()> timed(std::function<void()> work,
                                     clockid_t clock = CLOCK_THREAD_CPUTIME_ID) {
  return [work = std::move(work), clock] { return time_of(work, clock); };
}

struct Case {
  const char* name;
  double target;                    // the highest ratio that meets it; 0 if there is none
  std::function<double()> measure;  // one round, in nanoseconds
};

struct Method {
  const char* title;
  int rounds;
  int repeats_per_round = 1;
};

/// With ROWS=TEXT in the environment, only the rows whose names have that text run.
inline bool is_chosen(std::string_view name) {
  const char* only = std::getenv("ROWS");
  return only == nullptr || name.find(only) != std::string_view::npos;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The first case runs twice, to show the noise.
inline void compare(const Method& method, std::vector<Case> cases) {
  cases.insert(cases.begin() + 1, {"the same again", 0, cases.front().measure});
  std::vector<std::vector<double>> times(cases.size());
  std::vector<std::vector<double>> ratios(cases.size());
  for (int round = 0; round < method.rounds; ++round) {
    // Each round starts with another case, so that none always pays for the one before it.
    for (std::size_t turn = 0; turn < cases.size(); ++turn) {
      const std::size_t i = (turn + round) % cases.size();
      times[i].push_back(cases[i].measure() / method.repeats_per_round);
    }
    for (std::size_t i = 0; i < cases.size(); ++i)
      ratios[i].push_back(times[i].back() / times[0].back());
  }

  std::printf("\n%s; medians of %d interleaved rounds.\n", method.title, method.rounds);
  std::printf("%-52s %12s %7s  %s\n", "", "ns each", "ratio", "target");
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const double ratio = median(ratios[i]);
    const double target = cases[i].target;
    std::printf("%-52s %12.1f %7.3f", cases[i].name, median(times[i]), ratio);
    if (target > 0) std::printf("  %.4g: %s", target, ratio <= target ? "met" : "MISSED");
    std::puts("");
  }
  std::fflush(stdout);
}

/// The files of a run go into the working directory, over those of the run before.
inline looptap::Config config(const std::string& yaml) {
  return looptap::Config::parse(
      yaml, {.set = {"plugin_paths=" TEST_PLUGINS, "if_exists=overwrite", "log_level=error"}});
}

/// The handler reads every record, and `block` makes sure that none is dropped instead.
inline looptap::Config recording_config(const std::string& schedule) {
  return config(
      "profiler: {sys_prof_cpu: false, prof_trace_handlers: [unruly: {when_full: block}], "
      "prof_schedule: " +
      schedule + "}");
}

inline int run_in_scratch_folder(const std::function<void()>& benchmark) noexcept {
  try {
    std::string folder = std::filesystem::temp_directory_path() / "looptap-bench-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
    std::filesystem::current_path(folder);
    benchmark();
    std::filesystem::remove_all(folder);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}

}  // namespace bench
