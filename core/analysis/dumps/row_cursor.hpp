// Reads the values of a dump's captures in row-major order, whether they are dense or sparse.
#pragma once

#include "analysis/dumps/dump_index.hpp"
#include "formats/npz/reader.hpp"

namespace looptap::analysis {

/// Failures throw std::runtime_error, with the path.
class RowCursor {
 public:
  /// Consecutive values that are either all stored, or all zeros that a sparse row leaves out.
  struct Stretch {
    std::uint64_t values;
    bool is_stored;
  };

  explicit RowCursor(const DumpIndex& index) : index_(index) {}

  /// It is fastest for the rows of one array in order.
  void seek(const DumpIndex::Array& array, std::size_t row);
  const std::vector<std::int64_t>& row_shape() const { return row_shape_; }
  /// A complex element counts as two.
  std::uint64_t row_values() const { return row_values_; }

  Stretch ahead() const;
  // Neither may go past the stretch ahead.
  void read(std::span<double> out);
  void skip_zeros(std::uint64_t values) { position_ += values; }

 private:
  void open(const DumpIndex::Array& array);
  void open_sparse(const DumpIndex::Sparse& sparse);
  void next_entry();
  void require(bool condition) const;

  const DumpIndex& index_;
  const DumpIndex::Array* array_ = nullptr;
  std::unique_ptr<formats::NpzReader> reader_;
  std::unique_ptr<formats::NpyStream> values_;
  std::unique_ptr<formats::NpyStream> indices_;  // null for a dense array
  std::vector<std::int64_t> row_shape_;
  std::uint64_t row_values_ = 0;
  std::uint64_t entry_values_ = 0;   // a dense row is one entry
  std::vector<double> coordinates_;  // of the current entry

  // Within the current row.
  std::uint64_t position_ = 0;
  std::uint64_t entry_begin_ = 0;
  std::uint64_t entries_left_ = 0;
};

}  // namespace looptap::analysis
