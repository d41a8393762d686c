// NumPy's .npz: an uncompressed ZIP of .npy files. It is written by hand, so that arrays go from
// their pieces to the file with no copy between, and so that no program must link a ZIP library.
#pragma once

#include <looptap/plugin/files/atomic_file.hpp>
#include <span>
#include <string>
#include <vector>

namespace looptap {

class NpzWriter {
 public:
  explicit NpzWriter(AtomicFile& file) : file_(file) {}

  /// `dtype` is as in "<f4". The pieces, one after another, are the elements in row-major order.
  void add(const std::string& key, std::string_view dtype, std::span<const std::int64_t> shape,
           std::span<const std::string_view> pieces);
  void finish();

 private:
  AtomicFile& file_;
  std::string directory_;
  std::uint64_t members_ = 0;
};

}  // namespace looptap
