#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <looptap/run/error.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace looptap {

class Config;

namespace registry {
struct Plan;
}
namespace bridge {
/// Whether its run has to be made before the program draws random numbers or picks algorithms.
LOOPTAP_API bool must_start_early(const Config& config);
}  // namespace bridge

struct ConfigOptions {
  /// The dotted key of the config inside a larger file, or several with commas between. A key named
  /// `profiler` or `callbacks` is that block alone.
  std::string section{};
  /// The entries of `experiments:` to apply, as in "a" or "a+b". If empty, LOOPTAP_EXPERIMENT's.
  std::string experiment{};
  /// `KEY=VALUE` overrides, applied last.
  std::vector<std::string> set{};
};

/// A config that has been read and checked in full. Loading throws ConfigError.
class LOOPTAP_API Config {
 public:
  /// A config that switches nothing on.
  Config();

  static Config load(const std::filesystem::path& file, const ConfigOptions& options = {});
  /// Relative paths in `yaml` resolve under the working directory.
  static Config parse(std::string_view yaml, const ConfigOptions& options = {});
  /// The file that LOOPTAP_CONFIG names, or an empty config if it is not set.
  static Config from_env();
  /// What Run::save_config wrote in that run folder, or any JSON object, as its variables.
  static Config restore(const std::filesystem::path& folder,
                        const std::string& name = "config.json");

  /// The entry of `variables:` at a dotted path, as a bool, a number or a std::string. Throws
  /// ConfigError, with the file and line, if it is missing or is not a T.
  template <class T>
  T variable(std::string_view path) const {
    if constexpr (std::is_same_v<T, bool>) {
      return read_bool(path);
    } else if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<std::conditional_t<sizeof(T) < 8, T, std::int64_t>>;
      return static_cast<T>(read_int(path, std::is_signed_v<T> ? Limits::min() : 0, Limits::max()));
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(read_float(path));
    } else {
      static_assert(std::is_same_v<T, std::string>, "a variable is a bool, a number or a string");
      return read_text(path);
    }
  }

  /// The same, but `fallback` stands in for an entry that is missing or null.
  template <class T>
  T variable(std::string_view path, T fallback) const {
    return has_variable(path) ? variable<T>(path) : std::move(fallback);
  }
  std::string variable(std::string_view path, const char* fallback) const {
    return variable<std::string>(path, fallback);
  }

  bool has_variable(std::string_view path) const;

 private:
  friend class Run;
  friend bool bridge::must_start_early(const Config& config);
  explicit Config(std::shared_ptr<const registry::Plan> plan);

  bool read_bool(std::string_view path) const;
  std::int64_t read_int(std::string_view path, std::int64_t min, std::int64_t max) const;
  double read_float(std::string_view path) const;
  std::string read_text(std::string_view path) const;

  std::shared_ptr<const registry::Plan> plan_;
};

}  // namespace looptap
