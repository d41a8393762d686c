// What a span costs the thread that makes it, beside the least that any span could cost.
#include <array>
#include <chrono>
#include <future>

#include "comparison.hpp"

namespace {

constexpr int spans_per_round = 100'000;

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
  thread_local std::array<Entry, 4096> ring;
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

/// The mean of two threads that do it at once.
std::function<double()> on_two_threads(const std::function<void()>& work) {
  return [work] {
    std::future<double> other = std::async(std::launch::async, bench::timed(work));
    const double own = bench::time_of(work);
    return (own + other.get()) / 2;
  };
}

void compare(bool is_once) {
  using bench::timed;
  looptap::Run recording(bench::recording_config("{always: {save_every: 0}}"));
  looptap::Run skipping(bench::recording_config("{cyclic: {skip_first: 1e15}}"));
  const auto step = recording.step();
  const auto record = [&] { fixed_spans(recording); };
  if (is_once) {
    for (int i = 0; i < 5; ++i) record();
    std::printf("%g\n", bench::time_of(record) / spans_per_round);
    return;
  }
  bench::compare({"A span, in thread CPU time", 201, spans_per_round},
                 {{"bare loop: two counter reads, a ring store", 0, timed(bare_loop)},
                  {"LOOPTAP_SPAN, recording", 1.3, timed(record)},
                  {"LOOPTAP_SPAN, skipping", 0.15, timed([&] { fixed_spans(skipping); })},
                  {"run.span(name), recording", 0, timed([&] { named_spans(recording); })},
                  {"run.step(), skipping", 0, timed([&] { empty_steps(skipping); })}});
  bench::compare({"A span on each of two threads, in thread CPU time", 201, spans_per_round},
                 {{"bare loop", 0, on_two_threads(bare_loop)},
                  {"LOOPTAP_SPAN, recording", 1.3, on_two_threads(record)}});
}

}  // namespace

/// With any argument, it prints only the nanoseconds of a recorded span, for composer_peers.py.
int main(int argc, char** /*argv*/) {
  return bench::run_in_scratch_folder([argc] { compare(argc > 1); });
}
