#include "torch/infer/program.hpp"

#include <pthread.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "torch/interpose/observers.hpp"
#include "torch/tensors/graph.hpp"
#include "torch/tensors/shards.hpp"

namespace looptap::infer {
namespace {

constinit std::atomic<Program*> the_program{nullptr};

/// The group of raw tensors that each update replaces. Those that are written to count down from
/// it.
constexpr std::int64_t replaced_tensors = -1;
constexpr std::size_t most_candidates = 64;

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

/// Returns the module's tree if it is new among `models`, and else null.
ModelPointer remember(torch::nn::Module& module, std::map<const void*, ModelPointer>& models) {
  if (models.size() >= most_candidates) models.clear();
  // A loop may come here at each step with a model that it never optimises.
  const auto known = models.find(&module);
  if (known != models.end() && known->second->still_describes(module)) return nullptr;
  ModelPointer model = std::make_shared<const hooks::ModuleTree>(module);
  return models[&module] = std::move(model);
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
  wholes_.clear();
  by_module_.clear();
  by_own_parameter_.clear();
  while (!updaters_.empty()) erase(updaters_.begin()->second);
  numbers_.clear();
  ungrouped_.clear();
  called_.clear();
  watched_called_.clear();
  optimizers_made_ = 0;
  take_new();
}

void Program::see_model(torch::nn::Module& module) {
  const std::scoped_lock lock(mutex_);
  if (!model_of(&module)) remember(module, candidates_);
}

void Program::see_whole(torch::nn::Module& module) {
  const std::scoped_lock lock(mutex_);
  if (model_of(&module)) return;
  if (const ModelPointer whole = remember(module, wholes_)) look_at_whole(whole);
}

void Program::look_for_wholes() {
  const std::scoped_lock lock(mutex_);
  for (const auto* models : {&candidates_, &wholes_}) {
    for (const auto& [root, model] : *models) {
      if (!model_of(root) && model->find(root) != nullptr) look_at_whole(model);
    }
  }
}

void Program::look_at_whole(const ModelPointer& whole) {
  const auto is_left_out = [&](const WeakTensor& each) {
    const at::Tensor parameter = each.lock();
    return parameter.defined() && parameter.is_leaf() && !by_parameter_.contains(each.address()) &&
           parameter.grad().defined();
  };
  bool has_trained_part = false;
  bool has_left_out = false;
  for (const hooks::ModuleNode& node : whole->nodes()) {
    const ModelPointer part = model_of(node.address);
    has_trained_part = has_trained_part || (part && part->root() == node.address);
    has_left_out = has_left_out || (!part && std::ranges::any_of(node.parameters, is_left_out));
  }
  if (!has_trained_part || !has_left_out) return;
  new_.wholes.push_back(whole);
  note_new();
}

void Program::see_model(const ModelPointer& model) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(candidates_, [](const auto& each) { return each.second->has_lost_owner(); });
  candidates_[model->root()] = model;
  for (const hooks::ModuleNode& node : model->nodes()) {
    for (const WeakTensor& each : node.parameters) {
      const auto updater = by_parameter_.find(each.address());
      if (updater == by_parameter_.end() || by_own_parameter_.contains(each.address())) continue;
      model->lineage = updater->second->lineage;
      see_trained_model(new_.models.emplace_back(model));
      return note_new();
    }
  }
}

void Program::see_model(torch::jit::Module& module, const void* address) {
  const std::scoped_lock lock(mutex_);
  const auto known = candidates_.find(address);
  // A copy of a model has the same class, and may lie where that one did.
  const auto is_stale = [](const hooks::ModuleNode& node) {
    return !node.parameters.empty() && node.parameters.front().is_gone();
  };
  if (known != candidates_.end() && known->second->is_untapped() &&
      !known->second->has_lost_owner() && !is_stale(known->second->nodes().back()))
    return;
  if (candidates_.size() >= most_candidates) candidates_.clear();
  called_.erase(address);
  see_model(hooks::ModuleTree::of_untapped(module));
}

// ---- Models that are only called ----

Program::Called Program::model_to_call(const void* module, bridge::IsTraining is_training) {
  constexpr std::size_t most_modules = 100'000;
  const std::scoped_lock lock(mutex_);
  const auto known = called_.find(module);
  if (known != called_.end() && known->second.tree->find(module) != nullptr) return known->second;
  Called called{model_of(module)};
  for (const auto* models : {&candidates_, &wholes_}) {
    for (const auto& [root, each] : *models) {
      const bool is_larger = !called.tree || each->nodes().size() > called.tree->nodes().size();
      if (is_larger && each->find(module) != nullptr) called.tree = each;
    }
  }
  // An LSTM asks for its own parameters, which does not make it the whole model.
  called.is_part = is_training == interpose::is_training &&
                   (!called.tree || (called.tree->root() == module && !wholes_.contains(module)));
  if (called.is_part) {
    if (interpose::own_parameters(module).empty()) return {};
    called.tree = std::make_shared<const hooks::ModuleTree>(
        *static_cast<torch::nn::Module*>(const_cast<void*>(module)));
  }
  if (!called.tree) return {};
  // A model may have been read twice, and must not be watched anew at each call.
  if (const auto watched = watched_called_.find(called.tree->root());
      watched != watched_called_.end()) {
    const ModelPointer same = watched->second.lock();
    if (same && same->find(module) != nullptr && !same->is_untapped()) called.tree = same;
  }
  const auto has_weights = [](const hooks::ModuleNode& node) { return !node.parameters.empty(); };
  if (!called.tree->is_untapped() && std::ranges::none_of(called.tree->nodes(), has_weights))
    return {};
  if (called_.size() >= most_modules) called_.clear();
  return called_[module] = called;
}

void Program::watch_called(const ModelPointer& model) {
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<const hooks::ModuleTree>& known = watched_called_[model->root()];
  if (!known.owner_before(model) && !model.owner_before(known)) return;
  known = new_.called.emplace_back(model);
  note_new();
}

void Program::forget_called() {
  const std::scoped_lock lock(mutex_);
  called_.clear();
  watched_called_.clear();
  new_.called.clear();
  new_.forgets_called = true;
  note_new();
}

// ---- Models that are trained ----

void Program::see_trained_model(const ModelPointer& model) {
  const std::scoped_lock lock(mutex_);
  // A module that two models share belongs to the first, unless that is a part of the second.
  const auto put = [&](auto& index, const void* key) {
    ModelPointer& known = index[key];
    if (!known || known->root() == model->root() || model->find(known->root()) != nullptr ||
        known->is_gone())
      known = model;
  };
  for (const hooks::ModuleNode& node : model->nodes()) {
    if (!model_of(node.address)) by_module_.erase(node.address);
    put(by_module_, node.address);
    for (const WeakTensor& each : node.parameters) put(by_own_parameter_, each.address());
  }
  if (by_module_.size() <= 2 * modules_after_sweep_) return;
  std::erase_if(by_module_, [](const auto& it) { return it.second->find(it.first) == nullptr; });
  std::erase_if(by_own_parameter_, [](const auto& it) { return it.second->is_gone(); });
  modules_after_sweep_ = by_module_.size();
}

ModelPointer Program::model_of(const void* module) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_module_.find(module);
  return found != by_module_.end() && found->second->find(module) != nullptr ? found->second
                                                                             : nullptr;
}

void Program::adopt(Updater& updater, const at::Tensor& parameter, std::size_t index) {
  const auto has_it = [&](const ModelPointer& model) { return holds(*model, parameter); };
  const auto known = by_own_parameter_.find(parameter.unsafeGetTensorImpl());
  ModelPointer model = known != by_own_parameter_.end() ? known->second : nullptr;
  if (!model) {
    for (const auto& [root, each] : candidates_) {
      if (has_it(each) && (!model || each->nodes().size() > model->nodes().size())) model = each;
    }
    if (new_.models.size() == new_.models.capacity())
      std::erase_if(new_.models, [](const ModelPointer& each) { return each->is_gone(); });
    if (model) see_trained_model(new_.models.emplace_back(model));
    note_new();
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
  WeakTensors after;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].defined()) continue;
    if (!by_parameter_.contains(parameters[i].unsafeGetTensorImpl()) || i == 0)
      adopt(updater, parameters[i], i);
    after.emplace_back("", parameters[i]);
  }
  remove_from_index(updater);
  updater.parameters = std::move(after);
  if (updater.lineage < 0 && !updater.parameters.empty())
    updater.lineage = lineage_of(updater.parameters);
  updater.group = updater.number;
  const void* first = updater.parameters.empty() ? nullptr : updater.parameters.front().address();
  for (auto [at, end] = by_parameter_.equal_range(first); at != end; ++at) {
    if (are_same(at->second->parameters, updater.parameters)) updater.group = at->second->group;
  }
  add_to_index(updater);
  note_use(updater);
  forget_gone();
}

std::int64_t Program::lineage_of(const WeakTensors& parameters) {
  std::int64_t lineage = -1;
  std::set<const hooks::ModuleTree*> models;
  for (const WeakTensor& each : parameters) {
    const auto updater = by_parameter_.find(each.address());
    if (lineage < 0 && updater != by_parameter_.end()) lineage = updater->second->lineage;
    const auto model = by_own_parameter_.find(each.address());
    if (model == by_own_parameter_.end()) continue;
    if (lineage < 0) lineage = model->second->lineage;
    models.insert(model->second.get());
  }
  if (lineage < 0) lineage = lineages_++;
  for (const hooks::ModuleTree* model : models) model->lineage = lineage;
  return lineage;
}

void Program::rest(std::span<const Stepped> updaters) {
  const std::scoped_lock lock(mutex_);
  for (const Stepped& each : updaters) {
    // One that has run in this step, as a teacher does, is still in use.
    const auto found = active_.find(each.number);
    if (found != active_.end()) {
      if (found->second->awaits_update) continue;
      found->second->last_use = -1;
      active_.erase(found);
    }
    new_.has_resting = true;
    note_new();
  }
}

void Program::note_new() {
  has_new_ = true;
  interpose::wish_for_full_steps();
}

void Program::note_use(Updater& updater) {
  if (std::exchange(updater.last_use, updates_) >= 0) return;
  active_[updater.number] = &updater;
  for (const WeakTensor& each : updater.parameters) {
    const auto model = by_own_parameter_.find(each.address());
    if (model == by_own_parameter_.end()) continue;
    if (new_.models.empty() || new_.models.back() != model->second)
      new_.models.push_back(model->second);
    note_new();
  }
}

void Program::add_to_index(Updater& updater) {
  for (const WeakTensor& each : updater.parameters) by_parameter_.emplace(each.address(), &updater);
  // All that is updated by hand counts as one group, and only beside an optimizer.
  ++group_sizes_[updater.number >= 0 ? updater.group : INT64_MIN];
  if (!updater.is_libtorchs) ++not_libtorchs_;
  count_groups();
}

void Program::remove_from_index(Updater& updater) {
  for (const WeakTensor& each : updater.parameters) {
    const auto [first, end] = by_parameter_.equal_range(each.address());
    by_parameter_.erase(std::find_if(first, end, [&](auto& it) { return it.second == &updater; }));
  }
  const auto size = group_sizes_.find(updater.number >= 0 ? updater.group : INT64_MIN);
  if (--size->second == 0) group_sizes_.erase(size);
  if (!updater.is_libtorchs) --not_libtorchs_;
  count_groups();
}

void Program::count_groups() {
  const bool is_only_by_hand = group_sizes_.size() == 1 && group_sizes_.contains(INT64_MIN);
  optimizers_alive_ = is_only_by_hand ? 0 : std::ssize(group_sizes_);
  has_own_optimizer_ = not_libtorchs_ > 0;
}

void Program::erase(Updater& updater) {
  const std::int64_t number = updater.number;
  remove_from_index(updater);
  active_.erase(number);
  updaters_.erase(number);
}

void Program::forget_gone() {
  if (updaters_.size() > few && updaters_.size() <= 2 * updaters_after_sweep_) return;
  for (auto next = updaters_.begin(); next != updaters_.end();) {
    Updater& updater = (next++)->second;
    if (updater.is_gone() && !updater.parameters.empty()) erase(updater);
  }
  std::erase_if(numbers_, [&](const auto& each) { return !updaters_.contains(each.second); });
  updaters_after_sweep_ = updaters_.size();
}

Program::Updater& Program::updater_of(const OptimizerView& optimizer, bool is_new) {
  const auto [entry, was_unknown] = numbers_.try_emplace(optimizer.identity());
  if (is_new || was_unknown || !updaters_.contains(entry->second)) {
    const std::int64_t number = entry->second = optimizers_made_++;
    add_to_index(updaters_[number] = {number, number, {}, optimizer.death()});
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
  interpose::wish_for_full_steps();
}

Program::Stepped Program::see_step(const OptimizerView& optimizer) {
  const std::scoped_lock lock(mutex_);
  Updater& updater = updater_of(optimizer, false);
  if (!std::exchange(updater.is_libtorchs, true)) has_own_optimizer_ = --not_libtorchs_ > 0;
  note_use(updater);
  updater.awaits_update = false;
  return {updater.number, updater.group, updater.lineage};
}

bool Program::is_in(Group group, const at::Tensor& parameter) {
  const std::scoped_lock lock(mutex_);
  const auto [first, end] = by_parameter_.equal_range(parameter.unsafeGetTensorImpl());
  return std::any_of(first, end, [&](const auto& each) { return each.second->group == group; });
}

std::int64_t Program::optimizer_of(const at::Tensor& parameter) {
  const std::scoped_lock lock(mutex_);
  std::int64_t number = -1;
  for (auto [at, end] = by_parameter_.equal_range(parameter.unsafeGetTensorImpl()); at != end; ++at)
    number = std::max(number, at->second->number);
  return number;
}

std::optional<Group> Program::group_of(const void* optimizer) {
  const std::scoped_lock lock(mutex_);
  const auto known = numbers_.find(optimizer);
  const auto updater = known != numbers_.end() ? updaters_.find(known->second) : updaters_.end();
  return updater != updaters_.end() ? std::optional(updater->second.group) : std::nullopt;
}

std::int64_t Program::next_by_hand() const {
  std::int64_t number = replaced_tensors - 1;
  while (updaters_.contains(number) && !updaters_.at(number).is_gone()) --number;
  return number;
}

std::vector<Program::Stepped> Program::see_writes(const std::vector<at::Tensor>& parameters) {
  const std::scoped_lock lock(mutex_);
  if (parameters.empty()) {
    const auto [entry, is_new] =
        updaters_.try_emplace(replaced_tensors, Updater{replaced_tensors, replaced_tensors});
    if (is_new) add_to_index(entry->second);
    note_use(entry->second);
    return {{replaced_tensors, replaced_tensors, replaced_tensors}};
  }
  std::vector<Stepped> stepped;
  std::vector<at::Tensor> unknown;
  for (const at::Tensor& parameter : parameters) {
    Updater* smallest = nullptr;
    bool is_libtorchs = false;
    for (auto [at, end] = by_parameter_.equal_range(parameter.unsafeGetTensorImpl()); at != end;
         ++at) {
      Updater& each = *at->second;
      if (each.is_gone()) continue;
      is_libtorchs = is_libtorchs || each.is_libtorchs;
      if (smallest == nullptr || each.parameters.size() < smallest->parameters.size())
        smallest = &each;
    }
    smallest != nullptr ? note_use(*smallest) : unknown.push_back(parameter);
    // A write beside one of LibTorch's optimizers is weight decay, clipping or the like.
    if (smallest != nullptr && !is_libtorchs &&
        std::ranges::count(stepped, smallest->group, &Stepped::group) == 0)
      stepped.push_back({smallest->number, smallest->group, smallest->lineage});
  }
  if (unknown.empty()) return stepped;

  auto by_hand = std::ranges::find_if(stepped, [](const Stepped& each) { return each.number < 0; });
  if (by_hand == stepped.end()) {
    const std::int64_t number = next_by_hand();
    if (updaters_.contains(number)) erase(updaters_.at(number));
    add_to_index(updaters_[number] = {number, number});
    by_hand = stepped.insert(by_hand, {number, number, -1});
  }
  Updater& updater = updaters_.at(by_hand->number);
  for (const auto& [name, tensor] : living(updater.parameters)) unknown.push_back(tensor);
  set_parameters(updater, unknown);
  by_hand->model = updater.lineage;
  return stepped;
}

void Program::see_use(const at::Tensor& parameter) {
  constexpr std::size_t most_ungrouped = 1000;
  const std::scoped_lock lock(mutex_);
  auto [at, end] = by_parameter_.equal_range(parameter.unsafeGetTensorImpl());
  if (at == end && !has_optimizers() && parameter.requires_grad() &&
      ungrouped_.size() < most_ungrouped)
    ungrouped_.try_emplace(parameter.unsafeGetTensorImpl(), "", parameter);
  for (; at != end; ++at) {
    note_use(*at->second);
    at->second->has_run = at->second->awaits_update = true;
  }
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

std::vector<at::Tensor> Program::with_shards_for_copies(std::vector<at::Tensor> leaves) {
  if (!has_shards()) return leaves;
  const std::scoped_lock lock(mutex_);
  std::set<std::vector<std::int64_t>> shapes;
  std::erase_if(leaves, [&](const at::Tensor& leaf) {
    const void* address = leaf.unsafeGetTensorImpl();
    if (by_parameter_.contains(address) || by_own_parameter_.contains(address)) return false;
    shapes.insert(leaf.sizes().vec());
    return true;
  });
  std::set<const hooks::ModuleTree*> models;
  for (const auto& [address, model] : by_own_parameter_) {
    if (!models.insert(model.get()).second) continue;
    // A pass reaches the last layers first.
    for (const auto& [name, each] : model->state().parameters | std::views::reverse) {
      if (!is_plain(each) && each.requires_grad() && shapes.contains(each.sizes().vec()))
        leaves.push_back(each);
    }
  }
  return leaves;
}

std::vector<Peer> Program::take_peers() {
  const std::scoped_lock lock(mutex_);
  std::vector<Peer> peers;
  ++updates_;
  for (auto next = active_.begin(); next != active_.end();) {
    // No round is longer than this, unless it has an optimizer for each parameter.
    constexpr std::int64_t longest_pause = 128;
    constexpr std::int64_t longest_wait = 4096;
    Updater& updater = *(next++)->second;
    if (updater.is_gone()) {
      if (!updater.parameters.empty()) erase(updater);
    } else if (active_.size() > few && updates_ - updater.last_use >
                                           (updater.awaits_update ? longest_wait : longest_pause)) {
      updater.last_use = -1;
      active_.erase(updater.number);
      new_.has_resting = true;
      note_new();
    } else {
      peers.push_back({updater.group, std::exchange(updater.has_run, false)});
    }
  }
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

bool Program::is_resting(const WeakTensors& parameters) {
  const std::scoped_lock lock(mutex_);
  for (const WeakTensor& each : parameters) {
    for (auto [at, end] = by_parameter_.equal_range(each.address()); at != end; ++at) {
      if (at->second->last_use >= 0) return false;
    }
  }
  return true;
}

Program::Trained Program::take_new() {
  const std::scoped_lock lock(mutex_);
  has_new_ = false;
  return std::exchange(new_, {});
}

}  // namespace looptap::infer
