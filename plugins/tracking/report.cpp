// Does what `looptap report` does, when the run ends.
#include "analysis/report/report.hpp"

#include <looptap/plugin/files/run_path.hpp>
#include <looptap/plugin/files/atomic_file.hpp>

namespace {

struct Report : looptap::Callback {
  std::string filename = "{run_name}/report.html";

  static void describe(looptap::Spec<Report>& spec) {
    spec.summary("Writes the run's report, and prints its findings, when it ends.");
    spec.writes_files();
    spec.first_rank_only();
    spec.option("filename", &Report::filename, "The HTML file, under output_dir.");
  }

  void check() override { path_ = {"filename", filename}; }

  void close() override {
    const looptap::analysis::Report report(host().run().folder);
    const std::filesystem::path file = path_.in(host().run());
    looptap::formats::write_atomically(file, report.html());
    looptap::plugins::announce(host(), file, true);
    host().info("\n" + report.text());
    host().info("wrote " + file.string());
  }

 private:
  looptap::plugins::RunPath path_;
};

}  // namespace

LOOPTAP_PLUGIN(Report, "report")
