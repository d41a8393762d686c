// The operators that a span's code calls, by their inputs' shapes.
#pragma once

#include <looptap/plugin/records.hpp>
#include <map>
#include <string>

namespace looptap::analysis {

struct OperatorUse {
  double ns = 0;     // with the operators inside it
  double flops = 0;  // 0 unless they were recorded
};

/// By name and shapes, as in "aten::mm" and "64x128, 128x10". The shapes may be empty.
using OperatorUses = std::map<std::pair<std::string, std::string>, OperatorUse>;

/// Give it one thread's operators in order, each before those inside it.
class OperatorCounter {
 public:
  /// `uses` is that of the span around it, or null to leave it out.
  void add(const Record& call, OperatorUses* uses);

 private:
  OperatorUse* outermost_ = nullptr;
  std::int64_t outermost_end_ns_ = 0;
  std::int64_t counted_until_ns_ = 0;
};

}  // namespace looptap::analysis
