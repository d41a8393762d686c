// Says who holds the tensors' memory: at the peak, as it grows, and when it runs out.
#include <bit>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/threads.hpp>
#include <set>

#include "profilers/memory/allocations.hpp"
#include "profilers/memory/memory_file.hpp"
#include "support/text/memory_words.hpp"

namespace {

using namespace looptap;
using namespace looptap::plugins;
using nlohmann::json;

struct Memory : looptap::TraceSource {
  std::int64_t limit = 0;

  static void describe(looptap::Spec<Memory>& spec) {
    spec.summary("Says which modules and lines hold the tensors' memory, and names leaks.");
    spec.needs(LOOPTAP_MEMORY);
    spec.hears_every_step();
    spec.option("limit", &Memory::limit,
                "The memory that the process may take, if a scheduler enforces that without a "
                "cgroup. With 0, the cgroup's or the machine's.")
        .bytes()
        .min(0);
    spec.command("memory", &Memory::print_holders, "Prints who holds the tensors' memory now.");
  }

  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() override { stop(); }

  void start() override {
    const auto& memory = host().extension<looptap_memory>(LOOPTAP_MEMORY);
    stacks_ = &host().extension<looptap_stacks>(LOOPTAP_STACKS);
    looptap::throw_if_failed(memory.follow(
        [](void* self, const looptap_allocation* request) {
          static_cast<Memory*>(self)->note_failure(*request);
        },
        this));
    memory_ = &memory;
    take_full_steps_only();
    ticker_ =
        std::make_unique<looptap::Ticker>("memory", std::chrono::seconds(1), [this] { tick(); });
    on("batch_end", [this](const looptap::Event& event) { end_step(event.position()); });
    on("calls_forgotten", [this](const looptap::Event&) { start_over(); });
    on("window_open", [this](const looptap::Event&) { collect(is_in_window_ = true); });
    on("window_close", [this](const looptap::Event&) {
      collect(false);
      is_in_window_ = false;
    });
  }

  void on_window_close(const looptap::Window& window) override {
    std::unique_lock lock(mutex_);
    const auto end = std::ranges::find_if(
        in_windows_, [&](auto& it) { return it.event.time_ns > window.end_ns; });
    const std::vector<Allocation> all(in_windows_.begin(), end);
    in_windows_.erase(in_windows_.begin(), end);
    lock.unlock();
    looptap::RecordStore store;
    add_as_records(*stacks_, all, window, are_wanted_, store);
    add_records(store.records().data(), store.records().size());
  }

  void close() override {
    ticker_.reset();
    if (memory_ != nullptr) review(true);
    stop();
  }

 private:
  using ChartStart = std::pair<std::string, BytesByKind>;

  void stop() {
    ticker_.reset();
    if (memory_ != nullptr) std::exchange(memory_, nullptr)->unfollow();
  }

  // ---- On the loop's thread ----

  void start_over() {
    steps_ = next_request_ = 0;
    last_step_ = -1;
    next_chart_ = 1;
    const std::scoped_lock lock(mutex_);
    history_ = {};
  }

  void end_step(const looptap::Position& position) {
    const std::int64_t last = std::exchange(last_step_, position.batch);
    steps_ += last >= 0 && position.batch > last && position.first_batch <= last
                  ? position.batch - last
                  : 1;
    const bool charts_next = steps_ >= next_chart_;
    if (charts_next) {
      next_chart_ = 2 * steps_;
      host().request_full_step();
    }
    if (is_in_window_ || charts_next || chart_start_)
      collect(is_in_window_ || charts_next, position.batch - 1);
    if (steps_ >= next_request_) {
      next_request_ = steps_ + History::longest_gap_after(steps_);
      host().request_full_step(position.batch - 1 + next_request_ - steps_);
    }
    if (!history_.is_due(steps_) && !charts_next) return;
    Snapshot snapshot = Snapshot::take(*memory_);
    const std::string device = snapshot.main_device();
    if (charts_next) chart_start_.emplace(device, snapshot.by_kind(device));
    const std::int64_t peak =
        snapshot.devices.contains(device) ? snapshot.devices.at(device).peak : 0;
    const std::scoped_lock lock(mutex_);
    history_.add(steps_, position.batch - 1, position.total_wct, std::move(snapshot));
    // The system may end a process that grows fast, and then the last file is all there is.
    if (peak > peak_at_save_ + std::max<std::int64_t>(peak_at_save_ / 8, 64 << 20))
      ticker_->hurry();
  }

  /// `ended_step` is negative unless a step has just ended.
  void collect(bool keeps_next, std::int64_t ended_step = -1) {
    constexpr std::size_t most_in_windows = 500'000;
    std::vector<Allocation> taken =
        take_allocations(*memory_, keeps_next || (chart_start_ && ended_step < 0));
    if (chart_start_) add_to_chart(taken, ended_step);
    const auto& source = host().extension<looptap_trace_source>(LOOPTAP_TRACE_SOURCE);
    are_wanted_ = source.are_allocations_wanted(host().abi()) != 0;
    if (is_in_window_ && !are_wanted_) thin_out(taken);
    const std::int64_t offset = is_in_window_ ? now_ns() - monotonic_ns() : 0;
    const std::scoped_lock lock(mutex_);
    for (Allocation& each : is_in_window_ ? std::span(taken) : std::span<Allocation>()) {
      each.event.time_ns += offset;
      if (in_windows_.size() < most_in_windows) in_windows_.push_back(std::move(each));
    }
  }

  void add_to_chart(std::span<const Allocation> taken, std::int64_t ended_step) {
    if (ended_step < 0 || !for_chart_.empty())
      for_chart_.insert(for_chart_.end(), taken.begin(), taken.end());
    if (ended_step < 0) return;
    const auto [device, bytes] = std::exchange(chart_start_, {}).value_or(ChartStart());
    const std::vector<Allocation> earlier = std::exchange(for_chart_, {});
    Chart rows = chart_of(earlier.empty() ? taken : earlier, device, bytes);
    const std::scoped_lock lock(mutex_);
    // Not as JSON, whose many small blocks would stay between the program's and split up its heap.
    chart_ = {ended_step, std::move(rows)};
  }

  // ---- On other threads ----

  void tick() noexcept {
    try {
      review(false);
    } catch (const std::exception& error) {
      if (!std::exchange(has_failed_to_save_, true)) host().warning(error.what());
    }
  }

  Headroom headroom_of(const std::string& device, const Snapshot& now) const {
    if (device.empty() || device == "cpu") return headroom_of_process(static_cast<double>(limit));
    const looptap_device_memory& totals = now.devices.at(device);
    return {static_cast<double>(std::max<std::int64_t>(totals.capacity - totals.allocated, 0)),
            static_cast<double>(totals.capacity), "the device's"};
  }

  /// Looks for growth, and rewrites the file if there is news or it is old.
  void review(bool must_save) {
    constexpr std::int64_t save_interval_ns = 10'000'000'000;
    const std::scoped_lock reviewing(review_mutex_);
    std::unique_lock lock(mutex_);
    const std::vector<Growth> growths = history_.find_growth();
    lock.unlock();
    const Snapshot totals = Snapshot::take(*memory_, false);
    const std::string device = totals.main_device();
    const std::int64_t peak = totals.devices.contains(device) ? totals.devices.at(device).peak : 0;
    json listed = json::array();
    for (const Growth& growth : growths) {
      const Headroom headroom = headroom_of(growth.device, totals);
      const json& entry = listed.emplace_back(growth_to_json(*stacks_, growth, headroom));
      // A buffer that is filling looks like a leak, so it has to be a danger, or a graph.
      const bool is_serious =
          (headroom.limit > 0 && 3 * growth.bytes_since_start > headroom.bytes) ||
          !growth.graphs.empty();
      if (!is_serious || !warned_of_.insert(growth.device).second) continue;
      host().warning(growth_in_words(entry) + ". " + advice_on_growth(entry));
      must_save = true;
    }
    if (must_save || peak > peak_at_save_ + (peak_at_save_ / 8) ||
        monotonic_ns() - saved_at_ > save_interval_ns) {
      peak_at_save_ = peak;
      save(std::move(listed));
    }
  }

  void save(json growth) {
    const looptap::RunInfo& run = host().run();
    saved_at_ = monotonic_ns();
    const Snapshot now = Snapshot::take(*memory_);
    if (run.has_files == 0 || now.devices.empty()) return;
    json whole{{"version", 1},
               {"started", static_cast<double>(run.start_ns) / 1e9},
               {"main_device", now.main_device()},
               {"devices", devices_to_json(*stacks_, now)},
               {"growth", std::move(growth)},
               {"failure", failure_}};
    const Headroom headroom = headroom_of_process(static_cast<double>(limit));
    whole["process"] = {
        {"free", headroom.bytes}, {"limit", headroom.limit}, {"limit_of", headroom.whose}};
    std::unique_lock lock(mutex_);
    whole["run"] = points_to_json(history_.points(), now.main_device());
    whole["step"] = chart_ ? json{{"step", chart_->first}, {"rows", chart_->second}} : json();
    lock.unlock();
    looptap::write_atomically(
        std::filesystem::path(run.folder) / ("memory" + looptap::rank_suffix(run.rank) + ".json"),
        whole.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
  }

  void note_failure(const looptap_allocation& request) noexcept {
    // A program that searches for its batch size fails again and again, and must not be slowed.
    constexpr std::int64_t least_interval_ns = 1'000'000'000;
    try {
      const std::scoped_lock reviewing(review_mutex_);
      if (++failures_ > 8 && request.time_ns - saved_at_ < least_interval_ns) return;
      Holding asker = Holding::of(*request.holder);
      asker.bytes = request.bytes;
      const json devices = devices_to_json(*stacks_, Snapshot::take(*memory_));
      failure_ = {
          {"step", request.batch},
          {"device", asker.device},
          {"request", name_holdings(*stacks_, {asker}, 1).at(0)},
          {"bytes", devices.contains(asker.device) ? devices[asker.device]["bytes"] : json(0)},
          {"holders",
           devices.contains(asker.device) ? devices[asker.device]["holders"] : json::array()}};
      if (failures_ == 1) host().error(failure_in_words(failure_));
      review(true);
    } catch (const std::exception& error) {
      report_unrecorded(error);
    }
  }

  void report_unrecorded(const std::exception& error) const noexcept {
    try {
      host().error(std::string("a failed allocation could not be recorded: ") + error.what());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): no room is left to say so
    }
  }

  void print_holders(const looptap::CommandRequest& request) {
    const Snapshot now = Snapshot::take(*memory_);
    const std::int64_t outside =
        ProcessMemory::read().resident -
        (now.devices.contains("cpu") ? now.devices.at("cpu").allocated : 0);
    request.answer(
        {{"holders",
          devices_in_words(devices_to_json(*stacks_, now)) + "outside tensors: " +
              looptap::show_bytes(static_cast<double>(std::max<std::int64_t>(outside, 0)))}});
  }

  const looptap_memory* memory_ = nullptr;  // null unless it is following
  const looptap_stacks* stacks_ = nullptr;

  // For the loop's thread.
  std::int64_t steps_ = 0;  // with the light ones
  std::int64_t last_step_ = -1;
  std::int64_t next_chart_ = 1;
  std::int64_t next_request_ = 0;
  bool is_in_window_ = false;
  std::optional<ChartStart> chart_start_;  // while a step is charted
  std::vector<Allocation> for_chart_;

  std::atomic<bool> are_wanted_{false};  // the single allocations, by a handler

  std::mutex mutex_;  // for the next three, and never held for long
  History history_;   // the loop's thread alone changes it
  std::deque<Allocation> in_windows_;
  std::optional<std::pair<std::int64_t, Chart>> chart_;  // of one step

  std::recursive_mutex review_mutex_;  // for the next six
  std::set<std::string> warned_of_;
  json failure_;
  std::int64_t failures_ = 0;
  std::int64_t saved_at_ = 0;
  bool has_failed_to_save_ = false;
  std::atomic<std::int64_t> peak_at_save_{0};
  std::unique_ptr<looptap::Ticker> ticker_;
};

}  // namespace

LOOPTAP_PLUGIN(Memory, "memory")
