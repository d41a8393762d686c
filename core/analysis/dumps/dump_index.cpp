#include "analysis/dumps/dump_index.hpp"

#include <algorithm>
#include <looptap/plugin/files/names.hpp>
#include <map>
#include <nlohmann/json.hpp>

#include "formats/npz/reader.hpp"
#include "support/files/numbered_files.hpp"
#include "support/text/shallow_json.hpp"

namespace looptap::analysis {
namespace {

// As docs/formats.md gives them.
constexpr int dump_format_version = 2;
constexpr const char* dump_manifest_key = "__manifest__";

constexpr std::uint64_t most_manifest_bytes = 64 << 20;
constexpr std::int64_t most_rows = 4'000'000;

std::vector<std::filesystem::path> dump_files(const std::filesystem::path& path) {
  if (std::filesystem::is_regular_file(path)) return {path};
  std::vector<std::filesystem::path> files;
  if (std::filesystem::exists(path / "act_dumps.npz")) files.push_back(path / "act_dumps.npz");
  for (const char* prefix : {"dumps_", "act_dumps_"}) {  // the latter are Cerebras's names
    for (auto& [number, file] : numbered_files(path, prefix, ".npz")) files.push_back(file);
  }
  if (files.empty() && std::filesystem::is_directory(path / "dumps"))
    return dump_files(path / "dumps");
  if (files.empty()) throw std::runtime_error(path.string() + ": there is no dumps_0.npz in it");
  return files;
}

std::string without_root(std::string key, const std::string& root) {
  const std::size_t start = key.starts_with("eval/") ? 5 : 0;
  for (const char* next : {".fwd", ".bwd", ".call"}) {
    if (key.compare(start, root.size() + std::strlen(next), root + next) == 0) {
      return key.erase(start, root.size());
    }
  }
  return key;
}

void read_manifest(const formats::NpzReader& npz, DumpIndex& index) {
  formats::NpyStream stream = npz.open(dump_manifest_key);
  if (stream.values() > most_manifest_bytes)
    throw std::runtime_error("its manifest is over 64 MiB");
  const auto manifest = parse_shallow_json(stream.rest());
  if (manifest.at("format") > dump_format_version)
    throw std::runtime_error("a newer looptap wrote it");
  for (const auto& [member, entry] : manifest.at("arrays").items()) {
    const std::string key = entry.at("key");
    DumpIndex::Array& array = index.arrays.emplace_back(
        DumpIndex::Array{index.files.size(), member, key, without_root(key, manifest.at("root"))});
    for (std::size_t row = 0; row < entry.at("steps").size(); ++row) {
      array.rows.push_back({entry.at("steps").at(row), entry.at("order").at(row)});
    }
    if (!entry.contains("entries")) continue;
    DumpIndex::Sparse& sparse = array.sparse.emplace(DumpIndex::Sparse{
        entry.at("shape"), entry.at("dtype").get<std::string>().starts_with("complex")});
    for (std::size_t row = 0; row < array.rows.size(); ++row) {
      const std::uint64_t entries = entry.at("entries").at(row);
      if (entries > INT64_MAX - sparse.first_entries.back())
        throw std::runtime_error("it has too many entries");
      sparse.first_entries.push_back(sparse.first_entries.back() + entries);
    }
  }
}

}  // namespace

DumpIndex index_dumps(const std::filesystem::path& path) {
  DumpIndex index;
  std::map<std::string, std::int64_t> plain_rows;
  std::int64_t all_plain_rows = 0;
  for (const std::filesystem::path& file : dump_files(path)) {
    const formats::NpzReader npz(file);
    std::vector<std::string> keys = npz.keys();
    if (std::ranges::count(keys, dump_manifest_key) > 0) {
      keys.clear();
      try {
        read_manifest(npz, index);
      } catch (const std::exception& error) {
        throw std::runtime_error(file.string() + ": not a readable dump: " + error.what());
      }
    }
    for (const std::string& key : keys) {
      const std::vector<std::int64_t> shape = npz.open(key).shape();
      const std::int64_t rows = shape.empty() ? 1 : shape.front();
      all_plain_rows += std::min(rows, most_rows + 1);
      if (all_plain_rows > most_rows) {
        throw std::runtime_error(file.string() + ": it has over 4 million captures");
      }
      auto& array = index.arrays.emplace_back(DumpIndex::Array{index.files.size(), key, key, key});
      for (std::int64_t row = 0; row < rows; ++row) {
        array.rows.push_back({plain_rows[key]++, std::ssize(index.arrays)});
      }
    }
    index.files.push_back(file);
  }

  std::map<std::pair<std::string_view, std::int64_t>, std::vector<DumpIndex::Row*>> repeats;
  for (DumpIndex::Array& array : index.arrays) {
    for (DumpIndex::Row& row : array.rows) repeats[{array.neutral_key, row.step}].push_back(&row);
  }
  for (auto& [place, rows] : repeats) {
    std::ranges::stable_sort(rows, {}, &DumpIndex::Row::order);
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) rows[i]->repeat = i;
  }
  return index;
}

}  // namespace looptap::analysis
