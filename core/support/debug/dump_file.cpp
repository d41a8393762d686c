#include "support/debug/dump_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <looptap/plugin/json.hpp>

#include "support/debug/npz_writer.hpp"

namespace looptap {

namespace {

constexpr const char* dump_manifest_key = "__manifest__";

}  // namespace

void DumpFile::add(const std::string& key, const looptap_tensor_info& info, Capture capture) {
  const std::span shape(info.shape, info.dimensions);
  const auto sparse_dimensions =
      capture.indices ? std::optional(capture.indices->shape.back()) : std::nullopt;
  const auto [first, last] = by_key_.equal_range(key);
  auto found = std::find_if(first, last, [&](const auto& entry) {
    const Array& array = arrays_[entry.second];
    return array.dtype == info.dtype && std::ranges::equal(array.shape, shape) &&
           array.sparse_dimensions == sparse_dimensions;
  });
  if (found == last) {
    const auto others = std::distance(first, last);
    arrays_.push_back({key,
                       others == 0 ? key : key + "@" + std::to_string(others),
                       info.dtype,
                       info.host_dtype,
                       {shape.begin(), shape.end()},
                       sparse_dimensions});
    found = by_key_.emplace(key, arrays_.size() - 1);
    bytes_ += sizeof(Array) + (3 * key.size());
  }
  bytes_ += capture.values.size + (capture.indices ? capture.indices->size : 0) +
            (2 * sizeof(Capture)) + (2 * shape.size_bytes());
  arrays_[found->second].rows.push_back(std::move(capture));
}

std::string DumpFile::manifest() const {
  std::string text = "{\"format\":2";
  const auto text_field = [&](const char* name, std::string_view value) {
    text.append(name);
    append_json_string(text, value);
  };
  const auto list_field = [&](const char* name, const Array& array, const auto& field) {
    text.append(name);
    for (const Capture& row : array.rows) {
      text += (&row == array.rows.data() ? "[" : ",") + std::to_string(std::invoke(field, row));
    }
    text += ']';
  };
  text_field(",\"root\":", root_);
  text += ",\"arrays\":{";
  for (const Array& array : arrays_) {
    text_field(&array == arrays_.data() ? "" : ",", array.member);
    text_field(":{\"key\":", array.key);
    text_field(",\"dtype\":", array.dtype);
    list_field(",\"steps\":", array, &Capture::step);
    list_field(",\"order\":", array, &Capture::order);
    if (array.sparse_dimensions) {
      text += fmt::format(",\"shape\":[{}]", fmt::join(array.shape, ","));
      list_field(",\"entries\":", array, [](const Capture& row) { return row.values.shape[0]; });
    }
    text += '}';
  }
  return text + "}}";
}

void DumpFile::write(const std::filesystem::path& path) const {
  AtomicFile file(path.parent_path());
  NpzWriter npz(file);
  for (const Array& array : arrays_) {
    std::vector<std::string_view> values;
    std::vector<std::string_view> indices;
    std::int64_t entries = 0;
    for (const Capture& row : array.rows) {
      values.emplace_back(row.values.bytes.get(), row.values.size);
      if (!row.indices) continue;
      indices.emplace_back(row.indices->bytes.get(), row.indices->size);
      entries += row.indices->shape.front();
    }
    std::vector<std::int64_t> shape = array.rows.front().values.shape;
    if (const std::optional<std::int64_t> dimensions = array.sparse_dimensions) {
      shape.front() = entries;
      npz.add(array.member + "@indices", "<i8", std::array{entries, *dimensions}, indices);
    } else {
      shape.insert(shape.begin(), std::ssize(array.rows));
    }
    npz.add(array.member, array.host_dtype, shape, values);
  }
  const std::string text = manifest();
  npz.add(dump_manifest_key, "|u1", std::array<std::int64_t, 1>{std::ssize(text)},
          std::array{std::string_view(text)});
  npz.finish();
  file.publish(path);
}

}  // namespace looptap
