// Remembers which tensors hold NaNs or infinities, and for each the operator that it has them from.
#pragma once

#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <map>

#include "torch/origins/origin.hpp"

namespace looptap::origins {

class Provenance {
 public:
  /// Names a tensor: a node and its output's number, for example.
  using Key = std::pair<std::uint64_t, std::uint32_t>;
  using Keys = c10::SmallVector<Key, 4>;
  struct Entry {
    Counts counts;
    OriginPointer origin;
    std::shared_ptr<const void> anchor{};  ///< keeps an address in the key from being reused
    bool is_old = false;
  };

  bool empty() const { return entries_.empty(); }
  const Entry* find(Key key) const;
  bool has_any(const Keys& keys) const;

  /// The origin of a result that is not finite: that of one of its inputs, or else `make()`.
  OriginPointer origin_for(const Counts& counts, const Keys& inputs,
                           c10::function_ref<OriginPointer()> make) const;
  void set(Key key, Entry entry);
  void erase(Key key) { entries_.erase(key); }
  /// An operator has made a sound result of these, as `where` and `nan_to_num` do.
  void mark_handled(const Keys& inputs) const;

  /// Forgets what it knew at the last call. A graph can begin just before its step does.
  void age();
  void clear() { entries_.clear(); }

 private:
  std::map<Key, Entry> entries_;
};

}  // namespace looptap::origins
