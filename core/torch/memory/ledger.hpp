// Every live block of tensor memory, and the totals of those that hold them.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/flat_hash_map.h>

#include <deque>
#include <mutex>
#include <vector>

#include "infer/shares.hpp"
#include "stacks/site.hpp"

namespace looptap::memory {

/// Who asks for a block.
struct Owner {
  const stacks::Site* site = nullptr;
  const void* module = nullptr;
  c10::Device device = c10::kCPU;
  infer::Share share = infer::Share::other;
  enum class Role : std::uint8_t { tensor, parameter, graph } role = Role::tensor;
  bool has_gradients = false;

  bool operator==(const Owner&) const = default;
};

struct DeviceTotals {
  c10::Device device;
  std::int64_t allocated = 0;
  std::int64_t reserved = 0;
  std::int64_t capacity = 0;
  /// What the allocator had given out before it was followed.
  std::int64_t unseen = 0;
  std::int64_t peak = 0;
  std::int64_t peak_batch = 0;
  infer::Share peak_share = infer::Share::other;
  std::int64_t peak_number = 0;  ///< rises with each new peak
};

struct Holder {
  Owner owner;
  std::int64_t id = 0;
  DeviceTotals* totals = nullptr;
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  /// Whether it has had tensors as a step ended, which then are no temporaries.
  bool outlives_steps = false;
  std::uint64_t graph_depth = 0;

  // A new peak copies nothing: a holder saves its bytes when it first changes after one.
  std::int64_t saved_bytes = 0;
  std::int64_t saved_for_peak = 0;
  std::int64_t bytes_at_peak() const {
    return saved_for_peak == totals->peak_number ? saved_bytes : bytes;
  }
};

struct Allocation {
  const Holder* holder;
  std::int64_t time_ns;
  std::int64_t batch;
  std::int64_t thread;
  const void* address;
  std::int64_t bytes;
  std::int64_t allocated;
};

/// The caller holds `mutex`. Blocks are listed beside the memory, so that none of it moves.
struct Ledger {
  Holder& holder_of(const Owner& owner);
  DeviceTotals& totals_of(c10::Device device);
  void add(const void* address, std::int64_t bytes, const Owner& owner);
  void remove(const void* address);
  /// For a block that was freed unseen, and whose address another tensor may have by now.
  void remove_if_parameter(const void* address);
  /// Gives a block to a parameter's holder. One that is older than the ledger is added.
  void claim(const void* address, std::int64_t bytes, c10::Device device, const void* module);
  void clear();

  std::mutex mutex;
  std::deque<DeviceTotals> devices;
  std::deque<Holder> holders;
  std::int64_t batch = 0;
  /// In the first steps, not all is known for what it is, so a later peak as high replaces theirs.
  bool prefers_later_peak = true;
  bool keeps_allocations = false;
  std::vector<Allocation> allocations;

 private:
  struct Block {
    Holder* holder;
    std::int64_t bytes;
  };
  struct OwnerHash {
    std::size_t operator()(const Owner& owner) const {
      return reinterpret_cast<std::uintptr_t>(owner.site) ^
             (reinterpret_cast<std::uintptr_t>(owner.module) << 16);
    }
  };
  void change(Holder& holder, const void* address, std::int64_t bytes);

  ska::flat_hash_map<const void*, Block> blocks_;
  ska::flat_hash_map<Owner, Holder*, OwnerHash> by_owner_;
};

/// There is one for the process.
Ledger& ledger();
std::int64_t monotonic_ns();
void report_failure(const Owner& owner, std::int64_t bytes) noexcept;

}  // namespace looptap::memory
