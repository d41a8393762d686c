// The calls of one examination, each with where its tensors came from.
#pragma once

#include <array>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "debug/anatomy/samples.hpp"

namespace looptap::anatomy {

struct Call;

/// What a tensor is made of.
enum class Source : std::uint8_t { data, weights, activation };

/// A parameter, or another tensor that requires gradients.
struct Leaf {
  std::uint64_t address;
  std::string name;
  Shape shape;
  std::int64_t optimizer = -1;
  bool is_weight = false;       // and not an input whose gradient is wanted
  bool has_units_last = false;  // as in `x.mm(weight)`; usually they are its first dimension
  int passes_since_update = 0;
};

struct Operand {
  std::string_view name{};
  Shape shape;
  bool is_floating = false;
  bool has_gradient = false;
  bool is_gradient = false;  // a parameter's, or a view of that
  Source source = Source::data;
  std::uint64_t node = 0;
  Leaf* leaf = nullptr;    // that it is; or for weights, the first that it is made of
  Call* writer = nullptr;  // that last wrote to its storage
  Call* maker = nullptr;   // of its node
  const Sample* sample = nullptr;

  // For the leaves of a pass, and the parameters of an update.
  bool holds_gradient = false;
  const Sample* gradient = nullptr;
};

struct Call {
  std::uint32_t kind = 0;
  std::int64_t step = 0;
  std::string_view name;  // without "aten::"
  std::span<const std::uintptr_t> stack;
  std::string_view module;  // empty outside all watched models
  std::string_view model;
  std::int32_t model_mode = -1;  // its own, or else that of the call which made its input
  std::int32_t module_mode = -1;
  bool is_in_unwatched_module = false;
  bool has_gradients = false;
  bool has_soft_labels = false;  // its target has a probability for each class
  bool is_view = false;
  bool is_in_place = false;
  bool follows_gap = false;  // operators before it are missing
  std::vector<Operand> inputs{};
  std::vector<Operand> results{};
  std::vector<std::pair<std::string_view, double>> numbers{};
  Leaf* weight = nullptr;          // if it is a layer, which applies weights to something else
  const Operand* datum = nullptr;  // what it is given, if it is a first layer
  bool is_differentiated = false;  // a backward pass has reached its node

  bool follows_trained = false;  // its gradients go on to a layer that an optimizer holds

  bool is_trained_layer() const { return weight != nullptr && weight->optimizer >= 0; }
  bool passes_on_trained() const { return follows_trained || is_trained_layer(); }
  std::int64_t site() const { return reinterpret_cast<std::intptr_t>(stack.data()); }
  bool is_operator() const { return kind == LOOPTAP_CALL_OPERATOR; }
  bool has_graph() const { return !results.empty() && results.front().node != 0; }
  bool reads(Source source) const;
  double number(std::string_view key, double otherwise) const;
  const Operand* input(std::string_view key) const;
};

/// The loop's thread fills it. Any thread may read it, once its samples have arrived.
class Tape {
 public:
  explicit Tape(const looptap_tensors& table) : samples(table), table_(table) {}

  void add(const looptap_call& shown);
  /// Operators have not been shown for a while.
  void note_gap();

  std::deque<Call> calls;
  std::deque<Leaf> leaves;
  Samples samples;

 private:
  struct Contents {
    Source source = Source::data;
    Leaf* leaf = nullptr;
    Call* writer = nullptr;
  };

  std::string_view intern(std::string_view text) { return *texts_.emplace(text).first; }
  Operand operand_of(const looptap_operand& shown, std::string_view call);
  Leaf* leaf_of(const looptap_operand& shown, const Operand& operand);
  void add_operator(Call& call, const looptap_call& shown);
  void note_results(Call& call, const looptap_call& shown);
  void sample_operator(Call& call, std::span<const looptap_tensor* const> inputs);
  bool follows(const looptap_operand& leaf);
  void add_losses(Call& call, const looptap_call& shown);
  void add_pass_or_update(Call& call, const looptap_call& shown);

  const looptap_tensors& table_;
  std::unordered_set<std::string> texts_;
  std::unordered_map<std::uint64_t, Leaf*> by_address_;
  std::unordered_map<std::uint64_t, Contents> storages_;
  std::unordered_set<std::uint64_t> gradient_storages_;
  std::unordered_map<std::uint64_t, Call*> by_node_;
  std::map<std::tuple<const Leaf*, std::int64_t, bool>, int> inputs_sampled_;
  std::array<std::unordered_set<std::uint64_t>, 2> followed_;
  bool has_gap_ = false;
};

}  // namespace looptap::anatomy
