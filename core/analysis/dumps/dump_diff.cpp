#include "analysis/dumps/dump_diff.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>

#include "analysis/dumps/row_cursor.hpp"

namespace looptap::analysis {
namespace {

void compare_values(RowCursor& a, RowCursor& b, Tolerance tolerance, Difference& result) {
  constexpr std::uint64_t block = 1 << 14;
  std::vector<double> left;
  std::vector<double> right;
  for (std::uint64_t start = 0, count = 0; start < result.values; start += count) {
    count = std::min(a.ahead().values, b.ahead().values);
    if (!a.ahead().is_stored && !b.ahead().is_stored) {
      a.skip_zeros(count);
      b.skip_zeros(count);
      continue;
    }
    count = std::min(count, block);
    left.resize(count);
    right.resize(left.size());
    a.read(left);
    b.read(right);
    for (std::size_t i = 0; i < left.size(); ++i) {
      const double x = left[i];
      const double y = right[i];
      if (x == y || (std::isnan(x) && std::isnan(y))) continue;
      const bool are_finite = std::isfinite(x) && std::isfinite(y);
      const double error = are_finite ? std::abs(x - y) : INFINITY;
      if (are_finite && error <= tolerance.absolute + (tolerance.relative * std::abs(y))) continue;
      ++result.differing;
      if (error > result.error) {
        std::tie(result.error, result.index, result.a, result.b) =
            std::tuple(error, start + i, x, y);
      }
    }
  }
}

std::set<std::int64_t> steps_of(const DumpIndex& index) {
  std::set<std::int64_t> steps;
  for (const DumpIndex::Array& array : index.arrays) {
    for (const DumpIndex::Row& row : array.rows) steps.insert(row.step);
  }
  return steps;
}

void note_unmatched(DumpDiff::Unmatched& unmatched, const std::set<std::int64_t>& other_steps,
                    const std::string& key, std::int64_t step) {
  if (other_steps.contains(step)) {
    unmatched.keys.insert(key);
  } else {
    unmatched.steps.insert(step);
  }
}

/// The position of the ".fwd" or ".bwd" part of a key.
std::size_t direction_start(const std::string& key) {
  const std::string dotted = key + ".";
  return std::min(dotted.find(".fwd."), dotted.find(".bwd."));
}

}  // namespace

std::string Difference::module() const {
  std::string name = key.substr(0, direction_start(key));
  const std::size_t call = name.rfind(".call");
  if (call != name.npos && call + 5 < name.size() &&
      name.find_first_not_of("0123456789", call + 5) == name.npos) {
    name.resize(call);
  }
  return name;
}

bool Difference::is_backward() const {
  const std::size_t at = direction_start(key);
  return at != key.npos && key[at + 1] == 'b';
}

DumpDiff diff_dumps(const DumpIndex& a, const DumpIndex& b, Tolerance tolerance) {
  using Place = std::tuple<std::string_view, std::int64_t, std::int64_t>;
  std::map<Place, std::pair<const DumpIndex::Array*, std::size_t>> rows_of_b;
  for (const DumpIndex::Array& array : b.arrays) {
    for (std::size_t i = 0; i < array.rows.size(); ++i) {
      rows_of_b[{array.neutral_key, array.rows[i].step, array.rows[i].repeat}] = {&array, i};
    }
  }
  const std::set<std::int64_t> steps_of_a = steps_of(a);
  const std::set<std::int64_t> steps_of_b = steps_of(b);

  DumpDiff diff;
  RowCursor left(a);
  RowCursor right(b);
  for (const DumpIndex::Array& array : a.arrays) {
    for (std::size_t i = 0; i < array.rows.size(); ++i) {
      const DumpIndex::Row& row = array.rows[i];
      const auto partner = rows_of_b.extract({array.neutral_key, row.step, row.repeat});
      if (partner.empty()) {
        note_unmatched(diff.only_in_a, steps_of_b, array.key, row.step);
        continue;
      }
      left.seek(array, i);
      right.seek(*partner.mapped().first, partner.mapped().second);
      Difference found{row.step,         row.order,         array.key,
                       left.row_shape(), right.row_shape(), left.row_values()};
      const bool fit = found.shape_a == found.shape_b && found.values == right.row_values();
      if (fit) compare_values(left, right, tolerance, found);
      if (!fit || found.differing > 0) diff.differences.push_back(std::move(found));
      ++diff.compared;
    }
  }
  for (const auto& [place, row] : rows_of_b) {
    note_unmatched(diff.only_in_b, steps_of_a, row.first->key, std::get<1>(place));
  }
  std::ranges::sort(diff.differences, {}, [](const Difference& each) {
    return std::tuple(each.key.starts_with("eval/"), each.step, each.order);
  });
  return diff;
}

}  // namespace looptap::analysis
