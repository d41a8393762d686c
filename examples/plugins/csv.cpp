// A trace handler that writes the spans of each window as a table.
#include <filesystem>
#include <fstream>
#include <looptap/plugin.hpp>

namespace {

namespace fs = std::filesystem;

/// In quotes, and with nothing at its start that a spreadsheet would run as a formula.
std::string cell(std::string_view text) {
  std::string result = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : text) result.append(c == '"' ? 2 : 1, c);
  return result + '"';
}

struct Csv : looptap::TraceHandler {
  std::string folder = "csv";

  static void describe(looptap::Spec<Csv>& spec) {
    spec.writes_files();
    spec.summary("Writes the spans of each window as a CSV file.");
    spec.option("folder", &Csv::folder, "Where the files go, inside the run folder.");
  }

  void start() override {
    const looptap::RunInfo& run = host().run();
    folder_ = fs::path(run.folder) / folder / ("rank" + std::to_string(run.rank));
    fs::create_directories(folder_);
    if (!fs::is_empty(folder_) && run.if_exists == LOOPTAP_IF_EXISTS_ERROR) {
      throw looptap::OptionError("folder", folder_.string() + " holds an earlier run's files");
    }
    file_.exceptions(std::ios::failbit | std::ios::badbit);
  }

  void on_window_open(const looptap::Window& /*window*/) override {
    file_.open(unfinished());
    file_ << "step,warmup,thread,name,category,begin_ns,duration_ns,self_ns\n";
  }

  void on_records(const looptap::Records& records) override {
    for (const looptap::Record record : records) {
      if (!record.is_span()) continue;
      file_ << record.batch() << ',' << record.is_warmup() << ',' << record.thread() << ','
            << cell(record.name()) << ',' << cell(record.category()) << ',' << record.begin_ns()
            << ',' << record.duration_ns() << ',' << record.self_ns() << '\n';
    }
  }

  void on_window_close(const looptap::Window& window) override {
    file_.close();
    if (window.active_steps == 0) {
      fs::remove(unfinished());
      return;
    }
    std::string name = "from-step-" + std::to_string(window.first_batch);
    while (host().run().if_exists == LOOPTAP_IF_EXISTS_RESUME &&
           fs::exists(folder_ / (name + ".csv"))) {
      name += "-again";
    }
    // Renamed only now, so that nobody sees half a file.
    const fs::path path = folder_ / (name + ".csv");
    fs::rename(unfinished(), path);
    host().announce_file(path, path.lexically_relative(host().run().output_dir));
  }

 private:
  fs::path unfinished() const { return folder_ / ".unfinished"; }

  fs::path folder_;
  std::ofstream file_;
};

}  // namespace

LOOPTAP_PLUGIN(Csv, "csv")
