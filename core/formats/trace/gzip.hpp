#pragma once

#include <zlib.h>

#include <array>
#include <looptap/plugin/files/atomic_file.hpp>
#include <stdexcept>

namespace looptap::formats {

/// Compresses into a file. LibTorch takes a name that ends in .gz, but does not compress.
class GzipWriter {
 public:
  explicit GzipWriter(AtomicFile& file) : file_(file) {
    constexpr int gzip_window = MAX_WBITS + 16;
    if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, gzip_window, 8, Z_DEFAULT_STRATEGY) !=
        Z_OK) {
      throw std::runtime_error("zlib could not start");
    }
  }
  GzipWriter(const GzipWriter&) = delete;
  GzipWriter& operator=(const GzipWriter&) = delete;
  ~GzipWriter() { deflateEnd(&stream_); }

  void write(std::string_view bytes) { compress(bytes, Z_NO_FLUSH); }
  void finish() { compress({}, Z_FINISH); }

 private:
  void compress(std::string_view bytes, int flush) {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream_.avail_in = static_cast<uInt>(bytes.size());
    for (stream_.avail_out = 0; stream_.avail_out == 0;) {
      stream_.next_out = reinterpret_cast<Bytef*>(block_.data());
      stream_.avail_out = static_cast<uInt>(block_.size());
      deflate(&stream_, flush);
      file_.write({block_.data(), block_.size() - stream_.avail_out});
    }
  }

  AtomicFile& file_;
  z_stream stream_{};
  std::array<char, 1 << 16> block_{};
};

}  // namespace looptap::formats
