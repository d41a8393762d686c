// Where each capture of a dump lies, without its values.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace looptap::analysis {

struct DumpIndex {
  struct Row {
    std::int64_t step;
    std::int64_t order;
    std::int64_t repeat = 0;  // counts the rows of one key in one step
  };
  struct Sparse {
    std::vector<std::int64_t> shape;  // of one capture
    bool is_complex;
    std::vector<std::uint64_t> first_entries{0};  // of each row, and then the number of all entries
  };
  struct Array {
    std::size_t file;
    std::string member;
    std::string key;
    /// The key without the model's own name, which differs between a port and its original.
    std::string neutral_key;
    std::vector<Row> rows{};
    std::optional<Sparse> sparse{};
  };

  std::vector<std::filesystem::path> files;
  std::vector<Array> arrays;
};

/// `path` is a folder of dumps, or one of them. In a file without our manifest, each row is a step.
/// Throws std::runtime_error, with the path.
DumpIndex index_dumps(const std::filesystem::path& path);

}  // namespace looptap::analysis
