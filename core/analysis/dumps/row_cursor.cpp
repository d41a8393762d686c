#include "analysis/dumps/row_cursor.hpp"

#include <algorithm>
#include <stdexcept>

namespace looptap::analysis {

void RowCursor::require(bool condition) const {
  if (!condition)
    throw std::runtime_error(reader_->path().string() + ": its manifest does not fit its arrays");
}

void RowCursor::open(const DumpIndex::Array& array) {
  values_.reset();
  indices_.reset();
  if (array_ == nullptr || array_->file != array.file) {
    reader_ = std::make_unique<formats::NpzReader>(index_.files[array.file]);
  }
  array_ = &array;
  values_ = std::make_unique<formats::NpyStream>(reader_->open(array.member));
  if (array.sparse) {
    open_sparse(*array.sparse);
    return;
  }
  const std::vector<std::int64_t>& shape = values_->shape();
  require((shape.empty() ? 1 : shape.front()) == std::ssize(array.rows));
  row_shape_.assign(shape.begin() + (shape.empty() ? 0 : 1), shape.end());
  entry_values_ = row_values_ = values_->values() / array.rows.size();
}

void RowCursor::open_sparse(const DumpIndex::Sparse& sparse) {
  indices_ = std::make_unique<formats::NpyStream>(reader_->open(array_->member + "@indices"));
  row_shape_ = sparse.shape;
  const std::vector<std::int64_t>& shape = indices_->shape();
  const std::uint64_t entries = sparse.first_entries.back();
  require(shape.size() == 2 && shape[0] == static_cast<std::int64_t>(entries) &&
          shape[1] <= std::ssize(row_shape_));
  coordinates_.resize(static_cast<std::size_t>(shape[1]));
  entry_values_ = row_values_ = sparse.is_complex ? 2 : 1;
  for (std::size_t i = row_shape_.size(); i-- > 0;) {
    require(row_shape_[i] >= 0 &&
            !__builtin_mul_overflow(row_values_, row_shape_[i], &row_values_));
    if (i == coordinates_.size()) entry_values_ = row_values_;
  }
  std::uint64_t stored = 0;
  require(!__builtin_mul_overflow(entries, entry_values_, &stored) && stored == values_->values());
}

void RowCursor::seek(const DumpIndex::Array& array, std::size_t row) {
  const std::uint64_t first = array.sparse ? array.sparse->first_entries[row] : row;
  const std::uint64_t end = array.sparse ? array.sparse->first_entries[row + 1] : row + 1;
  if (&array != array_ || first * entry_values_ < values_->position() ||
      (indices_ && first * coordinates_.size() < indices_->position())) {
    open(array);
  }
  values_->skip((first * entry_values_) - values_->position());
  if (indices_) indices_->skip((first * coordinates_.size()) - indices_->position());
  position_ = 0;
  entries_left_ = end - first;
  next_entry();
}

void RowCursor::next_entry() {
  if (entries_left_ == 0) {
    entry_begin_ = row_values_;
    return;
  }
  --entries_left_;
  entry_begin_ = 0;
  if (!indices_) return;
  indices_->read(coordinates_);
  for (std::size_t i = 0; i < coordinates_.size(); ++i) {
    require(coordinates_[i] >= 0 && coordinates_[i] < static_cast<double>(row_shape_[i]));
    entry_begin_ = (entry_begin_ * static_cast<std::uint64_t>(row_shape_[i])) +
                   static_cast<std::uint64_t>(coordinates_[i]);
  }
  entry_begin_ *= entry_values_;
  require(entry_begin_ >= position_);  // the entries are sorted
}

RowCursor::Stretch RowCursor::ahead() const {
  if (position_ < entry_begin_) return {entry_begin_ - position_, false};
  return {entry_begin_ + entry_values_ - position_, true};
}

void RowCursor::read(std::span<double> out) {
  if (!ahead().is_stored) {
    std::ranges::fill(out, 0);
    skip_zeros(out.size());
    return;
  }
  values_->read(out);
  position_ += out.size();
  if (position_ == entry_begin_ + entry_values_) next_entry();
}

}  // namespace looptap::analysis
