// A temporary folder to run in, and the traces that a run leaves there.
#pragma once

#include <doctest/doctest.h>

#include <chrono>
#include <looptap/looptap.hpp>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace test {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

struct Trace {
  /// Fails the test unless the file is strict JSON whose spans nest strictly on each thread.
  explicit Trace(const std::filesystem::path& file);

  /// The events of this name and phase, by time.
  std::vector<Json> find(const std::string& name, const std::string& phase = "X") const;
  /// The only one.
  Json one(const std::string& name, const std::string& phase = "X") const;

  Json whole;
};

std::int64_t begin_ns(const Json& event);
std::int64_t end_ns(const Json& event);
bool contains(const Json& outer, const Json& inner);
inline bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

/// Keeps the CPU busy for at least this long.
void spin(std::chrono::nanoseconds time);

/// Also captures standard error, for as long as it lives.
class Sandbox {
 public:
  Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  const std::filesystem::path& folder() const { return folder_; }
  /// For a run named "r" in this folder.
  looptap::Config config(const std::string& yaml, Names more = {}) const;
  /// One whose json handler follows `schedule`.
  looptap::Config tracing(const std::string& schedule = "always", Names more = {}) const;

  Trace merged() const { return Trace(folder_ / "r/traces/node0.json"); }
  Names files(const std::string& subfolder) const;
  std::string printed() const;

 private:
  std::filesystem::path folder_;
  int real_stderr_;
};

}  // namespace test
