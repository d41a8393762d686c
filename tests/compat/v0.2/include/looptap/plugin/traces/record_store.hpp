// Copies of records, for a handler that keeps them after on_records has returned.
#pragma once

#include <looptap/abi.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <string_view>
#include <tuple>
#include <unordered_set>
#include <vector>

namespace looptap {

/// Owns records, with their strings and args. For one thread at a time.
class RecordStore {
 public:
  /// Copies the record and all that it points to.
  looptap_record& add(const looptap_record& record) {
    looptap_record& copy = records_.emplace_back(record);
    for (const char** text : {&copy.name, &copy.category, &copy.thread_name}) {
      *text = keep(*text != nullptr ? *text : "");
    }
    copy.args = keep(record.args, record.arg_count);
    return copy;
  }

  std::vector<looptap_record>& records() { return records_; }
  const std::vector<looptap_record>& records() const { return records_; }
  /// The memory that it holds.
  std::size_t bytes() const { return bytes_ + (records_.size() * sizeof(looptap_record)); }

  // These three return memory that lasts as long as the store, for building or changing a record.

  const char* keep(std::string_view text) {
    if (const auto found = strings_.find(text); found != strings_.end()) return found->data();
    char* const copy = allocate<char>(text.size() + 1);
    *std::copy(text.begin(), text.end(), copy) = '\0';
    strings_.emplace(copy, text.size());
    return copy;
  }
  const looptap_arg* keep(const looptap_arg* args, std::size_t count) {
    if (count == 0) return nullptr;
    auto* const copy = allocate<looptap_arg>(count);
    for (std::size_t i = 0; i < count; ++i) copy[i] = {keep(args[i].name), keep(args[i].value)};
    return copy;
  }
  template <class T>
  T* allocate(std::size_t count) {
    bytes_ += count * sizeof(T);
    return std::pmr::polymorphic_allocator<T>(&arena_).allocate(count);
  }

 private:
  looptap_value keep(looptap_value value) {
    if (value.type == LOOPTAP_TEXT) value.text = keep(value.text);
    if (value.type == LOOPTAP_LIST) {
      auto* const copy = allocate<looptap_value>(value.count);
      for (std::size_t i = 0; i < value.count; ++i) copy[i] = keep(value.items[i]);
      value.items = copy;
    }
    return value;
  }

  std::pmr::monotonic_buffer_resource arena_;
  std::unordered_set<std::string_view> strings_;
  std::vector<looptap_record> records_;
  std::size_t bytes_ = 0;
};

/// Orders records by thread and time, with each span before those inside it.
inline bool comes_before(const looptap_record& a, const looptap_record& b) {
  return std::tie(a.thread, a.begin_ns, b.duration_ns) <
         std::tie(b.thread, b.begin_ns, a.duration_ns);
}

/// Whether it is a span that nests with the others of its thread.
inline bool nests(const looptap_record& record) {
  return record.kind == LOOPTAP_SPAN_RECORD && (record.flags & LOOPTAP_RECORD_OVERLAPPING) == 0;
}

/// Sorts with comes_before, and sets each self_ns from the nesting.
inline void sort_and_set_self_times(std::vector<looptap_record>& records) {
  std::stable_sort(records.begin(), records.end(), comes_before);
  std::array<std::vector<looptap_record*>, 2> stacks;  // operators nest only among themselves
  for (looptap_record& record : records) {
    record.self_ns = record.duration_ns;
    if (!nests(record)) continue;
    auto& open = stacks.at((record.flags & LOOPTAP_RECORD_OPERATOR) != 0 ? 1 : 0);
    while (!open.empty() && (open.back()->thread != record.thread ||
                             open.back()->begin_ns + open.back()->duration_ns <= record.begin_ns)) {
      open.pop_back();
    }
    if (!open.empty()) {
      open.back()->self_ns = std::max<std::int64_t>(0, open.back()->self_ns - record.duration_ns);
    }
    open.push_back(&record);
  }
}

}  // namespace looptap
