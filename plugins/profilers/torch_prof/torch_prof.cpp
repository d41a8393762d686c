// Runs LibTorch's profiler over the active steps of each window. Starting and stopping it is all
// that happens on the loop's thread.
#include <fmt/format.h>
#include <zlib.h>

#include <atomic>
#include <chrono>
#include <looptap/plugin/files.hpp>
#include <mutex>

#include "profilers/torch_prof/lost_kernels.hpp"
#include "profilers/torch_prof/operator_trace.hpp"

namespace {

using namespace looptap;
using namespace looptap::plugins;
using looptap::AtomicFile;
using looptap::Event;
using looptap::RecordStore;
using looptap::WindowFileOptions;
using looptap::WindowFiles;

/// While more events than this wait to be saved, windows go without operators. Each takes 1 kB.
constexpr std::size_t max_unsaved_events = 1'000'000;
constexpr std::int64_t most_windows_named = 20;

using Sink = std::function<void(std::string_view)>;

/// LibTorch takes a name that ends in .gz, but does not compress.
void write_gzipped(const std::filesystem::path& path,
                   const std::function<void(const Sink&)>& fill) {
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "wbe1"), gzclose);
  const auto require = [&](bool is_done) {
    if (!is_done)
      throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  };
  require(file != nullptr);
  fill([&](std::string_view text) {
    require(gzfwrite(text.data(), 1, text.size(), file.get()) == text.size());
  });
  require(gzclose(file.release()) == Z_OK);
}

struct TorchProf : looptap::TraceSource, WindowFileOptions {
  bool use_gzip = false;
  bool record_shapes = false;
  bool profile_memory = false;
  bool with_stack = false;
  bool with_flops = false;
  std::int64_t max_operators = 500'000;

  TorchProf()
      : WindowFileOptions{
            .folder = "{run_name}/torch_traces",
            .filename = "rank{rank}.{batch}.pt.trace.json",
            .artifact_name = "{run_name}/torch_traces/rank{rank}.{batch}.pt.trace.json"} {}

  static void describe(looptap::Spec<TorchProf>& spec) {
    spec.summary("Records LibTorch's operators in the profiler's active steps.");
    spec.needs(LOOPTAP_OPERATORS);
    describe_files(spec);
    spec.option("use_gzip", &TorchProf::use_gzip,
                "Compress the files, and add .gz to their names.");
    spec.option("record_shapes", &TorchProf::record_shapes, "Record each operator's input shapes.");
    spec.option("profile_memory", &TorchProf::profile_memory, "Record tensor allocations.");
    spec.option("with_stack", &TorchProf::with_stack, "Record the spans around each operator.");
    spec.option("with_flops", &TorchProf::with_flops,
                "Estimate the operations of matrix products, 2D convolutions, add and mul.");
    spec.option("max_operators", &TorchProf::max_operators,
                "A window records about this many operators at most, since all are held in memory.")
        .min(10'000);
  }

  void check() override {
    if (use_gzip && !filename.ends_with(".gz")) filename += ".gz";
    if (use_gzip && artifact_name && !artifact_name->ends_with(".gz")) *artifact_name += ".gz";
    if (!use_gzip && filename.ends_with(".gz")) {
      throw looptap::OptionError("filename", "it ends in .gz, so set torch_prof_use_gzip: true");
    }
    files_ = std::make_unique<WindowFiles>(host(), *this);
  }

  void start() override {
    files_->start();
    const looptap_profile_options options = profile_options();
    if (const char* failure = operators().initialise(&options)) {
      host().error(fmt::format("no operators are recorded: {}", failure));
      return;
    }
    if ((operators().state(nullptr) & LOOPTAP_PROFILE_HAS_ALL_THREADS) == 0) {
      host().info("this LibTorch does not record the operators of threads that the program starts");
    }
    on("window_open", [this](const Event& event) {
      window_ = static_cast<std::int64_t>(event.args().number("index").value_or(0));
      first_step_ = event.position().batch;
      or_give_up([this] { prepare(); });
    });
    // A step that never ends still has backward passes.
    for (const char* event : {"batch_end", "after_backward"}) {
      on(event, [this](const Event& happened) {
        has_ended_step_ = has_ended_step_ || happened.name() == "batch_end";
        if (session_ && session_->is_full()) or_give_up([this] { stop(); });
      });
    }
    on("batch_start", [this](const Event& event) {
      if (!session_ || session_->is_started() || event.action() == looptap::Action::warmup) return;
      started_ = read_clocks();
      or_give_up([this] { session_->start(); });
    });
    on("window_close", [this](const Event&) { or_give_up([this] { stop(); }); });
  }

  void on_window_open(const looptap::Window& /*window*/) override {
    spans_ = std::make_unique<RecordStore>();
  }

  void on_records(const looptap::Records& records) override {
    for (const looptap::Record record : records) {
      if (looptap::nests(record.abi()) && std::ssize(spans_->records()) < max_operators)
        spans_->add(record.abi());
    }
  }

  void on_window_close(const looptap::Window& window) override {
    try {
      if (const auto capture = take_capture(window.index)) save(*capture, window);
    } catch (const std::exception& error) {
      broken_ = !looptap::is_disk_full(error);
      throw;
    }
  }

  void close() override {
    files_->close();
    if (failed_windows_ > most_windows_named) {
      host().error(fmt::format("{} windows in all have no operators; the last began at step {}",
                               failed_windows_.load(), last_failed_step_.load()));
    }
    if (skipped_windows_ == 0) return;
    host().warning(fmt::format("{} windows have no operators, since saving them could not keep up",
                               skipped_windows_.load()));
  }

 private:
  const looptap_operators& operators() const {
    return host().extension<looptap_operators>(LOOPTAP_OPERATORS);
  }
  looptap_profile_options profile_options() const {
    return {.shapes = record_shapes ? 1U : 0U,
            .memory = profile_memory ? 1U : 0U,
            .flops = with_flops ? 1U : 0U,
            .max_operators = max_operators};
  }

  /// Reads both clocks a few times and keeps the quickest reading, since one may be interrupted.
  ClockPair read_clocks() const {
    ClockPair best{};
    std::int64_t tightest = INT64_MAX;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const std::int64_t before = now_ns();
      const std::chrono::nanoseconds wall = std::chrono::system_clock::now().time_since_epoch();
      const std::int64_t width = now_ns() - before;
      if (width < tightest) best = {wall.count(), before + (width / 2)};
      tightest = std::min(tightest, width);
    }
    return best;
  }

  /// A window loses its operators to the program's own profiler. The next window tries again.
  void or_give_up(const std::function<void()>& use_profiler) {
    try {
      use_profiler();
    } catch (const std::exception& error) {
      session_.reset();
      last_failed_step_ = first_step_;
      if (++failed_windows_ > most_windows_named) return;
      host().error(fmt::format("the window that begins at step {} has no operators: {}",
                               first_step_, error.what()));
    }
  }

  void prepare() {
    if (broken_) return;
    if (unsaved_events_ > max_unsaved_events) {
      ++skipped_windows_;
      return;
    }
    session_ = std::make_unique<OperatorProfile>(operators(), profile_options());
  }

  void stop() {
    const std::unique_ptr<OperatorProfile> session = std::move(session_);
    if (!session || !session->is_started()) return;
    if (session->is_full() && !std::exchange(has_been_full_, true)) {
      host().warning(fmt::format(
          "a window has reached torch_prof_max_operators ({}), so the rest of it has no operators; "
          "{}",
          max_operators,
          has_ended_step_
              ? "record fewer steps in each window"
              : "no step has ended yet. If the program's updates cannot be seen, link looptap and "
                "mark each step with run.step()"));
    }
    if (session->has_dropped_gpu()) {
      host().warning(
          "CUPTI's buffer is full, so this window lacks kernels; record fewer steps in each");
    }
    expects_kernels_ = (operators().state(nullptr) & LOOPTAP_PROFILE_EXPECTS_KERNELS) != 0;
    session->stop();
    unsaved_events_ += session->event_count();
    const std::scoped_lock lock(mutex_);
    captures_.push_back({window_, std::move(*session), started_, read_clocks()});
  }

  std::optional<Capture> take_capture(std::int64_t window) {
    std::optional<Capture> taken;
    const std::scoped_lock lock(mutex_);
    // Earlier captures belong to windows that the host has dropped and counted as lost.
    for (; !captures_.empty() && captures_.front().window <= window; captures_.pop_front()) {
      unsaved_events_ -= captures_.front().result.event_count();
      if (captures_.front().window == window) taken = std::move(captures_.front());
    }
    return taken;
  }

  void save(const Capture& capture, const looptap::Window& window) {
    const AtomicFile scratch(files_->folder());
    OperatorTrace trace(host(), capture, spans_->records(), {record_shapes, with_stack},
                        scratch.temporary_path());
    const std::vector<looptap_record> records = trace.records_for_handlers();
    add_records(records.data(), records.size());
    if (expects_kernels_ && !has_kernels(records)) {
      if (!std::exchange(has_warned_of_kernels_, true)) {
        host().warning(
            "the loop trains on an accelerator, but the profile has none of its kernels. CUPTI may "
            "be missing, refused to this user, or in use by another profiler such as Nsight");
      }
    } else if (const auto step = first_step_without_kernels(records)) {
      host().warning(fmt::format(
          "the GPU's kernels are missing from step {} to the window's end, probably since "
          "CUPTI's buffer was full; record fewer steps in each window",
          *step));
    }

    AtomicFile file(files_->folder());
    const auto identity = looptap::trace_identity(host().run());
    if (use_gzip) {
      write_gzipped(file.temporary_path(),
                    [&](const Sink& out) { trace.write(identity, window, out); });
    } else {
      trace.write(identity, window, [&](std::string_view text) { file.write(text); });
    }
    files_->publish(file, window);
  }

  // The loop's thread.
  std::unique_ptr<OperatorProfile> session_;
  ClockPair started_{};
  std::int64_t window_ = 0;
  std::int64_t first_step_ = 0;
  bool has_ended_step_ = false;
  bool has_been_full_ = false;

  // Both threads.
  std::mutex mutex_;
  std::deque<Capture> captures_;
  std::atomic<std::size_t> unsaved_events_{0};
  std::atomic<std::int64_t> skipped_windows_{0};
  std::atomic<std::int64_t> failed_windows_{0};
  std::atomic<std::int64_t> last_failed_step_{0};
  std::atomic<bool> broken_{false};
  std::atomic<bool> expects_kernels_{false};

  // The background thread.
  std::unique_ptr<WindowFiles> files_;
  std::unique_ptr<RecordStore> spans_;
  bool has_warned_of_kernels_ = false;
};

}  // namespace

LOOPTAP_PLUGIN(TorchProf, "torch_prof")
