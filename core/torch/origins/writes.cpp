// Remembers which operator wrote to each watched parameter and buffer.
#include "torch/device/accelerator.hpp"
#include "torch/origins/state.hpp"
#include "torch/origins/tracing.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::origins {
namespace {

/// `values` are, or are about to become, a part of the storage that `write` is about.
void note_write(Write& write, const at::TensorBase& values, const Wanted& want) {
  // A larger one is left for the next forward pass to reveal, which reads it anyway.
  constexpr std::int64_t small = 4096;
  const bool scans = want.scan_of(values) == Wanted::Scan::now &&
                     (values.numel() <= small || interpose::is_light() ||
                      (want.flags & LOOPTAP_TRACE_OPERATORS) != 0);
  const Busy busy;
  const Counts counts = scans ? count_now(at::Tensor(values)) : Counts();
  state().has_bad_write = state().has_bad_write || has_new_kind(counts, write.counts);
  if (!scans || has_new_kind(counts, write.counts)) {
    if (scans || !any(write.counts)) write = {write.storage, this_place(), state().batch, counts};
    write.usual = write.place;
  } else if (!any(counts) && values.nbytes() == values.storage().nbytes()) {
    write = {.storage = write.storage, .usual = write.usual};
  }
  if (write.usual.site == nullptr) write.usual = this_place();
}

}  // namespace

void watch(std::vector<NamedModel> models, const WeakTensors& parameters,
           const WeakTensors& buffers) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  all.models = std::move(models);
  all.parameters = parameters;
  all.buffers = buffers;
  const auto before = std::exchange(all.writes, {});
  for (const WeakTensors* tensors : {&parameters, &buffers}) {
    for (const auto& [name, tensor] : living(*tensors)) {
      if (!tensor.has_storage()) continue;
      const auto known = before.find(storage_of(tensor));
      all.writes.emplace(storage_of(tensor), known != before.end()
                                                 ? known->second
                                                 : Write{tensor.storage().getWeakStorageImpl()});
    }
  }
}

bool is_watched(const at::TensorBase& tensor) {
  if (!is_plain(tensor)) return false;
  const std::scoped_lock lock(state().mutex);
  return state().writes.find(storage_of(tensor)) != state().writes.end();
}

void see_write(const at::TensorBase& tensor) {
  const Wanted want = wanted();
  if (!want || !is_plain(tensor)) return;
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.writes.find(storage_of(tensor));
  if (found != all.writes.end()) note_write(found->second, tensor, want);
}

void see_replacement(const at::TensorBase& tensor, const at::TensorBase& data) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.writes.find(storage_of(tensor));
  if (found == all.writes.end() || !data.has_storage()) return;
  if (tensor.storage().use_count() == 1) all.writes.erase(found);
  if (all.writes.size() > 2 * (all.parameters.size() + all.buffers.size())) {
    for (auto each = all.writes.begin(); each != all.writes.end();)
      each = each->second.storage.expired() ? all.writes.erase(each) : std::next(each);
  }
  Write& write = all.writes.emplace(storage_of(data), Write{data.storage().getWeakStorageImpl()})
                     .first->second;
  if (const Wanted want = wanted()) note_write(write, data, want);
}

void see_release(const c10::TensorImpl& tensor) noexcept {
  // Most tensors are results, which have no autograd data of their own or are no leaves.
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  if (meta == nullptr || !meta->requires_grad_ || meta->grad_fn_ || !tensor.has_storage() ||
      Busy::is_busy)
    return;
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  const auto write = all.writes.find(tensor.unsafe_storage().unsafeGetStorageImpl());
  if (all.freed || all.has_loop_ended || write == all.writes.end() || write->second.batch < 0 ||
      any(write->second.counts) || device::is_capturing())
    return;
  const auto watched = std::ranges::find(all.parameters, &tensor, &WeakTensor::address);
  if (watched == all.parameters.end()) return;
  const Busy busy;
  without_failing([&] {
    // No Tensor can be made of one that has no owner, so this is a twin of it.
    const OwnOperators own;
    const at::Tensor twin(tensor.shallow_copy_and_detach(c10::VariableVersion(0), true));
    const Counts held = count_now(twin);
    if (!any(held)) return;
    all.freed = std::make_shared<Origin>(Origin{
        .kind = LOOPTAP_ORIGIN_WRITE, .place = write->second.place, .batch = write->second.batch});
    all.freed->tensor = "the parameter " + watched->name();
    all.freed->held = held;
  });
}

OriginPointer origin_of_write(const at::Tensor& tensor) {
  const State& all = state();
  const auto found = all.writes.find(storage_of(tensor));
  if (found == all.writes.end()) return nullptr;
  const Write& write = found->second;
  for (const WeakTensors* tensors : {&all.parameters, &all.buffers}) {
    for (const auto& [name, watched] : living(*tensors)) {
      const Counts held = storage_of(watched) == storage_of(tensor) ? count_now(watched) : Counts();
      if (!any(held)) continue;
      Origin origin{.kind = LOOPTAP_ORIGIN_WRITE,
                    .place = write.place,
                    .batch = write.batch >= 0 ? write.batch : all.batch,
                    .counts = write.counts};
      const std::int64_t first_light = interpose::light_steps.first_batch;
      const bool follows_light_steps =
          first_light >= 0 && all.batch <= interpose::light_steps.batch;
      if (follows_light_steps && !any(write.counts) && write.batch < first_light) {
        origin.place = write.usual;
        origin.is_inexact = true;
        origin.first_batch = std::max(first_light - 1, std::int64_t{0});
        origin.batch = std::max(all.batch - 1, origin.first_batch);
      }
      // The operator that wrote them may only have passed on what an earlier one had made.
      const Provenance::Entry* made = all.storages.find(key_of(storage_of(tensor)));
      if (made != nullptr && made->origin->kind == LOOPTAP_ORIGIN_RESULT &&
          made->origin->place.node == 0)
        origin = *made->origin;
      origin.tensor = c10::str(tensors == &all.buffers ? "the buffer " : "the parameter ", name);
      origin.held = held;
      return std::make_shared<Origin>(std::move(origin));
    }
  }
  return nullptr;
}

}  // namespace looptap::origins
