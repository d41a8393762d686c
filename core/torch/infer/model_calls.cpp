#include "torch/infer/model_calls.hpp"

#include "torch/interpose/light_steps.hpp"

namespace looptap::infer {

/// A program may call its model a few times before it trains: without gradients to learn a shape,
/// and with them to unroll it over a sequence.
bool ModelCalls::is_convincing(const void* module, bridge::IsTraining is_training) {
  constexpr std::int64_t most_without_gradients = 4;
  constexpr std::int64_t most_with_gradients = 128;
  const bool has_gradients = c10::GradMode::is_enabled();
  if (!program_.model_to_call(module, is_training).tree) return false;
  const void* lead = nullptr;
  if (!has_gradients && !is_training(module)) return true;
  if (!lead_.compare_exchange_strong(lead, module) && lead != module) return false;
  if (uncounted_ >= (has_gradients ? most_with_gradients : most_without_gradients)) return true;
  ++uncounted_;
  return false;
}

bool ModelCalls::wants_thread(const void* module, bridge::IsTraining is_training,
                              bool is_unclaimed) {
  if (program_.has_made_optimizer()) return false;
  if (!is_counting()) return is_convincing(module, is_training);
  if (module != lead_) return false;
  // One thread may have warmed up the model that others serve. But those of a pool should not pass
  // the loop to and fro.
  if (is_unclaimed || ++elsewhere_in_a_row_ > (calls_ <= 16 ? 0 : 256)) return true;
  ++elsewhere_;
  return false;
}

bool ModelCalls::begin_module(const void* module, bridge::IsTraining is_training) {
  constexpr std::int64_t most_modules = 4096;  // in a call, after which its lead is given up
  if (program_.has_made_optimizer() || !bridge_.infers_steps() || bridge_.has_told_position())
    return stop(), false;
  if (!is_counting()) {
    if (!is_convincing(module, is_training)) return false;
    state_ = State::counting;
    interpose::light_steps.counts_calls = true;
  }
  const Program::Called model = program_.model_to_call(module, is_training);
  if (!model.tree) return true;
  program_.watch_called(model.tree);
  has_parts_ = has_parts_ || model.is_part;
  const void* root = model.is_part ? nullptr : model.tree->root();
  // A script may go past the model's own call, as Hugging Face's generate() does after the first.
  const bool is_unannounced = !is_open_ && (calls_ == 0 || is_whole_);
  if (module == root || module == lead_ || root != model_ || latest_.modules >= most_modules ||
      is_unannounced)
    begin_call(module, root);
  is_whole_ = module == root;
  latest_ = {module, latest_.modules + 1};
  is_in_module_ = true;
  return true;
}

void ModelCalls::begin_call(const void* module, const void* model) {
  constexpr std::size_t most_leads = 1024;
  if (!is_whole_ && latest_.modules > 0) {
    if (endings_.size() >= most_leads) endings_.clear();
    Ending& ending = endings_.try_emplace(lead_, latest_).first->second;
    ending.varies |= ending.module != latest_.module || ending.modules != latest_.modules;
  }
  end_call();
  lead_.store(module, std::memory_order_relaxed);
  elsewhere_in_a_row_.store(0, std::memory_order_relaxed);
  model_ = model;
  latest_ = {};
  open_step_();
  is_open_ = true;
}

void ModelCalls::end_module(bool is_marked) noexcept {
  if (is_marked && marked_ > 0) --marked_;
  if (!is_open_ || (!is_marked && !std::exchange(is_in_module_, false))) return;
  returned_at_ = bridge_.time_split().now();
  if (marked_ > 0) return;
  const auto usual = is_whole_ ? endings_.end() : endings_.find(lead_);
  if (is_whole_ || (usual != endings_.end() && !usual->second.varies &&
                    usual->second.modules == latest_.modules))
    bridge_.deferring([this] { end_call(); });
}

void ModelCalls::end_call() {
  if (!std::exchange(is_open_, false)) return;
  const std::int64_t count = 1 + (calls_ == 0 ? uncounted_.load() : 0);
  calls_ += count;
  bridge_.end_inferred_call(count, bridge_.time_split().now() - returned_at_);
}

void ModelCalls::stop() {
  if (state_.exchange(State::off) != State::counting) return;
  interpose::light_steps.counts_calls = false;
  is_open_ = false;
  program_.forget_called();
  bridge_.forget_calls();
  if (calls_ > 0) {
    bridge_.log(LogLevel::info,
                "the program now trains, so its calls of a model until here do "
                "not count, and steps count from 0");
  }
}

std::string ModelCalls::close(std::int64_t models) {
  const State state = state_.exchange(State::off);
  interpose::light_steps.counts_calls = false;
  if (state == State::undecided && uncounted_ > 0 && !program_.has_made_optimizer()) {
    return c10::str("saw no training, and only ", uncounted_.load(),
                    uncounted_ == 1 ? " call" : " calls",
                    " of a model. In eval() mode and without gradients, each call is a step.");
  }
  if (state != State::counting) return "";
  bridge_.deferring([this] { end_call(); });
  if (has_parts_) models = 1;  // the modules of a class that is not known each count as one
  std::string text = c10::str(
      "saw no training, so the steps are ", calls_.load(), calls_ == 1 ? " call" : " calls", " of ",
      models > 1 ? c10::str(models, " models, whose times are given together.") : "a model.");
  if (elsewhere_ > 0) {
    text += c10::str(" They are those of one thread at a time; other threads made ",
                     elsewhere_.load(), " more.");
  }
  return text;
}

}  // namespace looptap::infer
