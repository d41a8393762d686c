// Sorts the layers' calls by their model, its mode, and what became of their results.
#include <set>

#include "debug/anatomy/examination.hpp"
#include "debug/anatomy/operators.hpp"

namespace looptap::anatomy {
namespace {

/// Without its place. Empty unless the operator would act differently in the other mode.
std::optional<ModalCalls> as_modal(const Call& call) {
  ModalCalls modal{
      .kind = "dropout", .module_mode = mode_name(call.module_mode), .module = "", .line = ""};
  const bool has_layers_between = is_recurrent(call.name) && call.number("num_layers", 1) > 1;
  if (has_part(call.name, "dropout") || has_layers_between) {
    modal.is_active = call.number("train", 0) != 0;
    if (call.number("p", call.number("dropout", 0)) > 0) return modal;
  } else if (call.name == "scaled_dot_product_attention") {
    modal.is_active = true;
    if (call.number("dropout_p", 0) > 0) return modal;
  } else if (const Operand* variance = call.input("running_var");
             variance != nullptr && call.name == "batch_norm") {
    modal.kind = "batch_norm";
    modal.is_active = call.number("training", 0) != 0;
    const Values values = variance->sample != nullptr ? variance->sample->summary() : Values();
    modal.has_initial_statistics = values.least == 1 && values.greatest == 1;
    return modal;
  }
  return std::nullopt;
}

struct Kind {
  ForwardPasses fact;
  std::unordered_map<const Leaf*, std::int64_t> calls{};  // by their weights
};

class Sorter {
 public:
  Sorter(Examination& examination, const std::function<std::int64_t(const Leaf&)>& id_of)
      : examination_(examination), id_of_(id_of) {}

  std::vector<ForwardPasses> sort() && {
    const std::deque<Call>& calls = examination_.tape.calls;
    auto last_pass = calls.begin();
    for (auto call = calls.begin(); call != calls.end(); ++call) {
      if (call->kind == LOOPTAP_CALL_PASS) last_pass = call;
      if (!call->is_operator()) note_changes(*call);
      if (call->follows_gap && call != calls.begin() && std::prev(call)->is_operator())
        steps_with_gaps_.insert(std::prev(call)->step);
    }
    for (auto call = calls.begin(); call != calls.end(); ++call) {
      if (call->is_operator()) add(*call, call > last_pass || last_pass == calls.begin());
    }
    std::vector<ForwardPasses> facts;
    facts.reserve(kinds_.size());
    for (auto& [key, kind] : kinds_) facts.push_back(std::move(kind.fact));
    return facts;
  }

 private:
  void note_changes(const Call& call) {
    for (const Operand& each : call.inputs) {
      if (each.sample == nullptr) continue;
      const std::int64_t digest = each.sample->digest();
      if (first_digests_.try_emplace(each.leaf, digest).first->second != digest)
        changed_.insert(each.leaf);
    }
  }

  const char* use_of(const Call& call, bool is_after_last_pass) const {
    const Fate fate = examination_.fate_of(call);
    if (call.is_differentiated || (call.is_view && call.inputs.front().maker != nullptr &&
                                   call.inputs.front().maker->is_differentiated))
      return "trained";
    // Its backward pass may be yet to come.
    if (call.has_graph() && is_after_last_pass && call.model_mode != 0) return "unknown";
    if (fate.feeds_training) return "feeds_training";
    if (fate.is_scored) return "scored";
    return steps_with_gaps_.contains(call.step) && !call.has_graph() ? "unknown" : "none";
  }

  void add(const Call& call, bool is_after_last_pass) {
    constexpr std::size_t most_inputs = 8;
    std::optional<ModalCalls> modal = as_modal(call);
    if (call.weight == nullptr &&
        (!modal || (!call.reads(Source::activation) && call.module.empty())))
      return;
    const std::string_view use = use_of(call, is_after_last_pass);
    const auto [entry, is_new] =
        kinds_.try_emplace({call.step, call.model, call.model_mode, call.has_graph(), use});
    ForwardPasses& fact = entry->second.fact;
    if (is_new) {
      fact.at_step = call.step;
      fact.examination = examination_.first_step();
      fact.model = call.model;
      fact.mode = mode_name(call.model_mode);
      fact.has_graph = call.has_graph();
      fact.use = use;
      fact.is_cut_short = steps_with_gaps_.contains(call.step);
      fact.line = examination_.loop_line_of(call);
    }
    if (call.weight != nullptr)
      fact.calls = std::max(fact.calls, ++entry->second.calls[call.weight]);
    fact.is_updated = fact.is_updated || changed_.contains(call.weight);
    if (call.weight != nullptr && call.datum != nullptr && call.datum->sample != nullptr &&
        fact.inputs.size() < most_inputs) {
      fact.inputs.push_back(
          {std::string(call.name), std::string(call.module), id_of_(*call.weight),
           examination_.loop_line_of(call), call.datum->shape, call.datum->is_floating,
           call.name.ends_with("_norm") || examination_.fate_of(call).is_normalised,
           call.datum->sample->summary()});
    }
    const auto is_alike = [&](const ModalCalls& other) {
      return other.kind == modal->kind && other.is_active == modal->is_active &&
             other.module_mode == modal->module_mode;
    };
    if (!modal || std::ranges::any_of(fact.modal, is_alike)) return;
    modal->module = call.module;
    modal->line = examination_.line_of(call);
    fact.modal.push_back(std::move(*modal));
  }

  Examination& examination_;
  const std::function<std::int64_t(const Leaf&)>& id_of_;
  std::unordered_map<const Leaf*, std::int64_t> first_digests_;
  std::unordered_set<const Leaf*> changed_;
  std::set<std::int64_t> steps_with_gaps_;
  std::map<std::tuple<std::int64_t, std::string_view, std::int32_t, bool, std::string_view>, Kind>
      kinds_;
};

}  // namespace

std::vector<ForwardPasses> forward_passes_of(
    Examination& examination, const std::function<std::int64_t(const Leaf&)>& id_of) {
  return Sorter(examination, id_of).sort();
}

}  // namespace looptap::anatomy
