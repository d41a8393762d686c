#include <looptap/run/run.hpp>

#include "base/log.hpp"
#include "config/document.hpp"
#include "runtime/api/opening.hpp"

namespace looptap {
namespace {

/// `looptap run` has no effect on a program that names a file of its own, and users should know.
Config load_named_file(const std::filesystem::path& file, const ConfigOptions& options) {
  const std::string offered = config::environment("LOOPTAP_CONFIG");
  std::error_code ignored;
  if (!offered.empty() && !std::filesystem::equivalent(offered, file, ignored)) {
    base::log(LOOPTAP_LOG_WARNING, "this program reads " + file.string() + ", and not " + offered +
                                       " from LOOPTAP_CONFIG; Run::from_env() would");
  }
  return Config::load(file, options);
}

[[gnu::noinline]] void* begin_slowly(record::Recorder& recorder, detail::SpanSite& site) noexcept {
  if (site.label == nullptr) site.label = record::intern(site.name, site.category);
  return recorder.buffer().begin(static_cast<const record::Label*>(site.label.load()));
}

}  // namespace

Run::Run() : Run(Config()) {}

Run::Run(const std::filesystem::path& config_file, const ConfigOptions& options)
    : Run(load_named_file(config_file, options)) {}

Run::Run(const Config& config, const Cluster& cluster)
    : config_(config),
      session_(runtime::open_session(*config.plan_, cluster)),
      recorder_(&session_->recorder()),
      gate_(&recorder_->gate()) {
  const bridge::LibTorch* libtorch = bridge::program_libtorch();
  if (libtorch != nullptr && session_->settings().infers) libtorch->infer_loop(*this);
}

Run Run::from_env(const Cluster& cluster) { return Run(Config::from_env(), cluster); }

Run::~Run() {
  // A forked child has the handlers' locks and thread objects, but not their threads.
  if (session_->is_inert()) static_cast<void>(session_.release());  // NOLINT(*-unused-return-value)
}

Epoch Run::epoch(std::int64_t batches) {
  return {session_->loop(), session_->loop().begin_epoch(batches)};
}

Step Run::step() { return {session_->loop(), session_->loop().begin_step()}; }

Scope Run::phase(Phase phase) {
  runtime::Loop& loop = session_->loop();
  if (const record::Label* label = loop.foreign_phase(phase)) {
    return Scope(Span(is_recording() ? recorder_->buffer().begin(label) : nullptr));
  }
  return {loop, loop.begin_phase(phase)};
}

const Position& Run::position() const { return session_->loop().tell_position(); }

std::optional<std::uint64_t> Run::seed() const {
  runtime::Identity& identity = session_->identity();
  identity.note_seed();
  return identity.info().has_seed != 0 ? std::optional(identity.info().seed) : std::nullopt;
}

Logger Run::logger() const { return Logger(session_->run_log()); }

void Logger::set_level(LogLevel level) const { log_->set_level(static_cast<std::uint32_t>(level)); }

void Logger::write(LogLevel level, std::string_view message) const {
  log_->write(static_cast<std::uint32_t>(level), message, true);
}

void Run::resume(const Position& position) { session_->loop().resume(position); }

void Run::on(std::string_view event, std::function<void(const Event&)> handler,
             const CallbackOptions& options) {
  session_->loop().require_open("on()");
  session_->loop().turn_full();
  session_->bus().subscribe(
      session_->add_listener(options.name, options.guard), event,
      [handler = std::move(handler)](const looptap_event& raw) { handler(Event(raw)); });
}

void Run::close() { session_->close(runtime::Outcome::finished); }

void* Run::begin_span(detail::SpanSite& site) const noexcept {
  const auto* label = static_cast<const record::Label*>(site.label.load(std::memory_order_acquire));
  if (label != nullptr) [[likely]] {
    if (record::OpenSpan* span = recorder_->begin_quickly(label)) [[likely]]
      return span;
  }
  return begin_slowly(*recorder_, site);
}

void* Run::begin_span(std::string_view name, std::string_view category) const noexcept {
  return recorder_->buffer().begin(record::intern(name, category));
}

void detail::end_span(void* open_span) noexcept {
  record::Recorder::end(*static_cast<record::OpenSpan*>(open_span));
}

void detail::set_paused(const Span& span, bool is_paused) noexcept {
  auto* open = static_cast<record::OpenSpan*>(span.open_);
  if (open != nullptr) is_paused ? open->owner->pause(*open) : record::ThreadBuffer::resume(*open);
}

void Run::instant(std::string_view name, std::string_view category) const {
  if (is_recording())
    recorder_->buffer().point(LOOPTAP_INSTANT_RECORD, record::intern(name, category));
}

void Run::counter(std::string_view name, double value, std::string_view category) const {
  if (!is_recording()) return;
  const auto series = runtime::make_args(Arg{"value", value});
  recorder_->buffer().point(LOOPTAP_COUNTER_RECORD, record::intern(name, category), series);
}

Marker Run::marker(std::string_view name) {
  return Marker(&session_->markers().find(name, nullptr));
}

Marker Run::marker(std::string_view name, const MarkerOptions& options) {
  return Marker(&session_->markers().find(name, &options));
}

void Run::log(std::string_view name, double value) {
  if (session_->bus().on_loop_thread()) session_->loop().require_open("log()");
  session_->metrics().log(name, value);
}

void Run::emit(std::string_view event, std::initializer_list<Arg> args) {
  if (session_->bus().on_loop_thread()) session_->loop().require_open("emit()");
  session_->bus().publish(event, std::vector<looptap_arg>(args.begin(), args.end()));
}

bool Run::should_stop() const noexcept { return session_->stop().is_made(); }

void Run::request_stop(std::string_view reason) { session_->stop().make("the program", reason); }

bridge::RunBridge& bridge::of(const Run& run) { return *run.session_; }

void bridge::print_error(std::string_view message) { base::log(LOOPTAP_LOG_ERROR, message); }

std::string Run::name() const { return session_->identity().info().name; }

std::filesystem::path Run::folder() const { return session_->identity().info().folder; }

const Ranks& Run::ranks() const { return session_->identity().ranks(); }

}  // namespace looptap
