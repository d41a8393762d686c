// Turns raw records into the ABI's, as one window sees them.
#pragma once

#include <span>
#include <vector>

#include "runtime/windows/messages.hpp"

namespace looptap::runtime {

class Decoder {
 public:
  void begin_window(const WindowOpen& open);
  const record::TickMap& clock() const { return clock_; }
  void note(ActionChange change) { actions_.push_back(change); }

  /// Leaves out what lies outside the window and clips what crosses its edges. The result is valid
  /// until the next call.
  std::span<const looptap_record> decode(const Batch& batch);

 private:
  std::uint8_t action_at(record::Tick tick) const;
  void set_times(const record::Raw& raw, record::Tick until, looptap_record& record) const;

  record::TickMap clock_;
  std::vector<ActionChange> actions_;
  std::vector<looptap_record> records_;
  std::vector<looptap_arg> args_;
};

}  // namespace looptap::runtime
