// What travels through a trace handler's queue.
#pragma once

#include <functional>
#include <looptap/event.hpp>
#include <looptap/plugin/traces/record_store.hpp>
#include <memory>
#include <variant>

#include "record/raw.hpp"

namespace looptap::runtime {

inline constexpr record::Tick never = ~record::Tick{0};

struct WindowEdge {
  looptap_window window{};  // its `position` is set on delivery
  Position position;
};

struct WindowOpen : WindowEdge {
  record::TickMap clock;  // its tick is the window's first
  std::uint8_t action = LOOPTAP_SKIP;
};

class HandlerQueue;

/// The handlers that wait for what a trace source adds to one window.
struct Recipients {
  std::int64_t window;
  std::vector<std::shared_ptr<HandlerQueue>> handlers;

  /// Tells them that the source has added all it will.
  ~Recipients();
};

struct WindowClose : WindowEdge {
  std::shared_ptr<const Recipients> recipients;  // for a trace source
};

struct ActionChange {
  record::Tick tick;
  std::uint8_t action;
};

struct Batch {
  record::Slice slice;
  record::Tick until = never;    // the window's end, once that is known
  bool predates_window = false;  // most of it is older than the window

  /// Whether a record belongs to the window that began at `begin`.
  bool includes(const record::Raw& raw, record::Tick begin) const {
    // A thread can be held up between timing an instant and storing it, and so miss the window
    // before. A span cannot: that window saw it as open.
    const bool is_late = !predates_window && raw.tag.kind != LOOPTAP_SPAN_RECORD;
    return (raw.end >= begin || is_late) && raw.begin < until;
  }
};

/// Work for the handler's thread, in order with its records. It is dropped if the handler fails.
using HandlerTask = std::function<void()>;

/// Records that are decoded already.
using Added = std::shared_ptr<const RecordStore>;

using Message = std::variant<WindowOpen, ActionChange, Batch, Added, WindowClose, HandlerTask>;

}  // namespace looptap::runtime
