#include "debug/anatomy/parameter_log.hpp"

#include <ranges>

namespace looptap::anatomy {
namespace {

/// Rounding may tell equal units apart a little.
bool has_equal_units(const Sample& sample, bool are_rows) {
  for (std::size_t i = 0; i < sample.values.size(); ++i) {
    const double first = sample.values[are_rows ? i % sample.columns : i - (i % sample.columns)];
    if (!(std::abs(sample.values[i] - first) <= 1e-5 * std::abs(first))) return false;
  }
  return are_rows ? sample.values.size() > sample.columns : sample.columns > 1;
}

bool is_suspect(const Parameter& fact) {
  return !fact.has_changed || fact.has_equal_units || fact.name.empty();
}

/// Whether both calls are made inside one call of a forward function.
bool share_a_forward(std::span<const looptap_frame> some, std::span<const looptap_frame> others) {
  for (auto one = some.rbegin(), other = others.rbegin();
       one != some.rend() && other != others.rend(); ++one, ++other) {
    if (std::string_view(one->function) != other->function) return false;
    if (is_forward(*one)) return std::string_view(one->file) == other->file;
    if (one->line != other->line) return false;
  }
  return false;
}

}  // namespace

ParameterLog::Entry& ParameterLog::entry_for(const Leaf& leaf) {
  const auto [entry, is_new] = entries_.try_emplace(leaf.address);
  if (is_new || entry->second.fact.shape != leaf.shape) {
    entry->second = {};
    entry->second.fact.id = ids_++;
    entry->second.fact.shape = leaf.shape;
  }
  return entry->second;
}

void ParameterLog::note_values(const Call& call, const Operand& operand) {
  Entry& entry = entry_for(*operand.leaf);
  Parameter& fact = entry.fact;
  fact.name = operand.leaf->name;
  fact.optimizer = operand.leaf->optimizer;
  fact.has_gradient =
      fact.has_gradient || (call.kind == LOOPTAP_CALL_PASS_END && operand.gradient != nullptr &&
                            !operand.gradient->is_zero());
  const Sample* sample = operand.sample;
  if (sample == nullptr || sample->values.empty()) return;
  if (!entry.first_digest) {
    entry.first_digest = sample->digest();
    fact.first_step = call.step;
    fact.has_equal_units = fact.shape.size() > 1;
    fact.is_zero = true;
  }
  fact.last_step = call.step;
  fact.has_changed = fact.has_changed || sample->digest() != entry.first_digest;
  entry.has_units_last = entry.has_units_last || operand.leaf->has_units_last;
  fact.has_equal_units = fact.has_equal_units && has_equal_units(*sample, entry.has_units_last);
  fact.is_zero = fact.is_zero && sample->is_zero();
}

void ParameterLog::note_layers(Examination& examination) {
  const Call* in_model = nullptr;  // the latest layer of a watched model
  std::vector<const Call*> outside;
  const auto look_at_outside = [&] {
    for (const Call* call : outside) {
      Parameter& fact = entry_for(*call->weight).fact;
      fact.runs_in_model = fact.runs_in_model || share_a_forward(examination.frames_of(*call),
                                                                 examination.frames_of(*in_model));
    }
  };
  std::unordered_set<const Leaf*> seen;
  for (const Call& call : examination.tape.calls) {
    if (call.weight == nullptr) continue;
    if (!call.is_differentiated || !seen.insert(call.weight).second) continue;
    Parameter& fact = entry_for(*call.weight).fact;
    fact.layer = call.name;
    fact.runs_in_model = fact.runs_in_model || !call.module.empty() ||
                         (call.follows_trained && examination.fate_of(call).reaches_trained_layer);
    fact.runs_in_eval_mode = call.module_mode == 0;
    fact.is_unregistered = call.is_in_unwatched_module;
    fact.is_last = !examination.fate_of(call).reaches_layer;
    // Naming a line takes time, and a model may have thousands of layers.
    if (is_suspect(fact)) fact.line = examination.line_of(call);
    if (call.module.empty() && is_suspect(fact)) outside.push_back(&call);
    if (fact.has_changed && !fact.name.empty()) in_model = &call;
    if (in_model == nullptr) continue;
    look_at_outside();
    if (in_model == &call) outside.clear();
  }
}

void ParameterLog::note_makers_of_targets(const Examination& examination) {
  std::unordered_set<const Leaf*> given_activations;
  std::unordered_set<const Leaf*> given_data;
  for (const Call& call : examination.tape.calls) {
    if (call.weight == nullptr || !examination.fate_of(call).feeds_training) continue;
    (call.datum != nullptr ? given_data : given_activations).insert(call.weight);
    if (given_data.contains(call.weight) && given_activations.contains(call.weight))
      entry_for(*call.weight).fact.makes_targets = true;
  }
}

std::vector<Parameter> ParameterLog::add(Examination& examination) {
  constexpr std::size_t most_parameters = 50'000;
  if (entries_.size() > most_parameters) entries_.clear();
  std::unordered_set<const Leaf*> reached;
  for (const Call& call : examination.tape.calls) {
    if (call.is_operator()) continue;
    // A pass reaches the last layers first, and the ids should follow the model.
    for (const Operand& each : call.inputs | std::views::reverse) {
      note_values(call, each);
      if (call.kind == LOOPTAP_CALL_PASS) reached.insert(each.leaf);
    }
  }
  note_layers(examination);
  note_makers_of_targets(examination);
  std::vector<Parameter> facts;
  for (const Leaf& leaf : examination.tape.leaves) {
    if (!leaf.is_weight || !reached.contains(&leaf)) continue;
    Entry& entry = entry_for(leaf);
    // Time tells more of one that stands still, and nothing more of the others.
    if (entry.recorded && !is_suspect(entry.fact)) entry.recorded->last_step = entry.fact.last_step;
    if (std::exchange(entry.recorded, entry.fact) != entry.fact) facts.push_back(entry.fact);
  }
  return facts;
}

}  // namespace looptap::anatomy
