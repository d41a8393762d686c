// What a trace handler is given. All of it is valid during the call only: copy what you keep.
#pragma once

#include <cstddef>
#include <iterator>
#include <looptap/event.hpp>
#include <string_view>

namespace looptap {

using Window = looptap_window;

/// abi.h describes each field.
class Record {
 public:
  explicit Record(const looptap_record& record) : record_(&record) {}

  bool is_span() const { return record_->kind == LOOPTAP_SPAN_RECORD; }
  bool is_instant() const { return record_->kind == LOOPTAP_INSTANT_RECORD; }
  bool is_counter() const { return record_->kind == LOOPTAP_COUNTER_RECORD; }
  bool is_metric() const { return record_->kind == LOOPTAP_METRIC_RECORD; }

  bool is_warmup() const { return has(LOOPTAP_RECORD_WARMUP); }
  bool is_step() const { return has(LOOPTAP_RECORD_STEP); }
  bool is_clipped() const { return has(LOOPTAP_RECORD_CLIPPED); }
  bool is_overlapping() const { return has(LOOPTAP_RECORD_OVERLAPPING); }
  bool is_operator() const { return has(LOOPTAP_RECORD_OPERATOR); }
  bool is_device() const { return has(LOOPTAP_RECORD_DEVICE); }

  std::string_view name() const { return record_->name; }
  std::string_view category() const { return record_->category; }
  std::int64_t begin_ns() const { return record_->begin_ns; }
  std::int64_t end_ns() const { return record_->begin_ns + record_->duration_ns; }
  std::int64_t duration_ns() const { return record_->duration_ns; }
  std::int64_t self_ns() const { return record_->self_ns; }
  std::int64_t batch() const { return record_->batch; }
  std::int64_t thread() const { return record_->thread; }
  std::string_view thread_name() const { return record_->thread_name; }
  Args args() const { return {record_->args, record_->arg_count}; }

  const looptap_record& abi() const { return *record_; }

 private:
  bool has(std::uint32_t flag) const { return (record_->flags & flag) != 0; }

  const looptap_record* record_;
};

class Records {
 public:
  class Iterator {
   public:
    using iterator_category = std::input_iterator_tag;
    using value_type = Record;
    using difference_type = std::ptrdiff_t;
    using pointer = void;
    using reference = Record;

    Iterator() = default;
    Iterator(const looptap_records* records, std::size_t index)
        : records_(records), index_(index) {}
    Record operator*() const { return Record(*looptap_record_at(records_, index_)); }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    Iterator operator++(int) { return {records_, index_++}; }
    bool operator==(const Iterator& other) const { return index_ == other.index_; }
    bool operator!=(const Iterator& other) const { return index_ != other.index_; }

   private:
    const looptap_records* records_ = nullptr;
    std::size_t index_ = 0;
  };

  explicit Records(const looptap_records& records) : records_(&records) {}

  Iterator begin() const { return {records_, 0}; }
  Iterator end() const { return {records_, records_->count}; }
  std::size_t size() const { return records_->count; }

 private:
  const looptap_records* records_;
};

}  // namespace looptap
