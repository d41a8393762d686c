// What a span costs the thread that makes it, beside the least that any span could cost.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <functional>
#include <looptap/looptap.hpp>

namespace {

constexpr int spans_per_round = 100'000;
constexpr int rounds = 201;

std::uint64_t read_counter() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

[[gnu::noinline]] void bare_loop() {
  struct Entry {
    std::uint64_t begin, end;
    const char* name;
  };
  static std::array<Entry, 4096> ring;
  for (int i = 0; i < spans_per_round; ++i) {
    const std::uint64_t begin = read_counter();
    ring[i % ring.size()] = {begin, read_counter(), "span"};
    asm volatile("" : : "r"(ring.data()) : "memory");
  }
}

[[gnu::noinline]] void fixed_spans(const looptap::Run& run) {
  for (int i = 0; i < spans_per_round; ++i) {
    LOOPTAP_SPAN(run, "span");
    asm volatile("" : : : "memory");
  }
}

[[gnu::noinline]] void named_spans(const looptap::Run& run) {
  for (int i = 0; i < spans_per_round; ++i) run.span("a name of some length").end();
}

[[gnu::noinline]] void empty_steps(looptap::Run& run) {
  for (int i = 0; i < spans_per_round; ++i) run.step().end();
}

double thread_ns() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (static_cast<double>(time.tv_sec) * 1e9) + static_cast<double>(time.tv_nsec);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Case {
  const char* name;
  double target;  // 0 if there is none
  std::function<void()> work;
  std::vector<double> ns{};
  std::vector<double> ratios{};
};

/// The handler reads every record, and `block` makes sure that none is dropped instead.
looptap::Config make_config(const std::string& schedule, const std::filesystem::path& folder) {
  return looptap::Config::parse(
      "profiler: {sys_prof_cpu: false, prof_trace_handlers: [unruly: {when_full: block}]}",
      {.set = {"plugin_paths=" TEST_PLUGINS, "output_dir=" + folder.string(),
               "profiler.prof_schedule=" + schedule}});
}

void compare(const std::filesystem::path& folder) {
  looptap::Run recording(make_config("{always: {save_every: 0}}", folder));
  looptap::Run skipping(make_config("{cyclic: {skip_first: 1e15}}", folder));
  const auto step = recording.step();
  std::array<Case, 6> cases{{
      {"bare loop: two counter reads, a ring store", 0, bare_loop},
      {"the same again, to show the noise", 0, bare_loop},
      {"LOOPTAP_SPAN, recording", 1.5, [&] { fixed_spans(recording); }},
      {"LOOPTAP_SPAN, skipping", 0.15, [&] { fixed_spans(skipping); }},
      {"run.span(name), recording", 0, [&] { named_spans(recording); }},
      {"run.step(), skipping", 0, [&] { empty_steps(skipping); }},
  }};
  for (int round = 0; round < rounds; ++round) {
    for (Case& each : cases) {
      const double start = thread_ns();
      each.work();
      each.ns.push_back((thread_ns() - start) / spans_per_round);
      each.ratios.push_back(each.ns.back() / cases[0].ns.back());
    }
  }

  std::printf("Thread CPU time; medians of %d interleaved rounds of %d.\n\n", rounds,
              spans_per_round);
  std::printf("%-44s %8s %7s  %s\n", "", "ns each", "ratio", "target");
  for (const Case& each : cases) {
    const double ratio = median(each.ratios);
    std::printf("%-44s %8.2f %7.3f", each.name, median(each.ns), ratio);
    if (each.target > 0)
      std::printf("  %.2f: %s", each.target, ratio <= each.target ? "met" : "MISSED");
    std::puts("");
  }
  std::fflush(stdout);
}

}  // namespace

int main() {
  try {
    std::string folder = std::filesystem::temp_directory_path() / "looptap-bench-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
    compare(folder);
    std::filesystem::remove_all(folder);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
