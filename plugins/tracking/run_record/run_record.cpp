// Records how a run was made.
#include <fmt/chrono.h>
#include <link.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/files/atomic_file.hpp>
#include <nlohmann/json.hpp>

#include "tracking/run_record/git_source.hpp"

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using namespace looptap::plugins;
using namespace looptap;

std::string local_time(std::int64_t unix_ns) {
  const std::time_t seconds = unix_ns / 1'000'000'000;
  std::tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{:%Y-%m-%dT%H:%M:%S%z}", local);
}

/// With links resolved, since the real file names show the versions.
std::vector<std::string> loaded_libraries() {
  std::vector<std::string> files;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* all) noexcept {
        std::error_code missing;
        const fs::path file = fs::canonical(library->dlpi_name, missing);
        if (!missing) static_cast<std::vector<std::string>*>(all)->push_back(file);
        return 0;
      },
      &files);
  return files;
}

struct RunRecord : looptap::Callback {
  bool enable_git_track = false;
  std::string git_folder = ".";
  std::int64_t max_file_size = 1 << 20;
  std::vector<std::string> withhold;

  static void describe(looptap::Spec<RunRecord>& spec) {
    spec.summary(
        "Records the seed, command, host, versions, environment and source in environ.json.");
    spec.writes_files();
    spec.first_rank_only();
    spec.option("enable_git_track", &RunRecord::enable_git_track,
                "Record the commit, and all that differs from it as source.patch.");
    spec.option("git_folder", &RunRecord::git_folder,
                "A folder of the checkout, from the working directory.");
    spec.option("max_file_size", &RunRecord::max_file_size,
                "Larger untracked files stay out of the patch.")
        .bytes()
        .min(0);
    spec.option("withhold", &RunRecord::withhold, "Globs of more variables to treat as secrets.");
  }

  void start() override {
    const looptap::RunInfo& run = host().run();
    secrets_ = std::make_unique<Secrets>(withhold);
    const Secrets& secrets = *secrets_;
    for (const std::string& glob : withhold)
      host().emit("withhold", {{"glob", glob}});  // to `sheet`
    const fs::path file = fs::path(run.folder) / ("environ" + rank_suffix() + ".json");
    const int earlier_attempts = first_free_number(file);
    attempt_ = run.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE ? 0 : earlier_attempts;
    file_ = numbered_name(file, attempt_);
    utsname machine{};
    uname(&machine);
    record_ = {
        {"format", 1},
        {"run_name", run.name},
        {"description", secrets.without_known(run.description)},
        {"started", local_time(run.start_ns)},
        {"seed", nullptr},
        {"command", secrets.command()},
        {"working_directory", fs::current_path().string()},
        {"host", machine.nodename},
        {"system", std::string(machine.sysname) + " " + machine.release + " " + machine.machine},
        {"world_size", run.world_size},
        {"versions", {{"looptap", run.version}, {"libtorch", run.libtorch_version}}},
        {"libraries", loaded_libraries()},
        {"environment", secrets.environment()},
        {"variables_withheld", secrets.withheld()}};
    if (enable_git_track) track_git(secrets);
    on("init", [this, earlier_attempts](const looptap::Event&) {
      for (int overwritten = attempt_; overwritten < earlier_attempts; ++overwritten)
        remove_record(overwritten);
      locate_secrets_in_config();
      write();
    });
    on("before_loop", [this](const looptap::Event&) { write(); });  // the program has seeded by now
    on("description", [this](const looptap::Event& event) {
      record_["description"] =
          secrets_->without_known(std::string(event.args().text("text").value_or("")));
      write();
    });
  }

 private:
  void remove_record(int attempt) const {
    for (const std::string& name :
         {"environ" + rank_suffix() + ".json", "source" + rank_suffix() + ".patch"})
      fs::remove(file_.parent_path() / numbered_name(name, attempt));
  }

  std::string rank_suffix() const { return looptap::rank_suffix(host().run().rank); }

  void track_git(const Secrets& secrets) {
    GitSource source;
    try {
      source = read_git_source({fs::absolute(expand_home(git_folder)), host().run().folder,
                                static_cast<std::uintmax_t>(max_file_size)},
                               secrets);
    } catch (const std::exception& error) {
      throw looptap::OptionError("enable_git_track",
                                 error.what() + std::string("; set 'git_folder' to your checkout"));
    }
    patch_name_ = numbered_name("source" + rank_suffix() + ".patch", attempt_);
    record_["git"] = {{"root", source.root},
                      {"commit", source.commit},
                      {"branch", source.branch},
                      {"patch", source.patch.empty() ? Json() : Json(patch_name_)},
                      {"left_out", source.left_out}};
    patch_ = std::move(source.patch);
    if (source.left_out.empty()) return;
    const auto& [path, reason] = *source.left_out.begin();
    host().warning("the source's record lacks " + path + ", since " + reason +
                   (source.left_out.size() > 1 ? "; environ.json lists the others" : ""));
  }

  /// So that a report can leave them out, even one that is made later in another environment.
  void locate_secrets_in_config() {
    const fs::path first = file_.parent_path() / "resolved_config.yaml";
    const fs::path config = numbered_name(first, first_free_number(first) - 1);
    std::ifstream stream(config, std::ios::binary);
    const auto places = secrets_->find_in(std::string(std::istreambuf_iterator<char>(stream), {}));
    if (!places.empty()) record_["secrets_in"][config.filename().string()] = places;
  }

  void write() {
    if (host().run().has_seed != 0) record_["seed"] = host().run().seed;
    if (!patch_.empty()) publish(file_.parent_path() / patch_name_, std::exchange(patch_, ""));
    publish(file_, record_.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  }

  void publish(const fs::path& file, std::string_view text) const {
    write_atomically(file, text);
    announce(host(), file, true);
  }

  std::unique_ptr<Secrets> secrets_;
  Json record_;
  fs::path file_;
  int attempt_ = 0;
  std::string patch_name_;
  std::string patch_;
};

}  // namespace

LOOPTAP_PLUGIN(RunRecord, "run_record")
