#include "torch/infer/steps.hpp"

#include "base/standard_error.hpp"
#include "torch/interpose/light_steps.hpp"
#include "torch/interpose/signature.hpp"
#include "torch/tensors/graph.hpp"

namespace looptap::infer {

constexpr std::int64_t passes_to_learn_from = 16;
constexpr std::int64_t most_late_without_word = 6;

Steps::Steps(Run& run, LoopThread& thread, WatchList& watched, OwnModules& own_modules)
    : calls(bridge::of(run), [this] { open(); }),
      run_(run),
      bridge_(bridge::of(run)),
      split_(bridge_.time_split()),
      thread_(thread),
      watched_(watched),
      own_modules_(own_modules),
      losses_(run, interpose::is_linked && interpose::program_calls("_ZN7looptap3Run3logE")) {}

void Steps::end_marked_step() {
  if (held_.has_update && split_.is_light()) {
    const double loss = std::exchange(held_, {}).loss;
    losses_.add_known(loss, bridge_.position().batch, losses_.may_log_loss());
    return;
  }
  bridge_.deferring([&] {
    release_held();
    finish_hand_update();
    turns_.end_step();
    for (const Loss& loss : rounds_.end_step().losses) add(loss, bridge_.position().batch);
    // Hold the inferred loss back if the program may log a loss itself after this step.
    if (!losses_.may_log_loss()) losses_.log();
  });
}

void Steps::ensure_open() {
  if (calls.may_count()) calls.stop();
  if (!bridge_.infers_steps() || bridge_.is_in_step() || device::is_off_limits()) return;
  open();
}

void Steps::open() {
  own_modules_.end_calls();
  try {
    bridge_.begin_inferred_step();
  } catch (const ConfigError& error) {
    if (interpose::is_linked || bridge::interpreter() != nullptr) throw;
    // The program expects no such exception.
    base::write_to_standard_error(c10::str(error.what(), "\n"));
    bridge_.abandon();
    std::exit(2);
  }
}

void Steps::add(const Loss& loss, std::int64_t step) {
  losses_.add(loss.group ? "loss/" + program.name_of(*loss.group) : "loss", loss.value, step);
}

void Steps::advance(const Progress& progress) {
  if (progress.steps > 0) ensure_open();
  const std::int64_t first = bridge_.position().batch - rounds_ended_;
  rounds_ended_ += progress.steps;
  for (const Loss& loss : progress.losses) add(loss, first + loss.step);
  losses_.log();
  if (progress.steps == 0) return;
  if (progress.steps > most_late_without_word) steps_counted_late_ += progress.steps;
  if (!thread_.has_company()) turns_.end_step();
  end_steps(progress.steps);
}

/// The updates that other threads have made at the same time count as steps too.
void Steps::end_steps(std::int64_t count) {
  const std::int64_t others = thread_.take_other_updates();
  steps_of_other_threads_ += others;
  if (count + others == 0) return;
  ensure_open();
  bridge_.end_inferred_step(count + others);
  watched_.release_parameters();
}

// ---- Backward passes ----

void Steps::see_pass(at::TensorList losses, at::TensorList inputs) {
  constexpr std::int64_t passes_before_warning = 1000;
  release_held();
  interpose::shortcuts::give_up();
  thread_.note(LoopThread::Stage::has_gradients);
  updated_by_hand_.clear();
  // Walking the graph can be spared in the usual loop, which one of LibTorch's optimizers updates.
  const bool is_usual = ++passes_ > passes_to_learn_from && passes_since_update_ == 0 &&
                        inputs.empty() && !program.has_several_groups() &&
                        !program.has_own_optimizer();
  const std::vector<at::Tensor> leaves = is_usual ? std::vector<at::Tensor>()
                                         : inputs.empty()
                                             ? program.with_shards_for_copies(leaves_under(losses))
                                             : inputs.vec();
  by_hand.see_backward(leaves, !inputs.empty());
  if (!is_repeating_closure) rounds_.backward(losses_.read(losses), program.groups_of(leaves));
  if (++passes_since_update_ != passes_before_warning || updates_ > 0 || !bridge_.infers_steps())
    return;
  bridge_.log(LogLevel::warning,
              c10::str("no step has been seen in ", passes_before_warning,
                       " backward passes, since none was followed by an update. Writes through "
                       "data_ptr() cannot be seen; for those, mark the steps with run.step()"));
}

void Steps::see_zero_grad(const void* optimizer) {
  finish_hand_update();
  if (passes_since_update_ == 0 || is_repeating_closure) return;
  release_held();
  if (const std::optional<Group> group = program.group_of(optimizer)) rounds_.zero_grad(*group);
}

// ---- Usual steps ----

void Steps::learn_usual_step(const void* optimizer, Group group, std::int64_t passes) {
  const bool is_usual = passes_ > passes_to_learn_from && passes > 0 && !device::is_any_in_use() &&
                        !program.has_several_groups() && !program.has_own_optimizer() &&
                        !thread_.has_company() && !(bridge_.infers_steps() && bridge_.is_in_step());
  const std::int64_t most =
      optimizer == usual_.optimizer ? std::max(passes, usual_.passes) : passes;
  usual_ = is_usual ? Usual{optimizer, group, most} : Usual();
  is_marked_ = !bridge_.infers_steps();
  if (is_usual) by_hand.see_backward({}, false);
}

void Steps::end_usual_step_slowly(double loss) {
  const TimeSplit::Scope ours = split_.aside(Share::looptap);
  ensure_open();
  losses_.add_known(loss, bridge_.position().batch, false);
  const std::int64_t others = thread_.take_other_updates();
  steps_of_other_threads_ += others;
  bridge_.end_inferred_step(1 + others);
}

void Steps::release_held() {
  const Held held = std::exchange(held_, {});
  if (held.passes > 0) rounds_.backward(LossValue{held.loss}, {});
  if (held.has_update) rounds_.update(usual_.group, program.take_peers(), false);
}

// ---- Updates ----

void Steps::note_updated(const Program::Stepped& stepped) {
  by_hand.see_step([&](const at::Tensor& leaf) { return program.is_in(stepped.group, leaf); });
}

Program::Stepped Steps::begin_update(const OptimizerView& optimizer) {
  release_held();
  const Program::Stepped stepped = program.see_step(optimizer);
  note_updated(stepped);
  finish_hand_update();
  ensure_open();
  return stepped;
}

void Steps::finish_update(const OptimizerView& optimizer, const Program::Stepped& stepped,
                          bool is_skipped) {
  const TimeSplit::Scope ours = split_.aside(Share::looptap);
  count_skip(stepped, is_skipped);
  if (!is_skipped) watched_.show_update(optimizer, stepped.number);
  note_updated(stepped);
  const std::int64_t passes = passes_since_update_;
  count_update(stepped);
  learn_usual_step(optimizer.identity(), stepped.group, is_skipped ? 0 : passes);
}

void Steps::count_skip(const Program::Stepped& stepped, bool is_skipped) {
  if (!is_skipped) return void(skips_in_a_row_.erase(stepped.number));
  interpose::turn_full();
  run_.log("skipped_updates", static_cast<double>(++skipped_updates_));
  run_.emit("update_skipped",
            {{"optimizer", stepped.number}, {"in_a_row", ++skips_in_a_row_[stepped.number]}});
}

void Steps::count_update(const Program::Stepped& stepped) {
  release_held();                                  // a closure's pass comes after begin_update()
  if (++updates_ == 2) program.look_for_wholes();  // by now, any updates by hand are known
  thread_.note_update();
  turns_.see_update(stepped);
  passes_since_update_ = 0;
  const std::vector<Peer> peers = program.take_peers();
  if (!bridge_.infers_steps()) return void(rounds_.update(stepped.group, peers, false));
  std::optional<bool> ends_step;
  if (thread_.has_company()) ends_step = true;  // the threads' updates form no rounds
  if (const auto chosen = bridge_.settings().step_optimizer) ends_step = stepped.number == *chosen;
  advance(rounds_.update(stepped.group, peers, ends_step));
}

void Steps::count_hand_update() {
  const TimeSplit::Scope ours = split_.aside(Share::looptap);
  for (const Program::Stepped& stepped : program.see_writes(by_hand.take_update())) {
    if (updated_by_hand_.insert(stepped.group).second) count_update(stepped);
  }
}

// ---- Closing ----

std::string Steps::describe() const {
  const std::int64_t models = watched_.models_adopted();
  std::string text =
      c10::str("saw ", rounds_ended_ + usual_steps_ + steps_of_other_threads_, " steps and ",
               models, models == 1 ? " model" : " models", " from outside the program.");
  if (rounds_.last_round().size() > 1) {
    std::string updates;
    for (const auto& [group, count] : rounds_.last_round())
      updates += c10::str(updates.empty() ? "" : ", ", count, " of ", program.name_of(group));
    text += " A step has these updates: " + updates + ".";
    if (!bridge_.settings().step_optimizer)
      text += " To end it at one optimizer instead, set 'step_optimizer'.";
  }
  if (steps_counted_late_ > 0) {
    text += c10::str(" ", steps_counted_late_,
                     " steps were counted late and have no times of their own, since another "
                     "optimizer seemed to belong to them; 'step_optimizer' avoids that.");
  }
  if (steps_of_other_threads_ > 0) {
    text += c10::str(" Threads trained at the same time, so ", steps_of_other_threads_,
                     " of the steps have no times or losses of their own.");
  }
  if (skipped_updates_ > 0)
    text += c10::str(" GradScaler skipped ", skipped_updates_, " of ", updates_, " updates.");
  if (rounds_ended_ == 0 && updates_ > 0 && bridge_.settings().step_optimizer)
    text += " The optimizer that 'step_optimizer' names made no update.";
  if (updates_ == 0) text += " A step ends with an update of the parameters, and none was seen.";
  return text;
}

std::string Steps::close(bool has_finished) {
  if (std::string on_calls = calls.close(watched_.models_adopted()); !on_calls.empty())
    return on_calls;
  if (bridge_.infers_steps() && has_finished) {
    bridge_.deferring([&] {
      release_held();
      finish_hand_update();
      if (!bridge_.settings().step_optimizer) advance(rounds_.finish());
      end_steps(0);
    });
  }
  bridge_.deferring([&] { losses_.log(true); });
  return bridge_.infers_steps() && (!interpose::is_linked || rounds_ended_ > 0) ? describe() : "";
}

}  // namespace looptap::infer
