// The facts that the anatomy plugin records. docs/formats.md describes them.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace looptap::anatomy {

using Shape = std::vector<std::int64_t>;

inline std::int64_t elements_of(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// Of a sample of a tensor's finite values. With a `count` of 0, none was taken.
struct Values {
  std::int64_t count = 0;
  double least = 0;
  double greatest = 0;
  double mean = 0;
  double deviation = 0;
  double commonest = 0;
  double commonest_share = 0;
  // The means over the sample's rows, which run along the dimension that the operator works on.
  double row_sum = 0;
  double row_log_sum_exp = 0;
  std::int64_t digest = 0;

  double magnitude() const { return std::hypot(mean, deviation); }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Values, count, least, greatest, mean, deviation,
                                                commonest, commonest_share, row_sum,
                                                row_log_sum_exp, digest)

// ---- The topic `loss_graphs` ----

struct GraphInput {
  std::string name;  // in the operator's schema
  Shape shape;
  bool has_gradient = false;
  std::int64_t from = -1;  // the index of the operator that made it, if that is in the list
  std::string parameter;
  Values values{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GraphInput, name, shape, has_gradient, from,
                                                parameter, values)

struct GraphOperator {
  std::string name;  // without "aten::"
  std::string line;
  std::string module;
  std::int64_t site = 0;  // the same for each call with the same stack
  bool is_layer = false;
  Shape shape;  // of its result
  std::map<std::string, double> numbers;
  std::vector<GraphInput> inputs;
  double value = NAN;  // of a loss that is one number

  double number(const std::string& key, double otherwise) const {
    return numbers.contains(key) ? numbers.at(key) : otherwise;
  }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GraphOperator, name, line, module, site, is_layer,
                                                shape, numbers, inputs, value)

/// The operators between a backward pass's loss and the last layers.
struct LossGraph {
  std::int64_t at_step = 0;
  std::int64_t rank = 0;
  std::string line;  // of the backward pass
  double value = NAN;
  std::vector<GraphOperator> operators;  // the loss first
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LossGraph, at_step, rank, line, value, operators)

// ---- The topic `forward_passes` ----

/// What a first layer is given.
struct LayerInput {
  std::string layer;  // its operator, as "linear"
  std::string module;
  std::int64_t parameter = 0;  // the `id` of its weight
  std::string line;
  Shape shape;
  bool is_floating = false;
  bool is_normalised = false;  // by this layer, or by the next operator
  Values values{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LayerInput, layer, module, parameter, line, shape,
                                                is_floating, is_normalised, values)

/// Calls of an operator that acts differently in training and in evaluation.
struct ModalCalls {
  std::string kind;  // "dropout" or "batch_norm"
  bool is_active = false;
  std::string module_mode;  // "training", "eval" or ""
  bool has_initial_statistics = false;
  std::string module;  // of the first
  std::string line;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ModalCalls, kind, is_active, module_mode,
                                                has_initial_statistics, module, line)

/// The passes of one kind that one model has made in one step, or before it.
struct ForwardPasses {
  std::int64_t at_step = 0;
  std::int64_t rank = 0;
  std::int64_t examination = 0;  // its first step
  std::string model;
  std::string mode;  // "training" or "eval"; "" outside all watched models
  bool has_graph = false;
  /// "trained", "feeds_training", "scored", "none" or "unknown"
  std::string use;
  bool is_updated = false;    // some of the weights that these passes use change meanwhile
  bool is_cut_short = false;  // the step had more operators than were examined
  std::int64_t calls = 0;     // of the layer that ran most often
  std::string line;
  std::vector<LayerInput> inputs;
  std::vector<ModalCalls> modal;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ForwardPasses, at_step, rank, examination, model,
                                                mode, has_graph, use, is_updated, is_cut_short,
                                                calls, line, inputs, modal)

// ---- The topic `call_orders` ----

struct OrderedCall {
  /// "backward", "zero_grad", "update", "clip", "unscale", "read" or "write"
  std::string call;
  std::string line;
  std::int64_t at_step = 0;
  std::int64_t site = 0;         // the same for each call with the same stack
  bool has_new_weights = false;  // a backward pass, against the first since the last update
  double limit = NAN;            // of a clip, if it is known
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(OrderedCall, call, line, at_step, site,
                                                has_new_weights, limit)

/// Of one examination.
struct CallSequence {
  std::int64_t at_step = 0;
  std::int64_t rank = 0;
  std::vector<OrderedCall> calls;
  /// The share of the trained parameters that no operator was seen to use, as in compiled code.
  double hidden_share = 0;
  std::string language;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CallSequence, at_step, rank, calls, hidden_share,
                                                language)

// ---- The topic `updates` ----

struct Update {
  std::int64_t at_step = 0;
  std::int64_t rank = 0;
  std::int64_t optimizer = -1;  // by hand
  std::string type;
  std::string line;
  double rate = NAN;    // the greatest of its groups'
  double change = NAN;  // the norm of the weights' change, over that of the weights
  bool has_changed = false;
  std::int64_t parameters = 0;
  // How many had a gradient other than zero: after the last backward pass, and at the update.
  std::int64_t given_gradients = 0;
  std::int64_t used_gradients = 0;
  std::int64_t gradient_digest = 0;
  std::vector<std::string> stale;   // whose gradient an earlier update had used
  std::vector<std::string> strays;  // that have no gradient, and are in no model
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Update, at_step, rank, optimizer, type, line, rate,
                                                change, has_changed, parameters, given_gradients,
                                                used_gradients, gradient_digest, stale, strays)

// ---- The topic `parameters` ----

/// A leaf that backward passes have reached. A later fact with its `id` replaces an earlier one.
struct Parameter {
  std::int64_t id = 0;
  std::int64_t rank = 0;
  std::string name;  // empty if it is in no watched model or optimizer
  Shape shape;
  std::int64_t optimizer = -1;
  std::string layer;  // the operator that uses it as a weight; empty if none was seen to
  std::string line;
  bool runs_in_model = false;  // inside a watched one's forward, or between trained layers
  bool runs_in_eval_mode = false;
  bool is_unregistered = false;  // it runs in a module that is in no watched model
  bool makes_targets = false;    // it is also applied to data that no trained layer has made
  bool is_last = false;          // no layer comes after it
  bool has_gradient = false;     // other than zero
  bool has_changed = false;
  bool has_equal_units = false;  // whenever it was seen
  bool is_zero = false;          // likewise
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;

  bool operator==(const Parameter&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Parameter, id, rank, name, shape, optimizer, layer,
                                                line, runs_in_model, runs_in_eval_mode,
                                                is_unregistered, makes_targets, is_last,
                                                has_gradient, has_changed, has_equal_units, is_zero,
                                                first_step, last_step)

// ---- The topic `weights`, in a job with several ranks ----

/// As a step's first backward pass begins.
struct Weights {
  std::int64_t at_step = 0;
  std::int64_t rank = 0;
  std::vector<std::string> names;
  std::vector<std::int64_t> digests;
  std::vector<double> values;  // a few, from all over
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Weights, at_step, rank, names, digests, values)

}  // namespace looptap::anatomy
