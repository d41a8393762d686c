// Raw records, as threads store them, and the slices of them that handlers' queues share.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "record/clock.hpp"
#include "record/label.hpp"

namespace looptap::record {

inline constexpr std::uint8_t all_actions =
    LOOPTAP_WARMUP | LOOPTAP_ACTIVE | LOOPTAP_ACTIVE_AND_SAVE;

/// The `kind` of a raw record that holds one arg of the next proper record: its name in `label`,
/// its type in `flags` and its bits in `begin`.
inline constexpr std::uint8_t arg_kind = 0;

/// A flag of an open span, beside the ABI's: its end is also to be recorded as an instant.
inline constexpr std::uint8_t instant_at_end = 128;

struct Tag {
  std::uint8_t kind;
  std::uint8_t flags;
  std::uint8_t actions;  // kept only by a handler whose action at `begin` is one of these
  std::uint8_t depth;
};

struct Raw {
  Tick begin;
  Tick end;
  Tick children;  // spent in nested spans
  const Label* label;
  std::int64_t batch;
  Tag tag;
};

struct Slice {
  std::shared_ptr<const void> owner;
  std::span<const Raw> records;
  std::int64_t thread = 0;
  const Label* thread_name = nullptr;

  /// A slice for the same thread, with these records instead.
  Slice with(std::vector<Raw> others) const {
    const auto kept = std::make_shared<const std::vector<Raw>>(std::move(others));
    return {kept, *kept, thread, thread_name};
  }
};

}  // namespace looptap::record
