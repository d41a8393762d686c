// A finished tape, with what only its end can tell: what became of each result, and the source
// lines.
#pragma once

#include <looptap/plugin.hpp>

#include "debug/anatomy/tape.hpp"

namespace looptap::anatomy {

/// What becomes of a call's results, by way of any other calls.
struct Fate {
  bool feeds_training = false;  // they reach an operator that is differentiated
  bool reaches_number = false;  // a tensor of one element
  bool is_scored = false;       // they are compared with data, and that reaches a number
  bool reaches_layer = false;   // with gradients
  bool reaches_trained_layer = false;
  bool is_normalised = false;  // by the next operator
};

/// Making it and using it is too slow for the loop's thread.
class Examination {
 public:
  Examination(const Tape& tape, const looptap_stacks& stacks, std::string language);

  const Tape& tape;
  const std::string language;

  std::int64_t first_step() const { return tape.calls.front().step; }
  Fate fate_of(const Call& call) const;
  /// Innermost first.
  const std::vector<looptap_frame>& frames_of(const Call& call);
  /// The program's innermost line, as "train.cpp:41"; or its function; or "".
  std::string line_of(const Call& call);
  /// The same outside all forward functions, where the loop calls its model.
  std::string loop_line_of(const Call& call);

 private:
  const looptap_stacks& stacks_;
  std::unordered_map<const Call*, Fate> fates_;
  std::unordered_map<const void*, std::vector<looptap_frame>> frames_;
};

bool is_forward(const looptap_frame& frame);
/// "", "eval" or "training".
const char* mode_name(std::int32_t mode);

// Each of these gives the facts of one topic.
std::vector<LossGraph> loss_graphs_of(Examination& examination);
CallSequence call_order_of(Examination& examination);
/// `id_of` gives a weight's number.
std::vector<ForwardPasses> forward_passes_of(Examination& examination,
                                             const std::function<std::int64_t(const Leaf&)>& id_of);
std::vector<Update> updates_of(Examination& examination);
std::vector<Weights> weights_of(const Examination& examination);

}  // namespace looptap::anatomy
