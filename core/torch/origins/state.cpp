#include "torch/origins/state.hpp"

#include <ATen/SequenceNumber.h>
#include <pthread.h>

#include <array>

#include "torch/device/accelerator.hpp"
#include "torch/hooks/module_events.hpp"
#include "torch/origins/tracing.hpp"
#include "torch/tensors/reductions.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::origins {
namespace {

constinit std::array<std::atomic<const bridge::TensorHook*>, 4> hook_slots{};

constexpr interpose::Observer observer{.after_listing_callbacks = observe_operator,
                                       .before_input = see_input,
                                       .after_result = see_result,
                                       .after_gradients = see_gradients,
                                       .after_write = see_write,
                                       .before_replacement = see_replacement,
                                       .before_release = see_release,
                                       .around_pass = follow_pass};

/// The storages that a thread has last found sound. Many results are views of the one before.
class SoundStorages {
 public:
  bool has(const at::Tensor& tensor) const {
    return std::ranges::any_of(entries_, [&](const auto& each) {
      return each && each->storage._unsafe_get_target() == storage_of(tensor) &&
             each->version == tensor._version();
    });
  }
  void add(const at::Tensor& tensor) {
    if (tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes())
      entries_[next_++ % entries_.size()] = {tensor.storage().getWeakStorageImpl(),
                                             tensor._version()};
  }

 private:
  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::int64_t version;
  };
  std::array<std::optional<Entry>, 4> entries_;
  std::size_t next_ = 0;
};

/// Whether it is worth a report if nothing has used it.
bool stands_out(const Origin& origin, bool is_old) {
  if (origin.is_handled) return false;
  return origin.has_reached_scalar ||
         (is_old && origin.has_led_to_nan && !origin.was_given() && !origin.is_mask);
}

}  // namespace

State& make_state() {
  static State* const instance = [] {
    // Another thread may hold the lock at a fork, and the child has no such thread.
    pthread_atfork(nullptr, nullptr, [] {
      interpose::set_observer(interpose::Layer::values, nullptr, nullptr);
      for (auto& slot : hook_slots) slot = nullptr;
    });
    return new State;  // never freed: a run may close during exit()
  }();
  return *(made_state = instance);
}

// ---- Hooks ----

void add_hook(std::shared_ptr<bridge::TensorHook> hook) {
  // Never freed, since another thread may be looking at a hook as it is removed.
  static auto* const kept = new std::vector<std::shared_ptr<bridge::TensorHook>>;
  const std::scoped_lock lock(state().mutex);
  auto* const slot = std::ranges::find(hook_slots, nullptr, [](auto& it) { return it.load(); });
  if (slot == hook_slots.end())
    throw Error(c10::str("at most ", hook_slots.size(), " hooks can trace NaNs at once"));
  *slot = kept->emplace_back(std::move(hook)).get();
  interpose::set_observer(interpose::Layer::values, &observer, &tripwires);
}

void remove_hook(const bridge::TensorHook& hook) noexcept {
  if (!is_wanted()) return;  // a forked child
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  for (auto& slot : hook_slots) {
    if (slot == &hook) slot = nullptr;
  }
  if (std::ranges::any_of(hook_slots, [](auto& it) { return it.load() != nullptr; })) return;
  interpose::set_observer(interpose::Layer::values, nullptr, nullptr);
  watch({}, {}, {});
  for (Provenance* each : {&all.results, &all.gradients, &all.storages}) each->clear();
  all.usual_places.clear();
  all.recent.clear();
  all.deferred.clear();
  all.unused = all.freed = nullptr;
  all.has_bad_write = false;
}

Wanted wanted() {
  Wanted all;
  if (Busy::is_busy) return all;
  for (const auto& slot : hook_slots) {
    const bridge::TensorHook* hook = slot.load(std::memory_order_acquire);
    if (hook == nullptr || !hook->is_tracing.load(std::memory_order_relaxed)) continue;
    if (all.hook == nullptr) all.hook = hook;
    all.flags |= hook->moments;
  }
  return all;
}

void tell_hooks_of_pass() {
  for (const auto& slot : hook_slots) {
    if (const bridge::TensorHook* hook = slot.load(std::memory_order_acquire))
      hooks::send(*hook, LOOPTAP_ON_BACKWARD_END, {});
  }
}

// ---- Scanning ----

Wanted::Scan Wanted::scan_of(const at::TensorBase& tensor) const {
  if (!tensor.defined() || !(tensor.is_floating_point() || tensor.is_complex())) return Scan::never;
  if (!is_plain(tensor)) return Scan::never;
  if (tensor.is_cpu()) return Scan::now;
  if (!device::is_accelerator(tensor.device()) ||
      (flags & (LOOPTAP_TRACE_ON_DEVICE | LOOPTAP_TRACE_OPERATORS)) == 0)
    return Scan::never;
  device::note_in_use(tensor.device());
  if (device::is_off_limits()) return Scan::never;
  if ((flags & LOOPTAP_TRACE_OPERATORS) != 0) return Scan::now;
  return can_screen(tensor) && tensor.numel() > 0 ? Scan::later : Scan::never;
}

Counts Wanted::count(const at::Tensor& tensor) const {
  // Below this, charging the time to looptap would take as long as the scan.
  constexpr std::int64_t large = 16'384;
  const Busy busy;
  if (tensor.is_cpu() && tensor.numel() < large) return count_now(tensor);
  auto& sound = base::per_thread<SoundStorages>();
  const bool has_version = tensor.has_storage() && !tensor.is_inference() && !tensor.is_nested();
  if (has_version && sound.has(tensor)) return {};
  Counts counts{};
  hook->as_own_time([&] { counts = count_now(tensor); });
  if (has_version && !any(counts)) sound.add(tensor);
  return counts;
}

Place this_place(NodeId node) { return {node, stacks::here(), hooks::running_module}; }

void read_deferred() {
  const std::vector<State::Deferred> all = std::exchange(state().deferred, {});
  std::vector<at::Tensor> rows;
  for (const State::Deferred& each : all)
    rows.insert(rows.end(), each.rows.begin(), each.rows.end());
  if (rows.empty()) return;
  const std::vector<Counts> counts = read_screened(rows);
  std::span<const Counts> rest(counts);
  for (const State::Deferred& each : all) {
    each.judge(rest.first(each.rows.size()));
    rest = rest.subspan(each.rows.size());
  }
}

void pass_on_later(Provenance& provenance, const Provenance::Keys& from, Provenance::Key to) {
  state().deferred.push_back({{}, [&provenance, from, to](auto /*counts*/) {
                                for (const Provenance::Key& key : from) {
                                  if (const Provenance::Entry* entry = provenance.find(key))
                                    provenance.set(to, *entry);
                                }
                              }});
}

// ---- Steps ----

void note_recent(const OriginPointer& origin) {
  constexpr std::size_t most = 1000;
  std::vector<OriginPointer>& recent = state().recent;
  if (recent.size() < most && std::ranges::count(recent, origin) == 0) recent.push_back(origin);
}

void note_trip() {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  alerts.has_tripped = true;
  if (interpose::is_light()) all.batch = interpose::light_steps.batch;
}

void begin_step(std::int64_t batch) {
  const std::scoped_lock lock(state().mutex);
  state().has_loop_ended = false;
  state().batch = batch;
}

void end_step(bool is_last) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  all.has_loop_ended = is_last;
  // The first operator of the next step may have run already, so the newest get a step's grace.
  const auto is_old = [&](const OriginPointer& origin) {
    return is_last || origin->batch < all.batch;
  };
  const auto found = std::ranges::find_if(
      all.recent, [&](const OriginPointer& each) { return stands_out(*each, is_old(each)); });
  if (!all.unused || all.unused->is_handled)
    all.unused = found != all.recent.end() ? *found : nullptr;
  std::erase_if(all.recent,
                [&](const auto& each) { return is_old(each) || each->has_reached_scalar; });
  all.results.age();
  all.has_bad_results = !all.results.empty();
  all.has_worse_than_masks = all.has_worse_than_masks && all.has_bad_results;
  alerts.first_node = at::sequence_number::peek();
  all.storages.age();
  all.deferred.clear();
  ++all.batch;
}

}  // namespace looptap::origins
