// Scans each result that records a gradient, as its operator makes it.
#include <ATen/SequenceNumber.h>
#include <ATen/ops/aminmax.h>
#include <torch/csrc/autograd/functions/tensor.h>

#include <array>
#include <cmath>

#include "torch/hooks/attachment.hpp"
#include "torch/origins/risk.hpp"
#include "torch/origins/state.hpp"
#include "torch/tensors/graph.hpp"
#include "torch/tensors/reductions.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::origins {
namespace {

using Inputs = c10::SmallVector<at::Tensor, 4>;

/// The tensors that one thread's operators have last used. A node does not keep its inputs, and
/// they are needed only if its result turns out bad.
class RecentInputs {
 public:
  void add(const at::Tensor& input) {
    entries_[next_++ % entries_.size()] = {WeakImpl(input.getIntrusivePtr()),
                                           at::sequence_number::peek()};
  }
  /// Without those that the operator has overwritten.
  Inputs of(const Node& node, const at::Tensor& result) const {
    Inputs inputs;
    for (std::size_t i = next_; i < next_ + entries_.size(); ++i) {
      const auto& entry = entries_[i % entries_.size()];
      if (!entry || entry->next_node <= node.sequence_nr()) continue;
      at::Tensor input(entry->tensor.lock());
      const bool is_overwritten = input.defined() && input.has_storage() && !result.is_view() &&
                                  storage_of(input) == storage_of(result);
      if (input.defined() && !is_overwritten && !input.is_same(result))
        inputs.push_back(std::move(input));
    }
    return inputs;
  }

 private:
  using WeakImpl = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  struct Entry {
    WeakImpl tensor;
    std::uint64_t next_node;  // so it is an input of the node before that
  };
  std::array<std::optional<Entry>, 8> entries_;
  std::size_t next_ = 0;
};

RecentInputs& recent_inputs() { return base::per_thread<RecentInputs>(); }

/// An operator that changes a view in place is wrapped in a node that stands for the whole base.
const torch::autograd::CopySlices* as_slice_update(const at::Tensor& result, const Node& node) {
  using torch::autograd::CopySlices;
  return result._version() > 0 && typeid(node) == typeid(CopySlices)
             ? static_cast<const CopySlices*>(&node)
             : nullptr;
}

/// The rest of the base may not have been written yet.
at::Tensor written_part(const at::Tensor& base, const torch::autograd::CopySlices& update) {
  if (update.view_fn || base.layout() != at::kStrided) return base;
  const Busy busy;
  const OwnOperators own;
  return base.as_strided(update.view.sizes(), update.view.strides(), update.view.storage_offset());
}

Provenance::Keys inputs_of(const Node& node) {
  Provenance::Keys keys;
  for (const torch::autograd::Edge& edge : node.next_edges()) {
    if (edge.function) keys.emplace_back(id_of(*edge.function), edge.input_nr);
  }
  return keys;
}

/// Whether the operator only puts values in place, as models do to mask.
bool fills(std::string_view node) {
  static constexpr std::array starts{"MaskedFill",
                                     "MaskedScatter",
                                     "Where",
                                     "Fill",
                                     "IndexFill",
                                     "IndexPut",
                                     "Scatter",
                                     "ConstantPad",
                                     "Threshold",
                                     "CopyBack",
                                     "torch::autograd::CopyBack"};
  return std::ranges::any_of(starts, [&](const char* it) { return node.starts_with(it); });
}

bool is_only_negative_infinity(const Counts& counts) {
  return counts.nan == 0 && counts.positive_infinity == 0;
}

looptap_input range_of(const at::Tensor& input) {
  if (input.layout() != at::kStrided || input.is_nested() || input.is_complex() ||
      input.numel() == 0 || input.element_size() == 1 || input.is_meta())
    return {{}, NAN, NAN};
  const auto [least, greatest] = at::aminmax(input);
  return {{}, least.item<double>(), greatest.item<double>()};
}

void blame_input(Origin& origin, const Counts& given, bool records_gradient) {
  origin.kind = records_gradient ? LOOPTAP_ORIGIN_INPUT : LOOPTAP_ORIGIN_DATA;
  origin.is_mask = origin.is_mask ||
                   (is_only_negative_infinity(given) && is_only_negative_infinity(origin.counts));
  origin.counts = given;
  // A result may have left the graph on its way here, as a generator's does.
  const auto suspect = std::ranges::find_if(state().recent, [&](const OriginPointer& each) {
    return each->batch == origin.batch && !each->is_handled && !each->is_mask && !each->was_given();
  });
  if (suspect != state().recent.end()) origin.earlier = *suspect;
}

struct Result {
  Provenance::Key key;
  Provenance::Keys inputs;
  bool is_scalar = false;
  bool is_part = false;  // of a tensor whose other values stay as they were
};

void judge(const Result& result, const Counts& counts, c10::function_ref<OriginPointer()> make) {
  Provenance& results = state().results;
  if (!any(counts)) {
    results.mark_handled(result.inputs);
    const Provenance::Entry* rest =
        result.is_part && !result.inputs.empty() ? results.find(result.inputs.front()) : nullptr;
    if (rest != nullptr) results.set(result.key, *rest);
    return;
  }
  const OriginPointer origin = results.origin_for(counts, result.inputs, make);
  origin->has_reached_scalar = result.is_scalar && !is_only_negative_infinity(counts);
  results.set(result.key, {counts, origin});
  state().has_bad_results = true;
  if (!is_only_negative_infinity(counts)) state().has_worse_than_masks = true;
  note_recent(origin);
}

Origin origin_at(const Place& place, const Node& node, const Counts& counts) {
  Origin origin{.place = place, .batch = state().batch, .counts = counts, .node = node.name()};
  origin.is_mask = counts.nan == 0 && fills(origin.node);
  return origin;
}

/// It has to be of results that were scanned, or else a built-in module's view of its parameter.
bool is_sure_to_be_sound(const at::Tensor& result, const Node& node) {
  if (state().has_bad_results.load(std::memory_order_relaxed) || !is_harmless(node)) return false;
  const bool may_be_leaf = hooks::running_module != nullptr && result.is_view();
  return std::ranges::all_of(node.next_edges(), [&](const torch::autograd::Edge& edge) {
    return edge.function && (may_be_leaf || edge.function->sequence_nr() != UINT64_MAX);
  });
}

Place place_of(const Node& node) {
  Place place = this_place(id_of(node));
  for (const torch::autograd::Edge& edge : node.next_edges()) {
    if (const at::Tensor* leaf = leaf_of(edge.function.get()))
      place.parameter = leaf->unsafeGetTensorImpl();
  }
  return place;
}

void judge_now(const Result& seen, const Counts& counts, const at::Tensor& result,
               const Place& place, const Node& node) {
  const State& all = state();
  judge(seen, counts, [&] {
    // The operators inside a function of the program's own record no gradients.
    const Provenance::Entry* inner = all.storages.find(key_of(storage_of(result)));
    if (inner != nullptr && !seen.is_part &&
        (node.name().starts_with(own_function) || is_of_script(node.name())))
      return inner->origin;
    const Inputs inputs = recent_inputs().of(node, result);
    OriginPointer origin = new_origin(origin_at(place, node, counts), inputs);
    if (!interpose::is_light() || (origin->kind != LOOPTAP_ORIGIN_INPUT && !inputs.empty()))
      return origin;
    // A light step lets the NaNs of a weight pass until they reach an operator that it scans.
    for (const at::Tensor& leaf : leaves_under(result)) {
      if (OriginPointer write = any(count_now(leaf)) ? origin_of_write(leaf) : nullptr)
        return write;
    }
    return origin;
  });
  // So that it is known after detach() too.
  if (const Provenance::Entry* entry = any(counts) ? all.results.find(seen.key) : nullptr)
    note_in_storage(result, counts, entry->origin);
}

/// Starts kernels whose results are read only if the loss turns out bad.
void defer(Result result, const at::Tensor& values, Origin origin, const Inputs& inputs,
           const Wanted& want) {
  constexpr std::size_t most_deferred = 100'000;
  if (state().deferred.size() >= most_deferred) state().deferred.clear();
  const OwnOperators own;
  std::vector<at::Tensor> rows = screen({values});
  for (const at::Tensor& input : inputs) {
    if (!input.requires_grad() && want.scan_of(input) == Wanted::Scan::later)
      rows.push_back(screen({input}).front());
  }
  const auto later = [result = std::move(result), made = std::move(origin)](auto counts) {
    judge(result, counts.front(), [&] {
      auto found = std::make_shared<Origin>(made);
      found->counts = counts.front();
      found->is_mask = found->counts.nan == 0 && fills(found->node);
      const auto given = std::ranges::find_if(counts.subspan(1), any);
      if (given != counts.end()) blame_input(*found, *given, false);
      return found;
    });
  };
  state().deferred.push_back({std::move(rows), later});
}

}  // namespace

OriginPointer new_origin(Origin made, c10::ArrayRef<at::Tensor> inputs) {
  const OwnOperators own;
  const State& all = state();
  auto origin = std::make_shared<Origin>(std::move(made));
  if (origin->is_mask) return origin;
  const std::size_t known = origin->inputs.size();
  for (const at::Tensor& input : inputs) origin->inputs.push_back({count_now(input), NAN, NAN});
  bool has_bad_input = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Counts& given = origin->inputs[known + i].counts;
    const at::Tensor& input = inputs[i];
    has_bad_input = has_bad_input || any(given);
    // An input that has an origin is a mask, or the caller would have taken that origin.
    if (!any(given) || (input.grad_fn() &&
                        all.results.find({id_of(*input.grad_fn()), input.output_nr()}) != nullptr))
      continue;
    const Provenance::Entry* stored = all.storages.find(key_of(storage_of(input)));
    if (stored != nullptr && stored->origin->is_mask && has_new_kind(origin->counts, given)) {
      origin->earlier = stored->origin;
      continue;
    }
    if (!is_only_negative_infinity(given) || input.requires_grad()) {
      if (OriginPointer write = origin_of_write(input)) return write;
    }
    if (stored != nullptr) return stored->origin;
    blame_input(*origin, given, input.requires_grad());
    return origin;
  }
  for (std::size_t i = 0; i < inputs.size() && !has_bad_input; ++i)
    origin->inputs[known + i] = range_of(inputs[i]);
  return origin;
}

void note_in_storage(const at::Tensor& tensor, const Counts& counts, const OriginPointer& origin) {
  using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
  if (!tensor.has_storage()) return;
  state().storages.set(
      key_of(storage_of(tensor)),
      {counts, origin, std::make_shared<WeakStorage>(tensor.storage().getWeakStorageImpl())});
}

at::Tensor new_values(const at::Tensor& result, const Node& node) {
  if (!is_plain(result) || (result.is_view() && result._base().requires_grad())) return {};
  const auto* update = as_slice_update(result, node);
  return update != nullptr ? written_part(result, *update) : result;
}

void note_place_if_new(const Node& node) {
  if (!wanted()) return;
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  if (all.usual_places.knows(node)) return;
  without_failing(
      [&] { all.usual_places.add(node, node.sequence_nr() - alerts.first_node, place_of(node)); });
}

bool reads_bad_result(const Node& node) {
  const State& all = state();
  if (!all.has_bad_results.load(std::memory_order_relaxed)) return false;
  const std::scoped_lock lock(state().mutex);
  return all.results.has_any(inputs_of(node));
}

void see_input(const at::Tensor& input, bool is_base) {
  if (!is_base && wanted() && input.defined() && is_plain(input)) recent_inputs().add(input);
}

void see_result(const at::Tensor& result, const Node& node, std::uint32_t output) {
  const Wanted want = wanted();
  const Wanted::Scan scan = want ? want.scan_of(result) : Wanted::Scan::never;
  if (scan == Wanted::Scan::never ||
      (scan == Wanted::Scan::now && is_sure_to_be_sound(result, node)))
    return;
  const Place place = place_of(node);
  const auto* update = as_slice_update(result, node);
  const Node& made_by = update != nullptr && update->fn ? *update->fn : node;
  const at::Tensor part = update != nullptr ? written_part(result, *update) : at::Tensor();
  const at::Tensor& values = update != nullptr ? part : result;
  const bool only_views = result.is_view() && result._base().requires_grad();
  Counts counts = scan == Wanted::Scan::now && !only_views ? want.count(values) : Counts();

  State& all = state();
  const std::scoped_lock lock(all.mutex);
  all.places.add(place);
  if (!interpose::is_light())
    all.usual_places.add(node, node.sequence_nr() - alerts.first_node, place);
  if (scan == Wanted::Scan::now && !any(counts) && all.results.empty()) return;
  const Result seen{{place.node, output}, inputs_of(node), result.numel() == 1, update != nullptr};
  if (scan == Wanted::Scan::now && only_views && all.results.has_any(seen.inputs))
    counts = want.count(values);
  const Busy busy;
  want.hook->as_own_time([&] {
    without_failing([&] {
      if (scan == Wanted::Scan::later && only_views)
        return pass_on_later(all.results, seen.inputs, seen.key);
      if (scan == Wanted::Scan::later) {
        return defer(seen, values, origin_at(place, made_by, {}),
                     recent_inputs().of(made_by, result), want);
      }
      judge_now(seen, counts, result, place, made_by);
    });
  });
}

}  // namespace looptap::origins
