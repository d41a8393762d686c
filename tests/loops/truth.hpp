// Training loops of many shapes, which know nothing of looptap. Each measures what it does, so that
// what looptap infers can be held against it.
#pragma once

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <chrono>
#include <cstdio>
#include <map>

#include "loops/marks.hpp"

namespace loops {

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

class Truth {
 public:
  /// Runs `body`, and charges its time to a share, less that of the shares inside it.
  template <class Body>
  decltype(auto) in(const char* share, const Body& body) {
    const Switch to(*this, share);
    return body();
  }

  void backward(const Tensor& loss) {
    in("backward", [&] { loss.backward(); });
  }
  void zero_grad(optim::Optimizer& optimizer) {
    in("optimizer", [&] { optimizer.zero_grad(); });
  }
  void step(optim::Optimizer& optimizer) {
    in("optimizer", [&] { optimizer.step(); });
  }
  /// One forward pass, backward pass and update. Returns the loss.
  template <class Forward>
  double train(optim::Optimizer& optimizer, const Forward& forward) {
    zero_grad(optimizer);
    const Tensor loss = in("forward", forward);
    backward(loss);
    step(optimizer);
    return loss.item<double>();
  }

  /// Runs `body` for each step. It returns the step's losses, by the names that they should get.
  template <class Body>
  void repeat(int steps, const Body& body) {
    for (int i = 0; i < steps; ++i) {
      const std::shared_ptr<void> mark = mark_step();
      end_step(body(i));
    }
  }
  using Losses = std::map<std::string, double>;
  void end_step(const Losses& losses) {
    for (const auto& [name, value] : losses)
      std::printf("%d %s %.17g\n", steps_, name.c_str(), value);
    ++steps_;
    ends_.push_back(Clock::now());
  }

  /// As JSON, on standard error.
  void print_shares() const {
    std::string text;
    for (const auto& [share, seconds] : seconds_)
      text += c10::str(text.empty() ? "" : ", ", '"', share, "\": ", seconds);
    std::fprintf(stderr, "truth: {%s}\n", text.c_str());
    if (steps_ < 4) return;
    // A step ends somewhere between two marks, so these bound the time of all steps but the first.
    const std::chrono::duration<double> least = ends_.end()[-2] - ends_[1];
    const std::chrono::duration<double> most = Clock::now() - ends_.front();
    std::fprintf(stderr, "own clock: %.6f %.6f %d\n", least.count(), most.count(), steps_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Switch {
    Switch(Truth& owner, const char* share) : truth(owner), outer(owner.switch_to(share)) {}
    Switch(const Switch&) = delete;
    Switch& operator=(const Switch&) = delete;
    ~Switch() { truth.switch_to(outer); }

    Truth& truth;
    const char* outer;
  };

  const char* switch_to(const char* share) {
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> passed = now - std::exchange(switched_at_, now);
    if (!seconds_.empty() || share_ != outside) seconds_[share_] += passed.count();
    return std::exchange(share_, share);
  }

  static constexpr const char* outside = "other";
  const char* share_ = outside;
  Clock::time_point switched_at_;
  std::map<std::string, double> seconds_;
  int steps_ = 0;
  std::vector<Clock::time_point> ends_;
};

using Loop = void (*)(Truth& truth, int steps);
inline std::map<std::string, Loop>& all_loops() {
  static std::map<std::string, Loop> all;
  return all;
}

#define LOOP(name)                                                              \
  void name(Truth& truth, int steps);                                           \
  const bool has_##name = all_loops().emplace(#name, name).second; /* NOLINT */ \
  void name([[maybe_unused]] Truth& truth, int steps)

inline nn::Sequential mlp(int inputs, int width, int outputs) {
  return nn::Sequential(nn::Linear(inputs, width), nn::Tanh(), nn::Linear(width, outputs));
}

/// Computes, in the program's own code, for about this long.
double simulate(double milliseconds);

}  // namespace loops
