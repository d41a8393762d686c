#include "torch/state/data_passes.hpp"

#include "torch/interpose/signature.hpp"
#include "torch/tensors/generators.hpp"

namespace looptap::state {

bool DataPasses::is_resuming(const std::string& name, const Position& position) const {
  if (!resumed_at_ || resumed_at_->batch != position.batch || position.batch_in_epoch == 0 ||
      begun_since_.contains(name))
    return false;
  const auto pass = passes_.find(name);
  return file_had_none_ || (pass != passes_.end() && pass->second.epoch == position.epoch);
}

detail::DataPass& DataPasses::begin(const std::string& name, const Position& position,
                                    const std::function<void(std::int64_t)>& start) {
  const bool resumes = is_resuming(name, position);
  begun_since_.insert(name);
  const Tensors generators = generator_states();
  Pass& pass = passes_[name];
  if (!resumes) {
    pass = {{}, position.epoch, generators};
    start(0);
    return pass.progress;
  }
  if (file_had_none_) {
    warn_(c10::str("the checkpoint does not say where the data loader was, so ",
                   position.batch_in_epoch,
                   " batches are skipped; if it shuffles, the rest of this epoch differs from an "
                   "unbroken run"));
    pass = {{position.batch_in_epoch}, position.epoch, generators};
  }
  if (pass.progress.is_finished) return pass.progress;
  set_generator_states(pass.generators);
  start(pass.progress.taken);
  set_generator_states(generators);
  return pass.progress;
}

Dict DataPasses::save() const {
  Dict all = make_dict();
  for (const auto& [name, pass] : passes_) {
    Dict entry = make_dict();
    entry.insert("epoch", pass.epoch);
    entry.insert("taken", pass.progress.taken);
    entry.insert("is_finished", pass.progress.is_finished);
    entry.insert("rng", dict_of(pass.generators));
    all.insert(name, entry);
  }
  return all;
}

void DataPasses::plan(Restoration& restoration, const c10::IValue& saved, const Position& position,
                      bool was_fed_by_loader) {
  std::map<std::string, Pass> passes;
  for (const auto& entry : saved.isNone() ? make_dict() : saved.toGenericDict()) {
    const auto field = [&](const char* name) { return entry_of(entry.value(), name); };
    passes[entry.key().toStringRef()] = {{field("taken").toInt(), field("is_finished").toBool()},
                                         field("epoch").toInt(),
                                         tensors_of(field("rng"))};
  }
  restoration.plan([this, passes, position, was_fed_by_loader] {
    // Entry by entry, since a loop may be holding on to one.
    for (const auto& [name, pass] : passes) passes_[name] = pass;
    resumed_at_ = position;
    file_had_none_ = passes.empty();
    begun_since_.clear();
    // Without epochs, nothing says where in its pass the loader was.
    must_skip_batches_ = was_fed_by_loader && interpose::program_calls("_ZN7looptap3Run5epochE");
  });
}

void DataPasses::begin_step(const Position& position, std::int64_t sampled) {
  const std::int64_t batches = sampled - std::exchange(sampled_, sampled);
  is_fed_by_loader_ = batches > 0;
  if (!std::exchange(must_skip_batches_, false) || !begun_since_.empty() || batches == 0 ||
      batches > position.batch_in_epoch)
    return;
  throw Error(c10::str(
      "epoch ", position.epoch, " was saved after ", position.batch_in_epoch,
      " of its steps, but the loop has begun its data again, so it would differ from an unbroken "
      "run. To carry on where it stopped, write: for (auto& batch : looptap::resumable(run, "
      "*loader))"));
}

}  // namespace looptap::state
