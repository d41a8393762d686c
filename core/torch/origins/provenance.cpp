#include "torch/origins/provenance.hpp"

#include <algorithm>
#include <tuple>

namespace looptap::origins {
namespace {

/// Lower for the likelier culprit.
auto suspicion(const Provenance::Entry& entry) {
  const Origin& origin = *entry.origin;
  return std::tuple(origin.is_mask, entry.counts.nan == 0, origin.was_given(), origin.place.node);
}

}  // namespace

const Provenance::Entry* Provenance::find(Key key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() ? &found->second : nullptr;
}

bool Provenance::has_any(const Keys& keys) const {
  return std::ranges::any_of(keys, [&](Key key) { return entries_.contains(key); });
}

OriginPointer Provenance::origin_for(const Counts& counts, const Keys& inputs,
                                     c10::function_ref<OriginPointer()> make) const {
  const Entry* cause = nullptr;
  for (const Key& key : inputs) {
    const Entry* entry = find(key);
    if (entry != nullptr && (cause == nullptr || suspicion(*entry) < suspicion(*cause)))
      cause = entry;
  }
  if (cause == nullptr) return make();
  if (!cause->origin->is_mask || !has_new_kind(counts, cause->counts)) return cause->origin;
  OriginPointer origin = make();
  if (origin->kind == LOOPTAP_ORIGIN_RESULT && origin != cause->origin)
    origin->earlier = cause->origin;
  return origin;
}

void Provenance::set(Key key, Entry entry) {
  // More than any step has. It limits memory in a loop that only runs forward passes.
  constexpr std::size_t most_entries = 100'000;
  if (entries_.size() >= most_entries) entries_.clear();
  entry.origin->is_handled = false;
  entry.origin->has_led_to_nan = entry.origin->has_led_to_nan || entry.counts.nan > 0;
  entries_.insert_or_assign(key, std::move(entry));
}

void Provenance::mark_handled(const Keys& inputs) const {
  for (const Key& key : inputs) {
    if (const Entry* entry = find(key)) entry->origin->is_handled = true;
  }
}

void Provenance::age() {
  std::erase_if(entries_, [](const auto& each) { return each.second.is_old; });
  for (auto& [key, entry] : entries_) entry.is_old = true;
}

}  // namespace looptap::origins
