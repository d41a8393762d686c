// Every module holds a weak_ptr to itself, for shared_from_this. In one that no shared_ptr owns,
// such as a local variable, it is empty. We point it at an expired control block of our own, which
// acts the same. That block is freed when the module is destroyed, and its allocator tells us.
#include "torch/hooks/tree/module_life.hpp"

#include <torch/nn/module.h>

#include <map>
#include <mutex>

namespace looptap::hooks {
namespace {

using LifeState = std::shared_ptr<std::atomic<ModuleLife::State>>;

struct UnownedModules {
  std::mutex mutex;
  std::map<const torch::nn::Module*, LifeState> states;
};

UnownedModules& unowned_modules() {
  static auto* const instance = new UnownedModules;  // a static model may outlive any static
  return *instance;
}

void note_release(const torch::nn::Module& module) {
  // The other way to lose the block is to be given to a shared_ptr, as after a constructor. The
  // module then still has its own class, which a destructor would have taken away.
  const bool is_destroyed = typeid(module) == typeid(torch::nn::Module);
  const std::scoped_lock lock(unowned_modules().mutex);
  if (auto entry = unowned_modules().states.extract(&module))
    *entry.mapped() = is_destroyed ? ModuleLife::State::gone : ModuleLife::State::unknown;
}

template <class T>
struct NotingAllocator {
  using value_type = T;

  explicit NotingAllocator(const torch::nn::Module* watched) : module(watched) {}
  template <class Other>
  NotingAllocator(const NotingAllocator<Other>& other) : module(other.module) {}

  T* allocate(std::size_t count) { return std::allocator<T>().allocate(count); }
  void deallocate(T* block, std::size_t count) {
    note_release(*module);
    std::allocator<T>().deallocate(block, count);
  }
  bool operator==(const NotingAllocator&) const = default;

  const torch::nn::Module* module;
};

}  // namespace

ModuleLife::ModuleLife(torch::nn::Module& module) : module_(&module) {
  is_owned_ = !module.weak_from_this().expired();
  if (is_owned_) {
    owner_ = module.weak_from_this();
    return;
  }
  std::unique_lock lock(unowned_modules().mutex);
  LifeState& state = unowned_modules().states[&module];
  const bool is_new = !state;
  if (is_new) state = std::make_shared<std::atomic<State>>(State::alive);
  state_ = state;
  lock.unlock();
  if (!is_new) return;
  const std::shared_ptr<torch::nn::Module> expires_at_once(
      &module, [](torch::nn::Module*) {}, NotingAllocator<char>(&module));
}

std::shared_ptr<torch::nn::Module> ModuleLife::lock() const {
  if (!state_) {
    const std::shared_ptr<const void> owner = owner_.lock();
    return {owner, owner ? module_ : nullptr};
  }
  if (*state_ != State::alive) return nullptr;
  return {std::shared_ptr<void>(), module_};
}

}  // namespace looptap::hooks
