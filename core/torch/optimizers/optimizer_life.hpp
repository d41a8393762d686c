// What looptap knows of each of the program's optimizers. The program may move or destroy one at
// any time, so only this file keeps their addresses.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <map>
#include <mutex>

#include "torch/tensors/weak_tensor.hpp"

namespace torch::optim {
class Optimizer;
}

namespace looptap {

/// A learning-rate scheduler, as it was after its last step.
struct SchedulerCopy {
  using Fields = std::map<std::string, c10::IValue>;

  const void* address;  // never read: it only tells one scheduler from another
  std::string type;
  Fields fields{};
  c10::IValue to_restore{};  // it gets these fields before its next step
  bool is_watched = false;
};

class OptimizerLife {
 public:
  using Optimizer = torch::optim::Optimizer;
  enum class Use : std::uint8_t { access, zero_grad, step };

  /// Call it as the optimizer gains its first group, before the program can refer to its defaults.
  static void begin(Optimizer& optimizer, at::TensorList parameters);
  static std::shared_ptr<OptimizerLife> of(const Optimizer& optimizer);
  /// Those that have not been destroyed, in the order in which they were made.
  static std::vector<std::shared_ptr<OptimizerLife>> all();
  /// `notice` is told of each new optimizer, for as long as it lives.
  using Notice = std::function<void(const std::shared_ptr<OptimizerLife>&)>;
  static void tell_of_new(std::weak_ptr<Notice> notice);

  /// The program is calling the optimizer, which therefore is at this address.
  void see(Optimizer& optimizer, Use use);
  /// Null if it has been destroyed, or has moved since the program last called it. Hold `mutex`.
  Optimizer* find() const;
  bool is_destroyed() const;
  /// Whether its destruction can be seen. Not so if its options are of the program's own class.
  bool is_tracked() const { return !type.empty(); }

  /// Held while it steps, and for all below.
  std::recursive_mutex mutex;
  std::int64_t number = 0;  ///< in the order in which the process made its optimizers
  std::string type;         ///< "Adam", by the class of its options
  double first_rate = 0;    ///< the learning rate that it was made with
  WeakTensors first_group;
  bool has_stepped = false;
  bool has_own_state = false;        ///< looptap cannot save its class, and it keeps state
  const void* stepped_in = nullptr;  ///< `running_step` at its last step
  std::vector<std::shared_ptr<SchedulerCopy>> schedulers;
  std::vector<std::pair<std::string, c10::IValue>> schedulers_to_restore;  ///< by type
  /// Called by see(), while a checkpoint has something left for it.
  std::function<void(Optimizer&, Use)> before_use;
  /// An optimizer that is not tracked may be gone at any time, and so is found only until this
  /// call.
  void forget_address() {
    if (!is_tracked()) address_ = nullptr;
  }

  /// Stands for the run whose step the calling thread is in.
  static inline constinit thread_local const void* running_step = nullptr;
  /// Counts the schedulers' steps and the ends of optimizers that had stepped, on this thread.
  static inline constinit thread_local std::int64_t changes = 0;

 private:
  friend struct LifeToken;

  std::atomic<bool> is_destroyed_{false};
  Optimizer* address_ = nullptr;
  std::array<const void*, 2> marks_{};  // its table of virtual functions, and its defaults
};

/// An address that stands for the optimizer, and that a move takes along.
const void* defaults_of(const torch::optim::Optimizer& optimizer);

}  // namespace looptap
