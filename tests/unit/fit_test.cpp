#include "profilers/torch_prof/fit.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <looptap/plugin/traces/record_store.hpp>
#include <random>

#include "profilers/torch_prof/lost_kernels.hpp"

namespace {

struct Timed {
  std::vector<looptap_record> spans;
  std::vector<looptap_record> operators;
};

/// Fills [begin, end] with a random tree of spans and operators, on one clock.
void grow(Timed& all, std::int64_t begin, std::int64_t end, std::mt19937& random) {
  const auto up_to = [&](std::int64_t most) { return static_cast<std::int64_t>(random() % most); };
  while (end - begin > 400) {
    looptap_record record{};
    record.kind = LOOPTAP_SPAN_RECORD;
    record.category = "cpu_op";
    record.begin_ns = begin + 10 + up_to(100);
    record.duration_ns = 20 + up_to(end - record.begin_ns - 40);
    (up_to(3) == 0 ? all.spans : all.operators).push_back(record);
    begin = record.begin_ns + record.duration_ns;
    grow(all, record.begin_ns, begin, random);
  }
}

/// Returns how far the operators' edges moved, in all.
std::int64_t fit(Timed& all) {
  const std::vector<looptap_record> before = all.operators;
  std::vector<looptap_record*> operators;
  operators.reserve(before.size());
  for (looptap_record& op : all.operators) operators.push_back(&op);
  looptap::plugins::fit_operators(operators, all.spans, [](auto&, auto) {});
  std::int64_t moved = 0;
  for (std::size_t i = 0; i < before.size(); ++i) {
    moved += std::abs(before[i].begin_ns - all.operators[i].begin_ns) +
             std::abs(before[i].duration_ns - all.operators[i].duration_ns);
  }
  return moved;
}

int count_partial_overlaps(const Timed& all) {
  std::vector<looptap_record> records = all.spans;
  records.insert(records.end(), all.operators.begin(), all.operators.end());
  int overlaps = 0;
  for (const looptap_record& a : records) {
    overlaps += static_cast<int>(std::ranges::count_if(records, [&](const looptap_record& b) {
      const std::int64_t end = a.begin_ns + a.duration_ns;
      return a.begin_ns < b.begin_ns && b.begin_ns < end && end < b.begin_ns + b.duration_ns;
    }));
  }
  return overlaps;
}

TEST_CASE("operators on a skewed clock are made to nest, and on a true one are left alone") {
  int overlaps_before = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Timed all;
    grow(all, 10'000, 50'000, random);
    CHECK(fit(all) == 0);

    const auto skew = static_cast<std::int64_t>(random() % 3000) - 1500;
    for (looptap_record& op : all.operators) op.begin_ns += skew;
    overlaps_before += count_partial_overlaps(all);
    fit(all);
    CHECK(count_partial_overlaps(all) == 0);
  }
  CHECK(overlaps_before > 100);
}

looptap_record span_of(const char* category, std::int64_t begin_us, std::int64_t end_us) {
  looptap_record record{};
  record.category = category;
  record.begin_ns = begin_us * 1000;
  record.duration_ns = (end_us - begin_us) * 1000;
  return record;
}

TEST_CASE("an operator keeps its time inside a range that crosses the edge of a step") {
  for (const std::string category : {"user_annotation", "cpu_op"}) {
    Timed all{{span_of("event", 0, 1000), span_of("event", 1100, 2000)},
              {span_of(category.c_str(), 500, 1600), span_of("cpu_op", 600, 700),
               span_of("cpu_op", 1200, 1300)}};
    fit(all);
    CHECK((all.operators[0].flags == LOOPTAP_RECORD_OVERLAPPING) ==
          (category == "user_annotation"));
    CHECK((all.operators[0].duration_ns == 1'100'000) == (category == "user_annotation"));
    CHECK(all.operators[1].duration_ns == 100'000);
    CHECK(all.operators[2].duration_ns == 100'000);
  }
}

TEST_CASE("an operator keeps its time just outside the part that is left of its range") {
  // The range loses both its ends, and keeps the time from 200 to 1000.
  Timed all{{span_of("module", 50, 200), span_of("module", 1000, 1150)},
            {span_of("user_annotation", 150, 1050), span_of("cpu_op", 180, 198),
             span_of("cpu_op", 1002, 1020)}};
  fit(all);
  CHECK(all.operators[0].flags == 0);
  CHECK(all.operators[1].duration_ns == 18'000);
  CHECK(all.operators[2].duration_ns == 18'000);
  CHECK(count_partial_overlaps(all) == 0);
}

}  // namespace

TEST_CASE("a window whose calls of CUDA stop before its operators has lost kernels") {
  std::vector<looptap_record> records;
  const auto add = [&](const char* category, std::int64_t step) {
    records.push_back({LOOPTAP_SPAN_RECORD, 0, "", category, 0, 0, 0, step, 0, "", nullptr, 0});
  };
  add("cpu_op", 5);
  CHECK(!looptap::plugins::first_step_without_kernels(records));
  add("cuda_runtime", 5);
  CHECK(!looptap::plugins::first_step_without_kernels(records));
  add("cpu_op", 7);
  CHECK(looptap::plugins::first_step_without_kernels(records) == 6);
}
