#include "torch/state/run_state.hpp"

#include <ATen/ops/view_as_real.h>
#include <torch/optim/optimizer.h>

#include "common/checkpoint_names.hpp"
#include "common/module_names.hpp"
#include "config/module_patterns.hpp"
#include "torch/state/optimizer_state.hpp"
#include "torch/state/sparse.hpp"
#include "torch/tensors/generators.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::state {
namespace {

template <class At, class Visit>
void visit_position(At& at, const Visit& visit) {
  visit("epoch", at.epoch);
  visit("batch", at.batch);
  visit("batch_in_epoch", at.batch_in_epoch);
  visit("sample", at.sample);
  visit("sample_in_epoch", at.sample_in_epoch);
  visit("token", at.token);
  visit("token_in_epoch", at.token_in_epoch);
  visit("total_wct", at.total_wct);
  visit("epoch_wct", at.epoch_wct);
  visit("batch_wct", at.batch_wct);
}

c10::IValue note_value(const looptap_value& value) {
  switch (value.type) {
    case LOOPTAP_BOOL:
      return value.integer != 0;
    case LOOPTAP_INT:
      return value.integer;
    case LOOPTAP_FLOAT:
      return value.number;
    case LOOPTAP_TEXT:
      return value.text;
    default:
      return {};
  }
}

template <class Items, class ToValue>
Dict section_of(const Items& items, const ToValue& to_value) {
  Dict section = make_dict();
  for (const auto& item : items) section.insert(item.name, to_value(item));
  return section;
}

/// Adds all under `plural`, and the first once more under `singular`.
void add_section(Dict& whole, const char* plural, const char* singular, const Dict& section) {
  if (!section.empty()) whole.insert(singular, section.begin()->value());
  whole.insert(plural, section);
}

/// An infinity counts only in what is trained, since a buffer may be a mask.
bool has_diverged(const at::Tensor& weights) {
  at::Tensor values = values_of(weights.detach());
  if (values.is_complex()) values = at::view_as_real(values.resolve_conj());
  if (!values.is_floating_point() || values.element_size() < 2 || values.numel() == 0) return false;
  const auto [least, most] = values.aminmax();
  return std::ranges::any_of(
      std::array{least.item<double>(), most.item<double>()},
      [&](double end) { return std::isnan(end) || (weights.requires_grad() && std::isinf(end)); });
}

std::int64_t count_diverged(const WatchList& watched) {
  std::int64_t count =
      std::ranges::count_if(watched.tensors(), has_diverged, &IndexedTensor::tensor);
  for (const WatchList::WatchedModel& model : watched.models())
    count +=
        std::ranges::count_if(state_tensors(*model.tree), has_diverged, &IndexedTensor::tensor);
  return count;
}

template <class Items, class Plan>
void plan_section(Restoration& restoration, const c10::IValue& section, const char* noun,
                  const Items& items, bool whole, const Plan& plan) {
  const auto what = [&](const std::string& name) {
    return name.empty() ? c10::str("an unnamed ", noun) : c10::str("the ", noun, " '", name, "'");
  };
  Dict left = section.toGenericDict().copy();
  for (const auto& item : items) {
    const c10::IValue saved = entry_of(section, item.name);
    if (left.erase(item.name) > 0) {
      plan(item, saved);
    } else {
      restoration.refuse("the file lacks " + what(item.name));
    }
  }
  for (const auto& entry : whole ? left : make_dict()) {
    restoration.refuse("the file has " + what(entry.key().toStringRef()) +
                       "; watch it before the first call of run.position(), epoch() or step()");
  }
}

c10::IValue read_our_file(const std::filesystem::path& file) {
  c10::IValue dict = read_pt(file);
  const c10::IValue version = entry_of(dict, "looptap_format");
  if (!version.isInt())
    throw Error(file.string() +
                " is no looptap checkpoint; looptap::load_state_dict loads a state dict");
  if (version.toInt() > checkpoint_format_version)
    throw Error(file.string() + ": a newer looptap wrote it");
  return dict;
}

void plan_optimizers(Restoration& restoration, WatchList& watched, const c10::IValue& section,
                     const std::filesystem::path& file, bool whole) {
  LateGroups& late = watched.late_groups();
  restoration.plan([&late] { late.clear(); });
  const auto keep = [&](const std::string& name, const c10::IValue& saved, std::size_t restored) {
    restoration.plan([=, &late] { late.keep(name, saved, restored, file); });
  };
  if (watched.is_inferred()) {  // its optimizers are watched only as they step
    for (const auto& entry : section.toGenericDict())
      keep(entry.key().toStringRef(), entry.value(), 0);
    return;
  }
  const NameOf name_of = names_in(watched);
  plan_section(restoration, section, "optimizer", watched.optimizers(), whole,
               [&](const auto& each, const c10::IValue& saved) {
                 plan_optimizer(restoration, saved, *each.optimizer, name_of);
                 keep(each.name, saved, each.optimizer->param_groups().size());
               });
}

void plan_all(Restoration& restoration, WatchList& watched, const c10::IValue& shared,
              const c10::IValue& own, const std::filesystem::path& file, bool whole) {
  plan_section(restoration, entry_of(shared, "models"), "model", watched.models(), whole,
               [&](const auto& model, const c10::IValue& saved) {
                 restoration.plan_tensors(saved, state_tensors(*model.tree), model.name);
               });
  if (whole || !watched.tensors().empty())
    restoration.plan_tensors(entry_of(shared, "tensors"), watched.tensors(), "");
  plan_optimizers(restoration, watched, entry_of(shared, "optimizers"), file, whole);
  watched.schedulers().plan(restoration, entry_of(own, "schedulers"));
  plan_section(restoration, entry_of(own, "extra"), "state", watched.extras(), whole,
               [&](const auto& extra, const c10::IValue& saved) {
                 restoration.plan([restore = extra.restore, saved] { restore(saved); });
               });
}

}  // namespace

NameOf names_in(const WatchList& watched) {
  std::unordered_map<const void*, std::string> names;
  const auto add = [&](const std::string& prefix, const Tensors& tensors) {
    for (const auto& [name, tensor] : tensors)
      names.emplace(tensor.unsafeGetTensorImpl(), join_path(prefix, name));
  };
  for (const WatchList::WatchedModel& model : watched.models())
    add(model.name, model.tree->state().parameters);
  add("", watched.tensors());
  return [names = std::move(names)](const at::Tensor& tensor) {
    const auto found = names.find(tensor.unsafeGetTensorImpl());
    return found != names.end() ? found->second : "";
  };
}

Tensors state_tensors(const hooks::ModuleTree& model) {
  hooks::ModelState state = model.state();
  state.parameters.insert(state.parameters.end(), state.buffers.begin(), state.buffers.end());
  return state.parameters;
}

Dict run_state(WatchList& watched, const Position& position, std::int64_t rank,
               const looptap_save_options& options) {
  Dict whole = make_dict();
  whole.insert("looptap_format", checkpoint_format_version);
  if (rank == 0 || options.for_replay != 0) {
    const NameOf name_of = names_in(watched);
    add_section(whole, "models", "model", section_of(watched.models(), [](const auto& model) {
                  return dict_of(state_tensors(*model.tree));
                }));
    Dict optimizers = section_of(watched.optimizers(), [&](const auto& each) {
      return optimizer_dict(*each.optimizer, name_of);
    });
    watched.late_groups().pass_on(optimizers, watched.is_inferred());
    add_section(whole, "optimizers", "optimizer", optimizers);
    whole.insert("tensors", dict_of(watched.tensors()));
  }
  whole.insert("extra",
               section_of(watched.extras(), [](const auto& extra) { return extra.save(); }));
  whole.insert("schedulers", watched.schedulers().save());
  whole.insert("loaders", watched.passes().save());
  whole.insert("rng",
               dict_of(options.for_replay != 0 ? watched.marked_generators() : generator_states()));

  Dict at = make_dict();
  visit_position(position, [&](const char* name, auto value) { at.insert(name, value); });
  whole.insert("position", at);
  Dict notes = make_dict();
  for (const looptap_arg& note : std::span(options.notes, options.note_count))
    notes.insert(note.name, note_value(note.value));
  if (const std::int64_t count = rank == 0 ? count_diverged(watched) : 0; count > 0)
    notes.insert(LOOPTAP_NON_FINITE_NOTE, count);
  whole.insert("notes", notes);
  Dict inputs = make_dict();
  for (const auto& [name, handle] : std::span(options.inputs, options.input_count))
    inputs.insert(name, from_handle(handle));
  if (options.for_replay != 0) whole.insert("inputs", inputs);
  return whole;
}

Restored restore_run_state(WatchList& watched, const std::filesystem::path& file, std::int64_t rank,
                           bool whole) {
  Restored restored{read_our_file(file), {}, ""};
  const std::filesystem::path part = rank_part(file, rank);
  const bool has_part = rank != 0 && std::filesystem::exists(part);
  if (rank != 0 && !has_part)
    restored.note =
        c10::str("there is no ", part.string(), ", so this rank keeps its random numbers");
  const c10::IValue own = has_part ? read_our_file(part) : restored.dict;
  try {
    Restoration restoration;
    plan_all(restoration, watched, restored.dict, own, file, whole);
    visit_position(restored.position, [&](const char* name, auto& field) {
      field =
          entry_of(entry_of(own, "position"), name).template to<std::decay_t<decltype(field)>>();
    });
    watched.passes().plan(restoration, entry_of(own, "loaders"), restored.position);
    const Tensors generators = rank == 0 || has_part ? tensors_of(entry_of(own, "rng")) : Tensors();
    restoration.apply(file);
    for (const std::string& device : set_generator_states(generators)) {
      restored.note =
          "the random numbers of " + device + " were not restored, since it is not here";
    }
  } catch (const c10::Error& error) {
    throw Error(file.string() + ": an entry is not of the type that belongs there: " +
                error.what_without_backtrace());
  }
  return restored;
}

}  // namespace looptap::state
