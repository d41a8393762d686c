#include "debug/tools/dump_file.hpp"

#include <algorithm>
#include <array>
#include <looptap/plugin/json.hpp>

#include "debug/tools/npz_writer.hpp"

namespace looptap::plugins {

namespace {

constexpr int dump_format_version = 1;
constexpr const char* dump_manifest_key = "__manifest__";

}  // namespace

void DumpFile::add(const std::string& key, const looptap_tensor_info& info, Capture capture) {
  const std::span shape(info.shape, info.dimensions);
  const auto [first, last] = by_key_.equal_range(key);
  auto found = std::find_if(first, last, [&](const auto& entry) {
    const Array& array = arrays_[entry.second];
    return array.dtype == info.dtype && std::ranges::equal(array.shape, shape);
  });
  if (found == last) {
    const auto others = std::distance(first, last);
    arrays_.push_back({key,
                       others == 0 ? key : key + "@" + std::to_string(others),
                       info.dtype,
                       info.host_dtype,
                       {shape.begin(), shape.end()},
                       info.host_bytes});
    found = by_key_.emplace(key, arrays_.size() - 1);
    bytes_ += sizeof(Array) + (3 * key.size());
  }
  arrays_[found->second].rows.push_back(std::move(capture));
  bytes_ += info.host_bytes + (2 * sizeof(Capture));
}

std::string DumpFile::manifest() const {
  std::string text = "{\"format\":" + std::to_string(dump_format_version);
  const auto text_field = [&](const char* name, std::string_view value) {
    text.append(name);
    append_json_string(text, value);
  };
  const auto list_field = [&](const char* name, const Array& array, std::int64_t Capture::* field) {
    text.append(name);
    for (const Capture& row : array.rows) {
      text += (&row == array.rows.data() ? "[" : ",") + std::to_string(row.*field);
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
    text += '}';
  }
  return text + "}}";
}

void DumpFile::write(const std::filesystem::path& path) const {
  AtomicFile file(path.parent_path());
  NpzWriter npz(file);
  for (const Array& array : arrays_) {
    std::vector<std::int64_t> shape = array.shape;
    shape.insert(shape.begin(), std::ssize(array.rows));
    std::vector<std::string_view> pieces;
    pieces.reserve(array.rows.size());
    for (const Capture& row : array.rows) pieces.emplace_back(row.bytes.get(), array.row_bytes);
    npz.add(array.member, array.host_dtype, shape, pieces);
  }
  const std::string text = manifest();
  npz.add(dump_manifest_key, "|u1", std::array<std::int64_t, 1>{std::ssize(text)},
          std::array{std::string_view(text)});
  npz.finish();
  file.publish(path);
}

}  // namespace looptap::plugins
