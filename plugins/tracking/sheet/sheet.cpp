// Keeps one row for each run, with its latest metrics.
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/threads.hpp>
#include <memory>
#include <unordered_map>
#include <utility>

#include "tracking/sheet/csv_sheet.hpp"
#include "tracking/sheet/deadline.hpp"
#ifdef LOOPTAP_WITH_NETWORK
#include "tracking/sheet/google_sheet.hpp"
#endif

namespace {

using looptap::Event;
using looptap::OptionError;
using namespace looptap;
using namespace looptap::plugins;

struct Sheet : looptap::Callback {
  std::string filename = "runs.csv";
  std::optional<std::string> sheet_track_name;
  std::optional<std::string> credential_path;
  std::string worksheet = "looptap";
  std::optional<std::string> api_url;
  double interval_seconds = 30;
  double close_wait_seconds = 20;

  static void describe(looptap::Spec<Sheet>& spec) {
    spec.summary(
        "Keeps one row for each run, with its latest metrics, in a CSV file or Google Sheets.");
    spec.writes_files();
    spec.first_rank_only();
    spec.option("filename", &Sheet::filename, "The CSV file, under output_dir.");
    spec.option("sheet_track_name", &Sheet::sheet_track_name,
                "The title of a Google spreadsheet to use instead.");
    spec.option(
        "credential_path", &Sheet::credential_path,
        "The key file of a service account that it is shared with, from the working directory.");
    spec.option("worksheet", &Sheet::worksheet, "The spreadsheet's tab, which is made if need be.");
    spec.option("api_url", &Sheet::api_url, "A gateway to use in place of Google's hosts.");
    spec.option("interval_seconds", &Sheet::interval_seconds, "Time between updates.").min(0.01);
    spec.option("close_wait_seconds", &Sheet::close_wait_seconds,
                "How long the end of the run keeps trying to reach Google.")
        .min(0)
        .max(86400);
  }

  void check() override {
    path_ = {host(), "filename", filename};
    if (sheet_track_name && !credential_path)
      throw OptionError("sheet_track_name", "it needs 'credential_path' too");
    if (credential_path && !sheet_track_name)
      throw OptionError("credential_path", "it needs 'sheet_track_name' too");
    if (worksheet.empty() || worksheet.size() > 100)
      throw OptionError("worksheet", "it takes 1 to 100 characters");
  }

  void start() override {
    const looptap::RunInfo& run = host().run();
    row_.run = run.rank == 0 ? run.name : run.name + (" rank " + std::to_string(run.rank));
    set("description", looptap::redact(run.description));
    update_ = sheet_track_name ? google_updater()
                               : [file = path_.get()](const Row& row) { update_csv(file, row); };
    on("description", [this](const Event& event) {
      set("description", looptap::redact(event.args().text("text").value_or("")));
    });
    on("metric", [this](const Event& event) {
      set("step", event.args().number("step").value_or(0));
      const std::string name(event.args().text("name").value_or(""));
      const bool is_taken = name == run_heading || name == "description" || name == "step";
      set(is_taken ? name + " (metric)" : name, event.args().number("value").value_or(0));
    });
    on("init", [this](const Event&) {
      ticker_ = std::make_unique<looptap::Ticker>(
          "sheet", std::chrono::duration<double>(interval_seconds), [this] { send(); });
    });
    on("before_loop", [this](const Event&) { ticker_->hurry(); });
  }

  void close() override {
    const std::chrono::duration<double> wait(close_wait_seconds);
    deadline_.set(Deadline::Clock::now() +
                  std::chrono::duration_cast<Deadline::Clock::duration>(wait));
    ticker_.reset();
    send();
    if (!failure_.empty()) host().warning("the sheet lacks this run's latest values");
  }

 private:
  using Updater = std::function<void(const Row&)>;

  Updater google_updater() {
#ifdef LOOPTAP_WITH_NETWORK
    try {
      const auto sheet = std::make_shared<GoogleSheet>(
          GoogleSheet::Address{sheet_track_name.value_or(""), worksheet, api_url},
          ServiceAccount(looptap::expand_home(credential_path.value_or(""))), deadline_);
      return [sheet](const Row& row) { sheet->update(row); };
    } catch (const std::exception& error) {
      throw OptionError("credential_path", error.what());
    }
#else
    throw OptionError("sheet_track_name", "this looptap was built without libcurl and OpenSSL");
#endif
  }

  void set(const std::string& heading, decltype(Cell::value) value) {
    constexpr std::size_t most_columns = 1000;
    const std::scoped_lock lock(mutex_);
    if (!columns_.contains(heading) && columns_.size() >= most_columns) return;
    const auto [column, is_new] = columns_.try_emplace(heading, row_.cells.size());
    if (is_new) row_.cells.push_back({heading, {}});
    row_.cells[column->second].value = std::move(value);
    has_changed_ = true;
  }

  void send() {
    std::unique_lock lock(mutex_);
    if (!std::exchange(has_changed_, false) && failure_.empty()) return;
    Row row = row_;
    lock.unlock();
    row.run = looptap::redact(row.run);
    for (Cell& cell : row.cells) cell.heading = looptap::redact(cell.heading);
    try {
      update_(row);
      failure_.clear();
    } catch (const std::exception& error) {
      if (std::exchange(failure_, error.what()).empty())
        host().error(failure_ + "; training goes on, and it will try again");
    }
  }

  looptap::RunPath path_;
  Deadline deadline_;
  Updater update_;
  std::string failure_;

  std::mutex mutex_;
  Row row_;
  std::unordered_map<std::string, std::size_t> columns_;
  bool has_changed_ = false;
  std::unique_ptr<looptap::Ticker> ticker_;
};

}  // namespace

LOOPTAP_PLUGIN(Sheet, "sheet")
