// One reading of the machine, as named counters.
#pragma once

#include <looptap/event.hpp>
#include <string>
#include <vector>

#include "support/system/cgroup.hpp"

namespace looptap {

inline constexpr double gib = 1024.0 * 1024 * 1024;

struct Counter {
  std::string name;
  const char* category;
  std::vector<looptap_arg> series;

  /// The names of the series must be literals.
  Counter(std::string counter_name, const char* counter_category, std::initializer_list<Arg> values)
      : name(std::move(counter_name)),
        category(counter_category),
        series(values.begin(), values.end()) {}
};
using Counters = std::vector<Counter>;

/// Counters from Linux's /proc. A file that is missing gives none.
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

// Each reports the tightest limit of the group and those above it, or nothing if there is none.
void read_cpu_limit(const Cgroup& cgroup, Counters& out);
void read_memory_limit(const Cgroup& cgroup, Counters& out);

}  // namespace looptap
