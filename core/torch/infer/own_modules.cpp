#include "torch/infer/own_modules.hpp"

#include <c10/util/hash.h>

#include <ranges>

#include "base/thread_cpu_time.hpp"
#include "bridge/run_bridge.hpp"
#include "torch/tensors/graph.hpp"

namespace looptap::infer {
namespace {

using hooks::ModuleNode;

/// The only module of this class below `parent`, with none of the program's own in between.
const ModuleNode* only_child(const ModuleNode& parent, const std::string& type) {
  const ModuleNode* found = nullptr;
  for (const ModuleNode* each : parent.descendants) {
    const ModuleNode* above = each->parent;
    while (above != nullptr && !above->is_own) above = above->parent;
    if (each->class_name != type || above != &parent) continue;
    if (std::exchange(found, each) != nullptr) return nullptr;
  }
  return found;
}

}  // namespace

void OwnModules::set_models(std::vector<std::shared_ptr<hooks::ModuleSpans>> models) {
  std::erase_if(models, [](const auto& model) {
    return std::ranges::none_of(model->tree().nodes(), &ModuleNode::is_own);
  });
  if (models == models_) return;
  end_calls();
  entered_.clear();
  modules_by_key_.clear();
  models_ = std::move(models);
  is_learning_ = !models_.empty();
}

OwnModules::Module OwnModules::find(const void* module) const {
  for (const auto& model :
       module != nullptr ? std::span(models_) : decltype(std::span(models_))()) {
    if (const ModuleNode* node = model->tree().find(module)) return {model.get(), node};
  }
  return {};
}

// ---- Which forwards are running ----

void OwnModules::push_call(const hooks::ForwardFrame& frame, std::uint64_t stack) {
  constexpr std::size_t most_calls = 1024;
  const Module outer = calls_.empty() ? Module() : calls_.back().module;
  auto& sites = calls_.empty() ? outermost_sites_ : calls_.back().inner_sites;
  const std::uint64_t key = c10::get_hash(calls_.empty() ? 0 : calls_.back().key, frame.site,
                                          frame.type, std::ranges::count(sites, frame.site));
  if (sites.size() < most_calls) sites.push_back(frame.site);
  Call& call = calls_.emplace_back(Call{frame, key, stack});
  if (const auto known = modules_by_key_.find(key); known != modules_by_key_.end())
    call.module = known->second;
  if (outer && !(call.module && outer.contains(call.module)))
    call.module = {outer.model, only_child(*outer.node, frame.type)};
}

void OwnModules::match_calls(const hooks::ForwardFrames& stack, const Module& used) {
  std::size_t same = 0;
  while (same < std::min(calls_.size(), stack.frames.size()) &&
         calls_[same].frame.site == stack.frames[same].site &&
         calls_[same].frame.type == stack.frames[same].type)
    ++same;
  // A loop may call one instance after another from the same line. A call is over if it is back
  // where it began, or if it uses a part of another instance.
  const std::uint64_t place = c10::get_hash(stack.stack, used.node);
  for (std::size_t i = same; i-- > 0;) {
    if (calls_[i].first_stack != place) continue;
    same = i;
    break;
  }
  for (std::size_t i = 0; used && i < same; ++i) {
    if (!calls_[i].module || calls_[i].module.contains(used)) continue;
    for (const ModuleNode* above = used.node; above != nullptr; above = above->parent) {
      if (above->class_name == calls_[i].frame.type) same = i;
    }
  }
  calls_.resize(same);
  for (const hooks::ForwardFrame& frame : std::span(stack.frames).subspan(same))
    push_call(frame, place);
}

/// Each call's instance is the nearest module of its class above the one that is used.
void OwnModules::identify_calls(const Module& used) {
  constexpr std::size_t most_keys = 100'000;
  const ModuleNode* below = used.node;
  for (Call& call : std::views::reverse(calls_)) {
    const ModuleNode* node = call.module && call.module.contains(used) ? call.module.node : below;
    while (node != nullptr && node->class_name != call.frame.type) node = node->parent;
    if (node == nullptr) continue;
    below = node->parent;
    if (call.module.node == node) continue;
    call.module = {used.model, node};
    if (modules_by_key_.size() < most_keys) modules_by_key_[call.key] = call.module;
  }
}

void OwnModules::note_result(const at::Tensor& result, const torch::autograd::Node& node) {
  last_result_.emplace("", result);
  if (std::ranges::all_of(calls_, [](const Call& call) { return bool(call.module); })) return;
  for (const torch::autograd::Edge& edge : node.next_edges()) {
    const at::Tensor* leaf = leaf_of(edge.function.get());
    if (leaf == nullptr) continue;
    for (const auto& model : models_) {
      if (const ModuleNode* owner = model->tree().owner_of(leaf->unsafeGetTensorImpl()))
        identify_calls({model.get(), owner});
    }
  }
}

// ---- Their spans ----

const OwnModules::Call* OwnModules::call_of(const Module& module) const {
  const auto found =
      std::ranges::find(calls_, module.node, [](auto& it) { return it.module.node; });
  return found != calls_.end() ? &*found : nullptr;
}

bool OwnModules::has_ended(const Entered& entered, const Module& current, bool is_module) const {
  // A longer stretch of the program's own code probably lies between two calls.
  constexpr std::chrono::microseconds longest_pause{200};
  if (entered.is_marked) return false;
  if (entered.site) {
    const Call* call = call_of(entered.module);
    return call == nullptr || call->frame.site != entered.site;
  }
  if (!is_module && (!current || current.contains(entered.module))) return false;
  return !entered.module.contains(current) || (is_module && current.node == entered.first_child) ||
         base::thread_cpu_time() - entered.paused_at > longest_pause;
}

void OwnModules::enter_down_to(const Module& module, bool trusts_stack) {
  c10::SmallVector<const ModuleNode*, 8> path;
  const auto is_entered = [&](const ModuleNode* node) {
    return std::ranges::count(entered_, node, [](auto& it) { return it.module.node; }) > 0;
  };
  const ModuleNode* node = module.node;
  for (; node != nullptr && !is_entered(node); node = node->parent) path.push_back(node);
  // A module that two parents share has only the first for its path.
  if (!entered_.empty() && entered_.back().module.contains(module) &&
      node != entered_.back().module.node)
    return;
  for (const ModuleNode* each : std::views::reverse(path)) {
    const Call* call = call_of({module.model, each});
    if (!each->is_own || each->has_fired || (call == nullptr && trusts_stack)) continue;
    (call != nullptr ? has_used_stacks_ : has_used_children_) = true;
    each->was_inferred = true;
    entered_.push_back({.module = {module.model, each},
                        .first_frame = module.model->depth(),
                        .site = call != nullptr ? std::optional(call->frame.site) : std::nullopt,
                        .first_child = module.node});
    module.model->enter(*each, {});
  }
}

void OwnModules::follow(const void* module) {
  const TimeSplit::Scope ours = bridge::of(run_).time_split().aside(Share::looptap);
  const hooks::ForwardFrames& stack = finder_.find();
  const Module used = find(module);
  match_calls(stack, used);
  if (used) identify_calls(used);
  if (!run_.is_recording()) return;

  Module current = used;
  for (const Call& call : used ? std::span<Call>() : std::span(calls_))
    current = call.module ? call.module : current;
  const auto ended = std::ranges::find_if(
      entered_, [&](const Entered& each) { return has_ended(each, current, bool(used)); });
  for (auto count = entered_.end() - ended; count > 0 && !entered_.back().is_marked; --count)
    leave();
  for (Entered& each : entered_)
    each.is_running = each.is_marked || each.site || (current && each.module.contains(current));
  resume();
  const auto is_known = [](const Call& call) { return bool(call.module); };
  const bool trusts_stack =
      !stack.is_named || (stack.has_lines && std::ranges::all_of(calls_, is_known));
  if (current) enter_down_to(current, trusts_stack);
  last_result_.reset();
}

void OwnModules::resume() {
  for (const auto& model : models_) {
    const auto stays = std::ranges::find_if(entered_, [&](const Entered& each) {
      return each.module.model == model.get() && !each.is_running;
    });
    model->resume(stays != entered_.end() ? stays->first_frame : model->depth());
  }
}

void OwnModules::pause() {
  for (Entered& each : entered_) {
    if (!each.is_running || each.is_marked) continue;
    if (last_result_) each.result = last_result_;
    if (!each.site) each.paused_at = base::thread_cpu_time();
  }
  if (entered_.back().is_marked) return;
  for (const Entered& each : std::views::reverse(entered_)) each.module.model->pause();
}

void OwnModules::leave() {
  const Entered entered = std::move(entered_.back());
  entered_.pop_back();
  Tensors outputs;
  if (at::Tensor result = entered.result ? entered.result->lock() : at::Tensor(); result.defined())
    outputs.push_back({"", std::move(result)});
  entered.module.model->leave(outputs, true);
}

void OwnModules::begin_marked(const void* module) {
  const Module marked = is_wanted() ? find(module) : Module();
  if (!marked) return;
  marked.node->has_fired = true;
  follow(module);
  if (run_.is_recording())
    entered_.push_back({.module = marked, .first_frame = marked.model->depth(), .is_marked = true});
}

void OwnModules::end_marked(const void* module) {
  const auto is_it = [&](const Entered& each) {
    return each.is_marked && each.module.node->module == module;
  };
  if (std::ranges::none_of(entered_, is_it)) return;
  while (!is_it(entered_.back())) entered_.back().is_marked ? entered_.pop_back() : leave();
  entered_.pop_back();
  for (Entered& each : entered_) each.is_running = true;
  resume();
}

void OwnModules::end_calls() {
  while (!entered_.empty() && !entered_.back().is_marked) leave();
  if (!entered_.empty()) return resume();
  calls_.clear();
  outermost_sites_.clear();
}

void OwnModules::end_step() {
  end_calls();
  std::exchange(is_learning_, false) ? finder_.wait_for_names() : finder_.look_up();
}

std::string OwnModules::close() {
  end_calls();
  models_.clear();
  if (has_used_children_) {
    return "The spans of your own module classes are inferred, and some reach only from their "
           "first "
           "child to their last; build with -g to include their own operators.";
  }
  return has_used_stacks_ ? "The spans of your own module classes are inferred from stacks, and "
                            "reach from their first operator to their last."
                          : "";
}

}  // namespace looptap::infer
