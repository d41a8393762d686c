// What a span costs the thread that makes it, beside the least that any span could cost.
#include <array>
#include <chrono>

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

void compare(const std::filesystem::path& folder) {
  using bench::timed;
  looptap::Run recording(bench::recording_config("{always: {save_every: 0}}", folder));
  looptap::Run skipping(bench::recording_config("{cyclic: {skip_first: 1e15}}", folder));
  const auto step = recording.step();
  bench::compare({{"bare loop: two counter reads, a ring store", 0, timed(bare_loop)},
                  {"the same again, to show the noise", 0, timed(bare_loop)},
                  {"LOOPTAP_SPAN, recording", 1.5, timed([&] { fixed_spans(recording); })},
                  {"LOOPTAP_SPAN, skipping", 0.15, timed([&] { fixed_spans(skipping); })},
                  {"run.span(name), recording", 0, timed([&] { named_spans(recording); })},
                  {"run.step(), skipping", 0, timed([&] { empty_steps(skipping); })}},
                 spans_per_round);
}

}  // namespace

int main() { return bench::run_in_scratch_folder(compare); }
