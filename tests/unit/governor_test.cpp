#include "runtime/loop/governor.hpp"

#include <doctest/doctest.h>

#include <array>

namespace {

using looptap::runtime::Governor;

struct Spending {
  double share = 0;
  std::array<int, 4> full_steps{};  // by the remainders of their numbers
};

/// Each step takes 1, and a full one `cost` more.
Spending spending_of(Governor governor, double cost) {
  constexpr std::int64_t steps = 4'000'000;
  Spending spending;
  for (std::int64_t step = 0; step < steps;) {
    spending.share += cost / steps;
    ++spending.full_steps.at(step % 4);
    governor.count_cost(cost, true);
    governor.count_steps(1, 1);
    const std::int64_t next = std::min(governor.next_full_step(++step), steps);
    governor.count_steps(next - step, static_cast<double>(next - step));
    step = next;
  }
  return spending;
}

TEST_CASE("full steps spend most of the budget and no more, whatever they cost") {
  for (const double budget : {0.001, 0.005, 0.02}) {
    for (const double cost : {0.1, 1.0, 3.0}) {
      const double share = spending_of(Governor(budget), cost).share;
      CHECK(share < 1.02 * budget);
      CHECK(share > 0.6 * budget);
    }
  }
}

TEST_CASE("full steps follow no period of the program's") {
  const auto [least, most] = std::ranges::minmax(spending_of(Governor(0.01), 1).full_steps);
  CHECK(least > 0.9 * most);
}

TEST_CASE("a thrifty governor spends a tenth, unless every step is to be full") {
  const auto thrifty = [](double budget) {
    Governor governor(budget);
    governor.set_thrifty(true);
    return governor;
  };
  CHECK(spending_of(thrifty(0.01), 1).share < 0.00102);
  CHECK(thrifty(1).next_full_step(7) == 7);
}

}  // namespace
