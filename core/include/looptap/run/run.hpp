#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <looptap/event.hpp>
#include <looptap/run/cluster.hpp>
#include <looptap/run/config.hpp>
#include <looptap/run/logger.hpp>
#include <looptap/run/scopes.hpp>
#include <looptap/run/span.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace looptap {

class Run;

namespace record {
class Recorder;
}
namespace runtime {
class Session;
}
namespace bridge {
class RunBridge;
LOOPTAP_API RunBridge& of(const Run& run);
}  // namespace bridge
namespace detail {
inline Span span_at(const Run& run, SpanSite& site) noexcept;
}

struct CallbackOptions {
  /// Names the callback in its spans and in errors.
  std::string name = "callback";
  /// A guard's exception reaches the loop. Any other callback that throws is switched off.
  bool guard = false;
};

/// Feeds a loop's events and spans to the plugins that a config names.
class LOOPTAP_API Run {
 public:
  /// A run with no plugins, which writes nothing.
  Run();
  /// Loads and starts the plugins. Throws ConfigError.
  explicit Run(const std::filesystem::path& config_file, const ConfigOptions& options = {});
  explicit Run(const Config& config, const Cluster& cluster = {});
  /// Uses the file that LOOPTAP_CONFIG names; without it, the same as Run().
  static Run from_env(const Cluster& cluster = {});

  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  /// Closes the run, printing the error that close() would throw.
  ~Run();

  // ---- On the loop's thread: the one that last began a step or an epoch ----

  /// Optional. `batches` is the epoch's whole length, or 0 if unknown.
  Epoch epoch(std::int64_t batches = 0);
  /// One pass of the loop's body.
  Step step();
  /// On another thread, a phase of a step or an evaluation is a span without events.
  Scope phase(Phase phase);

  /// The run resumes from a checkpoint in the first call of position(), epoch(), step() or phase().
  /// So watch the model and the optimizer before that.
  const Position& position() const;
  /// The config's seed, which the run has applied; or else the one that LibTorch is using.
  std::optional<std::uint64_t> seed() const;
  /// Continues from a saved position. Call it outside any epoch or step.
  void resume(const Position& position);

  /// Calls `handler` at each `event` ("*": at all), after the config's callbacks. What it captures
  /// must last until the run is closed.
  void on(std::string_view event, std::function<void(const Event&)> handler,
          const CallbackOptions& options = {});

  /// Ends open scopes, saves the open window, closes the plugins and says what was lost.
  /// Throws what a guard has thrown since the last step. A second call does nothing.
  void close();

  // ---- On any thread ----

  Span span(std::string_view name, std::string_view category = {}) const {
    return is_recording() ? Span(begin_span(name, category)) : Span();
  }
  void instant(std::string_view name, std::string_view category = {}) const;
  void counter(std::string_view name, double value, std::string_view category = {}) const;
  /// The marker of this name, made at first use. Later options replace only its categories.
  Marker marker(std::string_view name);
  Marker marker(std::string_view name, const MarkerOptions& options);

  /// Reports a metric: a "metric" event for callbacks, and a counter in traces.
  void log(std::string_view name, double value);
  /// An event of your own. From another thread, it arrives at the next edge of a step.
  void emit(std::string_view event, std::initializer_list<Arg> args = {});

  Logger logger() const;
  /// Replaces the config's `description`, for the run's record and its row in a sheet.
  void describe(const std::string& description) { emit("description", {{"text", description}}); }
  /// Writes settings of your own as JSON in the run folder, for Config::restore. Throws Error.
  void save_config(const std::vector<Arg>& values, const std::string& name = "config.json") const;

  bool is_recording() const noexcept { return gate_->load(std::memory_order_relaxed) != 0; }
  /// Whether a plugin, or request_stop, has asked the loop to end.
  bool should_stop() const noexcept;
  void request_stop(std::string_view reason);

  const Config& config() const { return config_; }
  std::string name() const;
  /// `output_dir/run_name`, as an absolute path. With `output_dir: null`, it is under /dev/null.
  std::filesystem::path folder() const;
  const Ranks& ranks() const;

 private:
  friend Span detail::span_at(const Run& run, detail::SpanSite& site) noexcept;
  friend bridge::RunBridge& bridge::of(const Run& run);
  void* begin_span(std::string_view name, std::string_view category) const noexcept;
  void* begin_span(detail::SpanSite& site) const noexcept;
  Span span_at(detail::SpanSite& site) const noexcept {
    return is_recording() ? Span(begin_span(site)) : Span();
  }

  Config config_;
  std::unique_ptr<runtime::Session> session_;
  record::Recorder* recorder_;
  const std::atomic<std::uint32_t>* gate_;
};

inline Span detail::span_at(const Run& run, SpanSite& site) noexcept { return run.span_at(site); }

}  // namespace looptap
