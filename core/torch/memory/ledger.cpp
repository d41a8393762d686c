#include "torch/memory/ledger.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "support/system/thread_id.hpp"
#include "torch/memory/memory.hpp"

namespace looptap::memory {
namespace {

void count_in(Holder& holder, std::int64_t bytes) {
  if (std::exchange(holder.saved_for_peak, holder.totals->peak_number) !=
      holder.totals->peak_number)
    holder.saved_bytes = holder.bytes;
  holder.bytes += bytes;
  holder.tensors += bytes > 0 ? 1 : -1;
}

}  // namespace

Ledger& ledger() {
  static Ledger* const instance = [] {
    // Another thread may hold the lock at a fork, and the child has no such thread.
    pthread_atfork(nullptr, nullptr,
                   [] { interpose::set_observer(interpose::Layer::memory, nullptr); });
    return new Ledger;  // never freed: tensors are freed after static destructors
  }();
  return *instance;
}

std::int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

DeviceTotals& Ledger::totals_of(c10::Device device) {
  const auto found = std::ranges::find(devices, device, &DeviceTotals::device);
  return found != devices.end() ? *found : devices.emplace_back(DeviceTotals{device});
}

Holder& Ledger::holder_of(const Owner& owner) {
  if (const auto found = by_owner_.find(owner); found != by_owner_.end()) return *found->second;
  // A program that keeps making modules would otherwise add holders for ever.
  constexpr std::size_t most_holders = 100'000;
  if (holders.size() >= most_holders && owner.module != nullptr) {
    Owner anonymous = owner;
    anonymous.module = nullptr;
    return holder_of(anonymous);
  }
  Holder& made = holders.emplace_back(Holder{owner, std::ssize(holders), &totals_of(owner.device)});
  by_owner_.emplace(owner, &made);
  return made;
}

void Ledger::change(Holder& holder, const void* address, std::int64_t bytes) {
  constexpr std::size_t most_allocations = 200'000;
  count_in(holder, bytes);
  DeviceTotals& totals = *holder.totals;
  totals.allocated += bytes;
  if (bytes > 0 && totals.allocated >= totals.peak + (prefers_later_peak ? 0 : 1)) {
    totals.peak = totals.allocated;
    totals.peak_batch = batch;
    totals.peak_share = holder.owner.share;
    ++totals.peak_number;
  }
  if (keeps_allocations && allocations.size() < most_allocations) {
    static thread_local const std::int64_t thread = this_thread_id();
    allocations.push_back(
        {&holder, monotonic_ns(), batch, thread, address, bytes, totals.allocated});
  }
}

void Ledger::add(const void* address, std::int64_t bytes, const Owner& owner) {
  Holder& holder = holder_of(owner);
  if (blocks_.emplace(address, Block{&holder, bytes}).second) return change(holder, address, bytes);
  remove(address);  // it was freed in a way that cannot be seen
  add(address, bytes, owner);
}

void Ledger::remove(const void* address) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return;
  const Block block = found->second;
  blocks_.erase(found);
  change(*block.holder, address, -block.bytes);
}

void Ledger::remove_if_parameter(const void* address) {
  const auto found = blocks_.find(address);
  if (found != blocks_.end() && found->second.holder->owner.role == Owner::Role::parameter)
    remove(address);
}

void Ledger::claim(const void* address, std::int64_t bytes, c10::Device device,
                   const void* module) {
  Owner owner{.module = module, .device = device, .role = Owner::Role::parameter};
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) {
    DeviceTotals& totals = totals_of(device);
    const std::int64_t counted = std::min(totals.unseen, bytes);
    totals.unseen -= counted;
    totals.allocated -= counted;
    return add(address, bytes, owner);
  }
  Block& block = found->second;
  if (block.holder->owner.role == Owner::Role::parameter) return;
  owner.site = block.holder->owner.site;
  Holder& before = *std::exchange(block.holder, &holder_of(owner));
  count_in(before, -block.bytes);
  count_in(*block.holder, block.bytes);
  // It most likely was there at the peak too.
  const std::int64_t at_peak = std::min(before.saved_bytes, block.bytes);
  before.saved_bytes -= at_peak;
  block.holder->saved_bytes += at_peak;
}

void Ledger::clear() {
  blocks_ = {};
  allocations = {};
  keeps_allocations = false;
  prefers_later_peak = true;
  batch = 0;
  for (Holder& holder : holders) holder = {holder.owner, holder.id, holder.totals};
  for (DeviceTotals& totals : devices) totals = {totals.device};
}

}  // namespace looptap::memory
