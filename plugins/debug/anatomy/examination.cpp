#include "debug/anatomy/examination.hpp"

#include <ranges>

#include "debug/anatomy/operators.hpp"
#include "support/stacks/stacks.hpp"

namespace looptap::anatomy {

static bool compares_with_data(const Call& call) {
  const auto is_target = [](const Operand& each) {
    return each.source == Source::data && elements_of(each.shape) > 1;
  };
  return (is_loss(call.name) || is_one_of(call.name, {"eq", "ne", "sub", "gather", "index"})) &&
         call.reads(Source::activation) && std::ranges::any_of(call.inputs, is_target);
}

Examination::Examination(const Tape& tape, const looptap_stacks& stacks, std::string language)
    : tape(tape), language(std::move(language)), stacks_(stacks) {
  for (const Call& call : tape.calls | std::views::reverse) {
    if (!call.is_operator()) continue;
    Fate& own = fates_[&call];
    // An autograd function shows no result, so it may be differentiated.
    const bool is_opaque = call.has_gradients && call.results.empty() && !call.inputs.empty() &&
                           call.inputs.front().name.empty();
    own.feeds_training = own.feeds_training || call.is_differentiated || is_opaque;
    own.reaches_number = own.reaches_number ||
                         (!call.results.empty() && elements_of(call.results.front().shape) == 1);
    own.is_scored = own.is_scored || (own.reaches_number && compares_with_data(call));
    const Fate result = own;
    for (const Operand& input : call.inputs) {
      if (input.writer == nullptr) continue;
      Fate& earlier = fates_[input.writer];
      earlier.feeds_training = earlier.feeds_training || result.feeds_training;
      earlier.reaches_number = earlier.reaches_number || result.reaches_number;
      earlier.is_scored = earlier.is_scored || result.is_scored;
      earlier.reaches_layer =
          earlier.reaches_layer ||
          (input.has_gradient && (result.reaches_layer || call.weight != nullptr));
      earlier.reaches_trained_layer =
          earlier.reaches_trained_layer ||
          (input.has_gradient && (result.reaches_trained_layer || call.is_trained_layer()));
      earlier.is_normalised = earlier.is_normalised || call.name.ends_with("_norm");
    }
  }
}

Fate Examination::fate_of(const Call& call) const {
  // A view has no storage of its own to follow.
  const bool is_alias =
      call.is_view && !call.inputs.empty() && call.inputs.front().writer != nullptr;
  return fates_.at(is_alias ? call.inputs.front().writer : &call);
}

const std::vector<looptap_frame>& Examination::frames_of(const Call& call) {
  const auto [entry, is_new] = frames_.try_emplace(call.stack.data());
  if (is_new) entry->second = looptap::frames_of(stacks_, call.stack);
  return entry->second;
}

static std::string place_of(const looptap_frame& frame) {
  const std::string line = source_line(frame);
  return line.empty() ? frame.function : line;
}

std::string Examination::line_of(const Call& call) {
  const looptap_frame* own = innermost_own(frames_of(call));
  return own != nullptr ? place_of(*own) : "";
}

std::string Examination::loop_line_of(const Call& call) {
  for (const looptap_frame& frame : frames_of(call)) {
    if (is_users(frame) && !is_forward(frame)) return place_of(frame);
  }
  return line_of(call);
}

bool is_forward(const looptap_frame& frame) {
  const std::string_view function = frame.function;
  return function == "forward" || function.ends_with("::forward") || function.ends_with(".forward");
}

const char* mode_name(std::int32_t mode) { return mode < 0 ? "" : mode == 0 ? "eval" : "training"; }

}  // namespace looptap::anatomy
