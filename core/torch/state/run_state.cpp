#include "torch/state/run_state.hpp"

#include <ATen/ops/view_as_real.h>
#include <torch/nn/modules/rnn.h>
#include <torch/optim/optimizer.h>

#include "support/files/checkpoint_names.hpp"
#include "support/text/module_names.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/interpose/observers.hpp"
#include "torch/interpose/signature.hpp"
#include "torch/state/sparse.hpp"
#include "torch/tensors/generators.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::state {
namespace {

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
  for (const hooks::NamedModel& model : watched.all_models())
    count += std::ranges::count_if(model.tree->state_dict(), has_diverged, &IndexedTensor::tensor);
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
  c10::IValue dict = read_pt(file, Values::deferred_if_trained);
  const c10::IValue version = entry_of(dict, "looptap_format");
  if (!version.isInt())
    throw Error(file.string() +
                " is no looptap checkpoint; looptap::load_state_dict loads a state dict");
  if (version.toInt() > checkpoint_format_version)
    throw Error(file.string() + ": a newer looptap wrote it");
  return dict;
}

/// A program that gives tensors to watch_state may be saving a model or an optimizer that way.
bool holds_more_than_numbers(const c10::IValue& extras) {
  const Dict all = extras.toGenericDict();
  return std::any_of(all.begin(), all.end(), [](const auto& it) { return !it.value().isScalar(); });
}

template <class Recurrent>
bool drops_out_on_device(const torch::nn::Module* module) {
  const auto* layers = dynamic_cast<const Recurrent*>(module);
  return layers != nullptr && layers->options.dropout() > 0 && layers->options.num_layers() > 1 &&
         device::is_accelerator(layers->parameters(false).front().device());
}

bool has_hidden_dropout(const torch::nn::Module* module) {
  return at::globalContext().userEnabledCuDNN() &&
         (drops_out_on_device<torch::nn::LSTMImpl>(module) ||
          drops_out_on_device<torch::nn::GRUImpl>(module) ||
          drops_out_on_device<torch::nn::RNNImpl>(module));
}

}  // namespace

c10::IValue state_dict_in(c10::IValue saved) {
  for (const char* key : {"model", "state_dict", "model_state_dict"}) {
    if (const c10::IValue inner = entry_of(saved, key); inner.isGenericDict()) saved = inner;
  }
  return saved;
}

NameOf RunState::names() const {
  auto names = std::make_shared<std::unordered_map<const void*, std::string>>();
  const auto add = [&](const std::string& prefix, const Tensors& tensors) {
    for (const auto& [name, tensor] : tensors)
      names->emplace(tensor.unsafeGetTensorImpl(), join_path(prefix, name));
  };
  for (const auto& [name, tree] : watched_.all_models()) add(name, tree->state().parameters);
  add("", watched_.tensors());
  return [names = std::move(names)](const at::Tensor& tensor) {
    const auto found = names->find(tensor.unsafeGetTensorImpl());
    return found != names->end() ? found->second : "";
  };
}

void RunState::add(Extra extra) {
  const auto known = std::ranges::find(extras_, extra.name, &Extra::name);
  (known != extras_.end() ? *known : extras_.emplace_back()) = std::move(extra);
}

void RunState::mark_generators() { marked_generators_ = generator_states(); }

void RunState::rename() {
  if (resumed_) resumed_->rename(names());
}

void RunState::begin_step(const Position& position) {
  OptimizerLife::running_step = this;
  passes_.begin_step(position, interpose::batches_sampled.load(std::memory_order_relaxed));
  if (!resumed_) return;
  resumed_->check();
  if (has_stepped_since_resume_) resumed_->settle();
  if (resumed_->is_done()) resumed_.reset();
}

void RunState::end_step() {
  OptimizerLife::running_step = nullptr;
  has_stepped_since_resume_ = true;
  schedulers_.end_step();
  if (!last_own_part_.empty()) last_own_part_ = make_dict();
}

bool RunState::is_unmodified() { return !interpose::is_linked; }

void RunState::check() {
  is_in_use_ = true;
  if (watched_.all_models().empty() && watched_.tensors().empty()) {
    throw Error("there are no weights to save; call looptap::watch(run, *model) before the loop");
  }
  save_optimizers(watched_.optimizers(), names(), this);
  for (const auto& [name, tree] : watched_.all_models()) {
    for (const hooks::ModuleNode& node : tree->nodes()) {
      if (tree->find(node.address) != nullptr && has_hidden_dropout(node.module))
        return warn_(
            module_label(join_path(name, node.path), node.type) +
            " will not resume exactly: cuDNN keeps the random state of its dropout where no "
            "checkpoint can reach it. "
            "For exact resumes, use one layer in each module, with Dropout modules between them");
    }
  }
}

void RunState::add_trained(Dict& whole, Dict& notes) const {
  add_section(whole, "models", "model", section_of(watched_.all_models(), [](const auto& model) {
                return dict_of(model.tree->state_dict());
              }));
  SavedOptimizers optimizers = save_optimizers(watched_.optimizers(), names(), this);
  if (resumed_) resumed_->pass_on(optimizers.section);
  add_section(whole, "optimizers", "optimizer", optimizers.section);
  whole.insert("tensors", dict_of(watched_.tensors()));

  if (!optimizers.obstacle.empty()) notes.insert(bridge::inexact_note, optimizers.obstacle);
  if (!optimizers.unknown_state.empty() && !holds_more_than_numbers(whole.at("extra")))
    notes.insert(bridge::inexact_note, optimizers.unknown_state);
  if (const std::int64_t count = count_diverged(watched_); count > 0)
    notes.insert(LOOPTAP_NON_FINITE_NOTE, count);
}

void RunState::save(const bridge::Saving& saving) {
  const bool for_replay = saving.options.for_replay != 0;
  if (resumed_) resumed_->check();
  Dict whole = saving.is_amendment ? last_own_part_.copy() : make_dict();
  if (whole.empty()) {
    whole.insert("looptap_format", checkpoint_format_version);
    whole.insert("extra", section_of(extras_, [](const Extra& extra) { return extra.save(); }));
    whole.insert("loaders", passes_.save());
    whole.insert("is_fed_by_loader", passes_.is_fed_by_loader());
    whole.insert("rng", dict_of(for_replay ? marked_generators_ : generator_states()));
    Dict at = make_dict();
    bridge::visit_position(saving.position,
                           [&](const char* name, auto value) { at.insert(name, value); });
    whole.insert("position", at);
    if (!for_replay) last_own_part_ = whole.copy();
  }
  whole.insert("schedulers", schedulers_.save());
  Dict notes = make_dict();
  for (const looptap_arg& note : std::span(saving.options.notes, saving.options.note_count))
    notes.insert(note.name, note_value(note.value));
  if (saving.rank == 0 || for_replay) add_trained(whole, notes);
  whole.insert("notes", notes);
  Dict inputs = make_dict();
  for (const auto& [name, handle] : std::span(saving.options.inputs, saving.options.input_count))
    inputs.insert(name, from_handle(handle));
  if (for_replay) whole.insert("inputs", inputs);
  write_pt(for_replay ? saving.file : rank_part(saving.file, saving.rank), whole);
}

void RunState::plan_weights(Restoration& restoration, const c10::IValue& saved, bool whole) const {
  plan_section(restoration, entry_of(saved, "models"), "model", watched_.all_models(), whole,
               [&](const auto& model, const c10::IValue& weights) {
                 restoration.plan_tensors(weights, model.tree->state_dict(), model.name);
               });
  if (whole || !watched_.tensors().empty())
    restoration.plan_tensors(entry_of(saved, "tensors"), watched_.tensors(), "");
}

void RunState::load_weights(const std::filesystem::path& file) {
  const c10::IValue saved = read_pt(file, Values::deferred);
  const std::vector<hooks::NamedModel> models = watched_.all_models();
  Restoration restoration;
  if (entry_of(saved, "models").isGenericDict()) {
    plan_weights(restoration, saved, false);
  } else if (models.empty()) {
    restoration.refuse("the file is a state dict, and the program has no model");
  } else {
    restoration.plan_tensors(state_dict_in(saved), models.front().tree->state_dict(), "");
  }
  restoration.apply(file);
}

bridge::Resumed RunState::restore(const std::filesystem::path& file, std::int64_t rank,
                                  bool whole) {
  bridge::Resumed resumed{};
  const c10::IValue shared = read_our_file(file);
  const std::filesystem::path part = rank_part(file, rank);
  const bool has_part = rank != 0 && std::filesystem::exists(part);
  if (rank != 0 && !has_part)
    resumed.note =
        c10::str("there is no ", part.string(), ", so this rank keeps its random numbers");
  const c10::IValue own = has_part ? read_our_file(part) : shared;
  try {
    Restoration restoration;
    plan_weights(restoration, shared, whole);
    const auto optimizers = std::make_shared<ResumedOptimizers>(file, names(), warn_);
    optimizers->plan(restoration, entry_of(shared, "optimizers"), watched_.optimizers());
    schedulers_.plan(restoration, entry_of(own, "schedulers"));
    plan_section(restoration, entry_of(own, "extra"), "state", extras_, whole,
                 [&](const Extra& extra, const c10::IValue& saved) {
                   restoration.plan([restore = extra.restore, saved] { restore(saved); });
                 });
    bridge::visit_position(resumed.position, [&](const char* name, auto& field) {
      field =
          entry_of(entry_of(own, "position"), name).template to<std::decay_t<decltype(field)>>();
    });
    passes_.plan(restoration, entry_of(own, "loaders"), resumed.position,
                 whole && entry_of(own, "is_fed_by_loader") == c10::IValue(true));
    const Tensors generators = rank == 0 || has_part ? tensors_of(entry_of(own, "rng")) : Tensors();
    restoration.apply(file);
    resumed_ = optimizers;
    // Release 0.2 left out the optimizers that were not watched, and did not write this key.
    if (whole && entry_of(shared, "is_fed_by_loader").isNone() &&
        entry_of(shared, "optimizer").isNone() && !OptimizerLife::all().empty())
      resumed.note = file.string() + " holds no optimizer, so the optimizer's state starts anew";
    has_stepped_since_resume_ = false;
    for (const std::string& device : set_generator_states(generators))
      resumed.note = "the random numbers of " + device + " were not restored, since it is not here";
  } catch (const c10::Error& error) {
    throw Error(file.string() + ": an entry is not of the type that belongs there: " +
                error.what_without_backtrace());
  }
  return resumed;
}

}  // namespace looptap::state
