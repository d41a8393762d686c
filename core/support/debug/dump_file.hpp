// The captures that go into one dumps_{i}.npz. docs/formats.md describes the file.
#pragma once

#include <looptap/abi.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace looptap {

class DumpFile {
 public:
  /// A tensor's elements on the host.
  struct Block {
    std::vector<std::int64_t> shape;
    std::unique_ptr<char[]> bytes;
    std::size_t size;
  };
  struct Capture {
    std::int64_t step;
    std::int64_t order;  // among all the captures of its step
    Block values;
    std::optional<Block> indices;  // of a sparse tensor, whose stored entries are then `values`
  };

  void add(const std::string& key, const looptap_tensor_info& info, Capture capture);
  /// The name that stands for the model itself in keys.
  void set_root(std::string_view root) { root_ = root; }
  bool empty() const { return arrays_.empty(); }
  /// The memory that it uses, including bookkeeping.
  std::size_t bytes() const { return bytes_; }
  void write(const std::filesystem::path& path) const;

 private:
  struct Array {
    std::string key;
    std::string member;  // the key, with "@n" for its nth other shape, type or layout
    std::string_view dtype;
    std::string_view host_dtype;
    std::vector<std::int64_t> shape;
    std::optional<std::int64_t> sparse_dimensions;
    std::vector<Capture> rows{};
  };
  std::string manifest() const;

  std::vector<Array> arrays_;
  std::multimap<std::string, std::size_t> by_key_;
  std::string root_;
  std::size_t bytes_ = 0;
};

}  // namespace looptap
