#include <doctest/doctest.h>

#include <looptap/plugin/traces/durations.hpp>
#include <random>
#include <vector>

namespace {

TEST_CASE("the quantiles of a few durations are NumPy's") {
  looptap::Durations durations;
  for (const std::int64_t ns : {4000, 1000, 9000, 2000}) durations.add(ns);
  CHECK(durations.quantile(0.5) == 3000);
  CHECK(durations.quantile(0.95) == doctest::Approx(8250));
  CHECK(durations.total() == 16000);
}

TEST_CASE("the quantiles of many are within 1%") {
  for (unsigned seed = 0; seed < 5; ++seed) {
    std::mt19937 random(seed);
    std::lognormal_distribution<double> length(12, 2);
    looptap::Durations durations;
    std::vector<std::int64_t> all(20'001);
    for (std::int64_t& ns : all) durations.add(ns = std::llround(length(random)));
    std::ranges::sort(all);
    CHECK(durations.quantile(0.5) == doctest::Approx(all[10'000]).epsilon(0.01));
    CHECK(durations.quantile(0.95) == doctest::Approx(all[19'000]).epsilon(0.01));
  }
}

}  // namespace
