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

/// For a tensor that has turned out bad.
Origin origin_in(const Write& write) {
  const std::int64_t now = state().batch;
  const std::int64_t first_light = interpose::light_steps.first_batch;
  const bool follows_light_steps = first_light >= 0 && now <= interpose::light_steps.batch;
  if (!follows_light_steps || any(write.counts) || write.batch >= first_light) {
    return {.kind = LOOPTAP_ORIGIN_WRITE,
            .place = write.place,
            .batch = write.batch >= 0 ? write.batch : now,
            .counts = write.counts};
  }
  // A large write of the full step before them was not scanned either.
  const std::int64_t first = std::max<std::int64_t>(first_light - 1, 0);
  return {.kind = LOOPTAP_ORIGIN_WRITE,
          .place = write.usual,
          .batch = std::max(now - 1, first),
          .is_inexact = true,
          .first_batch = first};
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
      Write write =
          known != before.end() ? known->second : Write{tensor.storage().getWeakStorageImpl()};
      if (known == before.end() && tensors == &buffers && tensor.is_cpu())
        without_failing(
            [&, &values = tensor] { write.began_with_nans = count_now(values).nan > 0; });
      all.writes.emplace(storage_of(tensor), std::move(write));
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
  // Most tensors are results, which have no autograd data of their own or are no leaves. Only in a
  // light step can a buffer have been spoilt unnoticed.
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  const bool is_leaf = meta != nullptr && meta->requires_grad_ && !meta->grad_fn_;
  const bool is_light = interpose::is_light();
  if ((!is_leaf && !is_light) || !tensor.has_storage() || Busy::is_busy) return;
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.writes.find(tensor.unsafe_storage().unsafeGetStorageImpl());
  if (all.freed || all.has_loop_ended || found == all.writes.end() || device::is_off_limits())
    return;
  const Write& write = found->second;
  const WeakTensors& kind = is_leaf ? all.parameters : all.buffers;
  const auto watched = std::ranges::find(kind, &tensor, &WeakTensor::address);
  if (watched == kind.end() || (write.batch < 0 && !is_light) || any(write.counts) ||
      write.began_with_nans)
    return;
  const Busy busy;
  without_failing([&] {
    // No Tensor can be made of one that has no owner, so this is a twin of it.
    const OwnOperators own;
    const at::Tensor twin(tensor.shallow_copy_and_detach(c10::VariableVersion(0), true));
    const Counts held = count_now(twin);
    if (is_leaf ? !any(held) : held.nan == 0) return;
    note_trip();
    all.freed = std::make_shared<Origin>(origin_in(write));
    all.freed->tensor = (is_leaf ? "the parameter " : "the buffer ") + watched->name();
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
      Origin origin = origin_in(write);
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
