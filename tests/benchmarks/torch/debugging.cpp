// The finite check, and the rate of dumps.
#include <fstream>

#include "base/non_finite.hpp"
#include "mlp.hpp"

namespace bench {
namespace {

void compare_finite_checks() {
  constexpr int repeats = 100;
  const at::Tensor values = torch::randn({16384});
  const auto repeated = [](const std::function<bool()>& is_finite) {
    return [is_finite] {
      return time_of([&] {
        for (int i = 0; i < repeats; ++i) {
          if (!is_finite()) throw std::logic_error("the values are finite");
        }
      });
    };
  };
  const auto ours = [&] {
    return looptap::base::count_non_finite(values.data_ptr(), values.numel(),
                                           looptap::base::float32)
               .nan == 0;
  };
  compare({"Checking 16K floats, in thread CPU time", 101, repeats},
          {{"torch::isfinite(t).all()", 0,
            repeated([&] { return torch::isfinite(values).all().item<bool>(); })},
           {"ours", 1.0 / 30, repeated(ours)}});
}

void compare_dumps() {
  constexpr int steps = 64;
  const at::Tensor values = torch::randn({1 << 20});
  const auto plain = [&] {
    std::filesystem::remove("plain");
    return time_of(
        [&] {
          std::ofstream file("plain", std::ios::binary);
          for (int i = 0; i < steps; ++i)
            file.write(static_cast<const char*>(values.data_ptr()),
                       static_cast<std::streamsize>(values.nbytes()));
        },
        CLOCK_MONOTONIC);
  };
  nn::Identity model;
  const auto ours = [&] {
    std::filesystem::remove_all("dumps");
    looptap::DumpContext dump("dumps", *model, {.buffer_steps = 8});
    return time_of(
        [&] {
          for (int i = 0; i < steps; ++i) dump.wrap([&] { model(values); })();
          dump.flush();
        },
        CLOCK_MONOTONIC);
  };
  compare(
      {"64 tensors of 4 MiB into the page cache, in wall time", 15, steps},
      {{"a plain write", 0, plain}, {"a dump, 8 steps to a file, until it is flushed", 2, ours}});
}

}  // namespace

void compare_debugging(Mlp& /*mlp*/) {
  compare_finite_checks();
  compare_dumps();
}

}  // namespace bench
