// Counters from Linux's /proc. A file that is missing gives none.
#pragma once

#include <filesystem>

#include "support/system/counters.hpp"

namespace looptap {

class Proc {
 public:
  /// `root` holds proc/ and sys/.
  explicit Proc(std::filesystem::path root = "/") : root_(std::move(root)) {}

  /// CPU use since the previous call. The first call gives nothing.
  void read_cpu(Counters& out);
  void read_memory(Counters& out) const;
  void read_disks(Counters& out) const;
  void read_network(Counters& out) const;

 private:
  struct Use {
    double busy = 0;
    double elapsed = 0;
  };

  std::filesystem::path root_;
  Use machine_;
  Use process_;
};

/// The number after `key` on the first line of the file that starts with it.
std::optional<double> read_field(const std::filesystem::path& file, std::string_view key = "");

}  // namespace looptap
