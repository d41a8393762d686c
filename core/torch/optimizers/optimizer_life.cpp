// An optimizer's moves and its destructor are inlined into the program, so they cannot be
// interposed. But the destructor ends the default options through a virtual call, so those are
// replaced with a subclass that notices. A move shows only when the program next calls it.
#include "torch/optimizers/optimizer_life.hpp"

#include <pthread.h>

#include <bit>

#include "stacks/call_frame_info.hpp"
#include "torch/optimizers/kinds.hpp"

namespace looptap {

struct LifeToken {
  explicit LifeToken(std::shared_ptr<OptimizerLife> tracked) : life(std::move(tracked)) {}
  LifeToken(const LifeToken&) = delete;
  LifeToken& operator=(const LifeToken&) = delete;
  ~LifeToken() {
    const std::scoped_lock lock(life->mutex);
    life->is_destroyed_ = true;
    life->before_use = nullptr;
    if (life->has_stepped) ++OptimizerLife::changes;
  }

  std::shared_ptr<OptimizerLife> life;
};

namespace {

namespace optim = torch::optim;

struct ProtectedDefaults : optim::Optimizer {
  static constexpr auto member() { return &ProtectedDefaults::defaults_; }
};

template <class Options>
struct TrackedOptions final : Options, LifeToken {
  TrackedOptions(const Options& options, std::shared_ptr<OptimizerLife> tracked)
      : Options(options), LifeToken(std::move(tracked)) {}
};

struct Lives {
  std::mutex mutex;
  std::int64_t made = 0;
  std::vector<std::shared_ptr<OptimizerLife>> all;
  std::unordered_map<const void*, std::shared_ptr<OptimizerLife>> untracked;  // by their defaults
  std::vector<std::weak_ptr<OptimizerLife::Notice>> notices;

  void add(const std::shared_ptr<OptimizerLife>& life) {
    life->number = made++;
    if (all.size() == all.capacity()) {
      std::erase_if(all, [](const auto& each) { return each->is_destroyed(); });
      std::erase_if(untracked, [](const auto& each) { return each.second->is_destroyed(); });
      all.reserve(2 * all.size());
    }
    all.push_back(life);
  }
};

Lives& lives() {
  static Lives* const instance = [] {
    // Another thread may hold the lock at a fork, and the child has no such thread.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&lives().mutex); });
    return new Lives;  // never freed: a static optimizer may outlive any static
  }();
  return *instance;
}

}  // namespace

const void* defaults_of(const optim::Optimizer& optimizer) {
  return (optimizer.*ProtectedDefaults::member()).get();
}

void OptimizerLife::begin(Optimizer& optimizer, at::TensorList parameters) {
  std::unique_ptr<optim::OptimizerOptions>& defaults = optimizer.*ProtectedDefaults::member();
  if (dynamic_cast<LifeToken*>(defaults.get()) != nullptr) return;
  const auto life = std::make_shared<OptimizerLife>();
  for (const at::Tensor& each : parameters) life->first_group.emplace_back("", each);
  visit_kinds([&]<class Kind>(const Kind& kind) {
    using Options = typename Kind::Options;
    const optim::OptimizerOptions* options = defaults.get();
    if (options == nullptr || typeid(*options) != typeid(Options)) return false;
    life->type = kind.name;
    life->first_rate = options->get_lr();
    defaults =
        std::make_unique<TrackedOptions<Options>>(static_cast<const Options&>(*options), life);
    return true;
  });
  std::unique_lock lock(lives().mutex);
  lives().add(life);
  if (!life->is_tracked()) lives().untracked[defaults.get()] = life;
  std::erase_if(lives().notices, [](const auto& each) { return each.expired(); });
  const auto notices = lives().notices;
  lock.unlock();
  for (const auto& each : notices) {
    if (const auto notice = each.lock()) (*notice)(life);
  }
}

std::shared_ptr<OptimizerLife> OptimizerLife::of(const Optimizer& optimizer) {
  const optim::OptimizerOptions* defaults = (optimizer.*ProtectedDefaults::member()).get();
  if (const auto* token = dynamic_cast<const LifeToken*>(defaults)) return token->life;
  const std::scoped_lock lock(lives().mutex);
  std::shared_ptr<OptimizerLife>& life = lives().untracked[defaults];
  if (!life) life = std::make_shared<OptimizerLife>();
  return life;
}

std::vector<std::shared_ptr<OptimizerLife>> OptimizerLife::all() {
  const std::scoped_lock lock(lives().mutex);
  std::erase_if(lives().all, [](const auto& each) { return each->is_destroyed(); });
  return lives().all;
}

void OptimizerLife::tell_of_new(std::weak_ptr<Notice> notice) {
  const std::scoped_lock lock(lives().mutex);
  lives().notices.push_back(std::move(notice));
}

void OptimizerLife::see(Optimizer& optimizer, Use use) {
  const std::scoped_lock lock(mutex);
  address_ = &optimizer;
  marks_ = {*reinterpret_cast<const void* const*>(&optimizer), defaults_of(optimizer)};
  // The step of a class of the program's own cannot be seen, so zero_grad() stands for it.
  const bool is_own = use == Use::zero_grad && !is_libtorchs(optimizer);
  if (use == Use::step || is_own) {
    has_stepped = true;
    stepped_in = running_step;
    has_own_state = is_own && !can_save(optimizer) && !std::as_const(optimizer).state().empty();
  }
  // It is taken out meanwhile, since it calls the optimizer too. It puts itself back if need be.
  if (const auto hook = std::exchange(before_use, nullptr))
    hook(optimizer, is_own ? Use::step : use);
}

bool OptimizerLife::is_destroyed() const {
  if (is_tracked()) return is_destroyed_;
  return !first_group.empty() && std::ranges::all_of(first_group, &WeakTensor::is_gone);
}

OptimizerLife::Optimizer* OptimizerLife::find() const {
  if (address_ == nullptr || is_destroyed()) return nullptr;
  // A move takes the defaults along. The kernel makes the copy, so an address that has been freed
  // or unmapped since does no harm.
  const auto is_at = [&](std::ptrdiff_t offset, const void* expected) {
    const void* found = nullptr;
    stacks::read_safely(reinterpret_cast<stacks::Address>(address_) + offset,
                        static_cast<void*>(&found), sizeof(found));
    return found == expected;
  };
  const auto defaults_offset = std::bit_cast<std::ptrdiff_t>(ProtectedDefaults::member());
  return is_at(0, marks_[0]) && is_at(defaults_offset, marks_[1]) ? address_ : nullptr;
}

}  // namespace looptap
