#include "torch/infer/program.hpp"

#include <pthread.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <set>

#include "torch/infer/graph.hpp"
#include "torch/tensors/plain.hpp"

namespace looptap::infer {
namespace {

constinit std::atomic<Program*> the_program{nullptr};

/// The group of raw tensors that each update replaces. Those that are written to count down from
/// it.
constexpr std::int64_t replaced_tensors = -1;

bool holds(const hooks::ModuleTree& model, const at::Tensor& parameter) {
  return model.owner_of(parameter.unsafeGetTensorImpl()) != nullptr;
}

/// Whether the class of a model says which of the program's models it is.
bool is_own_class(const hooks::ModuleTree& model) {
  const hooks::ModuleNode& root = model.nodes().front();
  if (!model.is_interpreted()) return !root.always_reports;
  return root.children > 0 && root.type != "Sequential";
}

bool are_same(const WeakTensors& some, const WeakTensors& others) {
  return std::ranges::is_permutation(some, others, {}, &WeakTensor::address, &WeakTensor::address);
}

}  // namespace

Program* Program::observed() {
  static const bool has_config = std::getenv("LOOPTAP_CONFIG") != nullptr;
  return has_config ? &observe() : the_program.load(std::memory_order_acquire);
}

Program& Program::observe() {
  static Program* const instance = [] {
    auto* const made = new Program;  // never freed: a static model may outlive any static
    // Another thread may hold the lock at a fork, and the child has no such thread.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&the_program.load()->mutex_); });
    return the_program = made;
  }();
  return *instance;
}

bool Program::Updater::is_gone() const {
  return number != replaced_tensors && ((is_destroyed && is_destroyed()) ||
                                        std::ranges::all_of(parameters, &WeakTensor::is_gone));
}

void Program::reset() {
  const std::scoped_lock lock(mutex_);
  candidates_.clear();
  models_.clear();
  updaters_.clear();
  ungrouped_.clear();
  optimizers_made_ = 0;
  take_new();
  reindex();
}

void Program::see_model(torch::nn::Module& module) {
  constexpr std::size_t most_candidates = 64;
  const std::scoped_lock lock(mutex_);
  if (model_of(&module)) return;
  if (candidates_.size() >= most_candidates) candidates_.clear();
  // A loop may ask at each step for those of a model that it never optimises.
  const auto known = candidates_.find(&module);
  // An LSTM asks too, while it is still only its base class.
  if (known != candidates_.end() && known->second->find(&module) != nullptr &&
      known->second->nodes().front().class_name ==
          hooks::short_type(c10::demangle(typeid(module).name())) &&
      known->second->nodes().front().children == std::ssize(module.children()))
    return;
  ModelPointer model = std::make_shared<const hooks::ModuleTree>(module);
  candidates_[&module] = std::move(model);
}

void Program::see_model(ModelPointer model) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(candidates_, [](const auto& each) { return each.second->has_lost_owner(); });
  candidates_[model->root()] = std::move(model);
}

void Program::see_trained_model(const ModelPointer& model) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(models_, [&](const ModelPointer& each) {
    return each->is_gone() || each->root() == model->root();
  });
  models_.push_back(model);
}

ModelPointer Program::model_of(const void* module) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      models_, [&](const ModelPointer& model) { return model->find(module) != nullptr; });
  return found != models_.end() ? *found : nullptr;
}

void Program::adopt(Updater& updater, const at::Tensor& parameter, std::size_t index) {
  const auto has_it = [&](const ModelPointer& model) { return holds(*model, parameter); };
  const auto known = std::ranges::find_if(models_, has_it);
  ModelPointer model = known != models_.end() ? *known : nullptr;
  if (!model) {
    for (const auto& [root, each] : candidates_) {
      if (has_it(each) && (!model || each->nodes().size() > model->nodes().size())) model = each;
    }
    std::erase_if(new_.models, [](const ModelPointer& each) { return each->is_gone(); });
    if (model) see_trained_model(new_.models.emplace_back(model));
    has_new_ = true;
  }
  if (!model && !is_plain(parameter)) return;
  if (!model) {
    if (index == 0) std::erase_if(new_.loose_parameters, std::mem_fn(&WeakTensor::is_gone));
    const std::string owner =
        updater.number >= 0 ? c10::str("optimizer", updater.number) : name_of(updater.number);
    new_.loose_parameters.emplace_back(c10::str(owner, ".", index), parameter);
  } else if (index == 0 && is_own_class(*model)) {
    updater.model_class = model->nodes().front().type;
  }
}

void Program::set_parameters(Updater& updater, const std::vector<at::Tensor>& parameters) {
  updater.parameters.clear();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].defined()) continue;
    if (!by_parameter_.contains(parameters[i].unsafeGetTensorImpl()) || i == 0)
      adopt(updater, parameters[i], i);
    updater.parameters.emplace_back("", parameters[i]);
  }
  updater.group = updater.number;
  for (const auto& [number, other] : updaters_) {
    if (&other != &updater && are_same(other.parameters, updater.parameters))
      updater.group = other.group;
  }
  reindex();
}

void Program::reindex() {
  std::erase_if(updaters_, [](const auto& each) {
    return each.second.is_gone() && !each.second.parameters.empty();
  });
  std::erase_if(numbers_, [&](const auto& each) { return !updaters_.contains(each.second); });
  by_parameter_.clear();
  std::set<Group> groups;
  for (auto& [number, updater] : updaters_) {
    for (const WeakTensor& each : updater.parameters)
      by_parameter_.emplace(each.address(), &updater);
    if (number >= 0) groups.insert(updater.group);
  }
  const bool is_any_by_hand = !updaters_.empty() && updaters_.begin()->first < 0;
  optimizers_alive_ = std::ssize(groups) + (is_any_by_hand && !groups.empty() ? 1 : 0);
  has_own_optimizer_ =
      !std::ranges::all_of(updaters_, [](auto& it) { return it.second.is_libtorchs; });
}

Program::Updater& Program::updater_of(const OptimizerView& optimizer, bool is_new) {
  const auto [entry, was_unknown] = numbers_.try_emplace(optimizer.identity());
  if (is_new || was_unknown) {
    entry->second = optimizers_made_++;
    updaters_[entry->second] = {.number = entry->second, .is_destroyed = optimizer.death()};
  }
  Updater& updater = updaters_.at(entry->second);
  auto known = updater.parameters.begin();
  bool is_unchanged = true;
  for (std::size_t group = 0; group < optimizer.groups(); ++group) {
    for (const at::Tensor& each : optimizer.parameters(group)) {
      is_unchanged = is_unchanged && known != updater.parameters.end() &&
                     known->address() == each.unsafeGetTensorImpl();
      if (is_unchanged) ++known;
    }
  }
  if (is_unchanged && known == updater.parameters.end()) return updater;
  std::vector<at::Tensor> parameters;
  for (std::size_t group = 0; group < optimizer.groups(); ++group)
    std::ranges::copy(optimizer.parameters(group), std::back_inserter(parameters));
  set_parameters(updater, parameters);
  return updater;
}

void Program::see_optimizer(const OptimizerView& optimizer, bool is_new) {
  const std::scoped_lock lock(mutex_);
  updater_of(optimizer, is_new);
}

Program::Stepped Program::see_step(const OptimizerView& optimizer) {
  const std::scoped_lock lock(mutex_);
  Updater& updater = updater_of(optimizer, false);
  if (!std::exchange(updater.is_libtorchs, true)) reindex();
  return {updater.number, updater.group};
}

bool Program::is_in(Group group, const at::Tensor& parameter) {
  const std::scoped_lock lock(mutex_);
  const auto [first, end] = by_parameter_.equal_range(parameter.unsafeGetTensorImpl());
  return std::any_of(first, end, [&](const auto& each) { return each.second->group == group; });
}

std::optional<Group> Program::group_of(const void* optimizer) {
  const std::scoped_lock lock(mutex_);
  const auto known = numbers_.find(optimizer);
  return known != numbers_.end() ? std::optional(updaters_.at(known->second).group) : std::nullopt;
}

std::int64_t Program::next_by_hand() const {
  std::int64_t number = replaced_tensors - 1;
  while (updaters_.contains(number) && !updaters_.at(number).is_gone()) --number;
  return number;
}

std::vector<Program::Stepped> Program::see_writes(const std::vector<at::Tensor>& parameters) {
  const std::scoped_lock lock(mutex_);
  if (parameters.empty()) {
    updaters_.try_emplace(replaced_tensors, Updater{replaced_tensors, replaced_tensors});
    return {{replaced_tensors, replaced_tensors}};
  }
  std::vector<Stepped> stepped;
  std::vector<at::Tensor> unknown;
  for (const at::Tensor& parameter : parameters) {
    const Updater* smallest = nullptr;
    bool is_libtorchs = false;
    for (auto [at, end] = by_parameter_.equal_range(parameter.unsafeGetTensorImpl()); at != end;
         ++at) {
      const Updater& each = *at->second;
      if (each.is_gone()) continue;
      is_libtorchs = is_libtorchs || each.is_libtorchs;
      if (smallest == nullptr || each.parameters.size() < smallest->parameters.size())
        smallest = &each;
    }
    if (smallest == nullptr) unknown.push_back(parameter);
    // A write beside one of LibTorch's optimizers is weight decay, clipping or the like.
    if (smallest != nullptr && !is_libtorchs &&
        std::ranges::count(stepped, smallest->group, &Stepped::group) == 0)
      stepped.push_back({smallest->number, smallest->group});
  }
  if (unknown.empty()) return stepped;

  auto by_hand = std::ranges::find_if(stepped, [](const Stepped& each) { return each.number < 0; });
  if (by_hand == stepped.end()) {
    const std::int64_t number = next_by_hand();
    updaters_[number] = {number, number};
    by_hand = stepped.insert(by_hand, {number, number});
  }
  Updater& updater = updaters_.at(by_hand->number);
  for (const auto& [name, tensor] : living(updater.parameters)) unknown.push_back(tensor);
  set_parameters(updater, unknown);
  return stepped;
}

void Program::see_use(const at::Tensor& parameter) {
  constexpr std::size_t most_ungrouped = 1000;
  const std::scoped_lock lock(mutex_);
  auto [at, end] = by_parameter_.equal_range(parameter.unsafeGetTensorImpl());
  if (at == end && !has_optimizers() && parameter.requires_grad() &&
      ungrouped_.size() < most_ungrouped)
    ungrouped_.try_emplace(parameter.unsafeGetTensorImpl(), "", parameter);
  for (; at != end; ++at) at->second->has_run = true;
}

void Program::see_use(const torch::autograd::Node& node) {
  if (!has_several_groups()) return;
  for (const torch::autograd::Edge& edge : node.next_edges()) {
    if (const at::Tensor* leaf = leaf_of(edge.function.get())) see_use(*leaf);
  }
}

std::vector<Group> Program::groups_of(const std::vector<at::Tensor>& leaves) {
  const std::scoped_lock lock(mutex_);
  std::set<Group> groups;
  for (const at::Tensor& leaf : leaves) {
    auto [at, end] = by_parameter_.equal_range(leaf.unsafeGetTensorImpl());
    if (at == end) groups.insert({replaced_tensors, next_by_hand()});
    for (; at != end; ++at) groups.insert(at->second->group);
  }
  return {groups.begin(), groups.end()};
}

std::vector<Peer> Program::take_peers() {
  const std::scoped_lock lock(mutex_);
  std::vector<Peer> peers;
  bool is_any_gone = false;
  for (auto& [number, updater] : updaters_) {
    is_any_gone = is_any_gone || (updater.is_gone() && !updater.parameters.empty());
    if (!updater.is_gone()) peers.push_back({updater.group, std::exchange(updater.has_run, false)});
  }
  if (is_any_gone) reindex();
  // Parameters that ran but were cut off from the gradient, as a generator's are in its critic's
  // turn, are likely to have a turn of their own.
  const auto is_cut_off = [&](const auto& each) {
    const at::Tensor parameter = each.second.lock();
    return parameter.defined() && !by_parameter_.contains(each.first) &&
           !parameter.grad().defined();
  };
  if (std::ranges::any_of(ungrouped_, is_cut_off)) peers.push_back({next_by_hand(), true});
  ungrouped_.clear();
  return peers;
}

std::string Program::name_of(Group group) {
  const std::scoped_lock lock(mutex_);
  const auto found = updaters_.find(group);
  const auto is_namesake = [&](const auto& each) {
    return each.second.group != group && each.second.model_class == found->second.model_class;
  };
  if (found != updaters_.end() && !found->second.model_class.empty() &&
      std::ranges::none_of(updaters_, is_namesake))
    return found->second.model_class;
  if (group == replaced_tensors) return "replaced";
  return group >= 0 ? c10::str("optimizer", group) : c10::str("by_hand", -2 - group);
}

Program::Trained Program::take_new() {
  const std::scoped_lock lock(mutex_);
  has_new_ = false;
  return std::exchange(new_, {});
}

}  // namespace looptap::infer
