// Tells whether a module still exists, whether or not a shared_ptr owns it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace torch::nn {
class Module;
}

namespace looptap::hooks {

class ModuleLife {
 public:
  enum class State : std::uint8_t { alive, gone, unknown };

  /// For something that is no torch::nn module: it is never known to be gone.
  ModuleLife() = default;
  explicit ModuleLife(torch::nn::Module& module);
  /// For a script's module, which lives as long as its `owner`.
  explicit ModuleLife(std::weak_ptr<const void> owner)
      : is_owned_(true), owner_(std::move(owner)) {}

  bool is_gone() const { return state_ ? *state_ == State::gone : has_lost_owner(); }
  bool has_lost_owner() const { return is_owned_ && owner_.expired(); }
  /// Null unless it is known to be alive. Only a module that a shared_ptr owns is kept so.
  std::shared_ptr<torch::nn::Module> lock() const;

 private:
  torch::nn::Module* module_ = nullptr;
  bool is_owned_ = false;
  std::weak_ptr<const void> owner_;
  std::shared_ptr<const std::atomic<State>> state_;  // if it is not owned
};

}  // namespace looptap::hooks
