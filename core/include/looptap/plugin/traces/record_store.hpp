// Records that own their strings and args, for keeping beyond a call.
#pragma once

#include <looptap/abi.h>

#include <memory_resource>
#include <span>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace looptap::formats {

class RecordStore {
 public:
  /// Copies the record and all that it points to.
  looptap_record& add(const looptap_record& record);

  std::vector<looptap_record>& records() { return records_; }
  const std::vector<looptap_record>& records() const { return records_; }
  std::size_t bytes() const { return bytes_ + (records_.size() * sizeof(looptap_record)); }

  // Storage that lasts as long as the store.
  const char* keep(std::string_view text);
  const looptap_arg* keep(std::span<const looptap_arg> args);
  template <class T>
  std::span<T> allocate(std::size_t count) {
    bytes_ += count * sizeof(T);
    return {std::pmr::polymorphic_allocator<T>(&arena_).allocate(count), count};
  }

 private:
  looptap_value keep(looptap_value value);

  std::pmr::monotonic_buffer_resource arena_;
  std::unordered_set<std::string_view> strings_;
  std::vector<looptap_record> records_;
  std::size_t bytes_ = 0;
};

looptap_records view_of(std::span<const looptap_record> records);

/// Orders records by thread and time, with each span before those inside it.
bool comes_before(const looptap_record& a, const looptap_record& b);
/// Whether it is a span that nests with the others of its thread.
bool nests(const looptap_record& record);
/// Sorts with comes_before, and sets each self_ns from the nesting.
void sort_and_set_self_times(std::span<looptap_record> records);

}  // namespace looptap::formats
