// An optimizer's destructor is inlined into the program, so it cannot be interposed. But it
// destroys the default options through a virtual call, so we replace those with a subclass that
// notices.
#include "torch/infer/optimizer_life.hpp"

#include "torch/state/optimizer_fields.hpp"

namespace looptap::infer {
namespace {

namespace optim = torch::optim;

struct ProtectedDefaults : optim::Optimizer {
  static std::unique_ptr<optim::OptimizerOptions>& of(optim::Optimizer& optimizer) {
    return optimizer.*(&ProtectedDefaults::defaults_);
  }
};

struct LifeToken {
  std::shared_ptr<char> token = std::make_shared<char>();
};

template <class Options>
struct TrackedOptions final : Options, LifeToken {
  explicit TrackedOptions(const Options& options) : Options(options) {}
};

template <class Options>
void track_if(std::unique_ptr<optim::OptimizerOptions>& defaults) {
  if (const optim::OptimizerOptions* options = defaults.get();
      options != nullptr && typeid(*options) == typeid(Options))
    defaults = std::make_unique<TrackedOptions<Options>>(static_cast<const Options&>(*options));
}

template <class... Options>
void track_any_of(std::unique_ptr<optim::OptimizerOptions>& defaults) {
  (track_if<Options>(defaults), ...);
}

}  // namespace

void track_life(optim::Optimizer& optimizer) {
  track_any_of<optim::SGDOptions, optim::AdamOptions, optim::AdamWOptions, optim::RMSpropOptions,
               optim::AdagradOptions, optim::LBFGSOptions>(ProtectedDefaults::of(optimizer));
}

const void* defaults_of(const optim::Optimizer& optimizer) {
  return ProtectedDefaults::of(const_cast<optim::Optimizer&>(optimizer)).get();
}

std::function<bool()> death_of(const optim::Optimizer& optimizer) {
  const auto* life = dynamic_cast<const LifeToken*>(
      static_cast<const optim::OptimizerOptions*>(defaults_of(optimizer)));
  if (life == nullptr) return {};
  return [token = std::weak_ptr(life->token)] { return token.expired(); };
}

std::function<bool()> presence_of(optim::Optimizer& optimizer) {
  const optim::OptimizerOptions* defaults = ProtectedDefaults::of(optimizer).get();
  const auto* life = dynamic_cast<const LifeToken*>(defaults);
  if (life == nullptr) return {};
  // A move takes the defaults along, and leaves null at the old address.
  return [&optimizer, defaults, token = std::weak_ptr(life->token)] {
    return !token.expired() && ProtectedDefaults::of(optimizer).get() == defaults;
  };
}

}  // namespace looptap::infer
