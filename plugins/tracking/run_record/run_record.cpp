// Records how a run was made.
#include <fnmatch.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <looptap/plugin/files.hpp>
#include <looptap/plugin/files/atomic_file.hpp>
#include <nlohmann/json.hpp>

#include "support/system/loaded_files.hpp"
#include "support/system/own_process.hpp"
#include "support/system/wall_clock.hpp"
#include "tracking/run_record/git_source.hpp"

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using namespace looptap;
using namespace looptap::plugins;
using namespace looptap;

/// With links resolved, since the real file names show the versions.
std::vector<std::string> loaded_libraries() {
  std::vector<std::string> files;
  for (const looptap::LoadedFile& library : looptap::loaded_files()) {
    std::error_code missing;
    const fs::path file = fs::canonical(library.path.data(), missing);
    if (!missing) files.push_back(file);
  }
  return files;
}

/// The file's writer redacts each word. A short value is known only by the flag before it.
std::vector<std::string> command_line(const looptap_output& output) {
  std::vector<std::string> words;
  for_each_argument([&](const std::string& flag, const std::string& word) {
    const bool is_secret =
        !word.starts_with('-') && output.is_secret(flag.c_str(), word.c_str()) != 0;
    words.push_back(is_secret ? "[withheld]" : word);
  });
  return words;
}

struct Environment {
  std::map<std::string, std::string> shown;
  std::size_t withheld = 0;
};

Environment read_environment(const looptap_output& output, const std::vector<std::string>& globs) {
  Environment found;
  for_each_variable([&](const std::string& name, const std::string& value) {
    const auto matches = [&](const std::string& glob) {
      return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
    };
    if (output.is_secret(name.c_str(), value.c_str()) != 0 || std::ranges::any_of(globs, matches)) {
      output.withhold(value.c_str());
      ++found.withheld;
    } else {
      found.shown[name] = value;
    }
  });
  return found;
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
    const auto& output = host().extension<looptap_output>(LOOPTAP_OUTPUT);
    const Environment environment = read_environment(output, withhold);
    const fs::path file = fs::path(run.folder) / ("environ" + rank_suffix() + ".json");
    const int earlier_attempts = first_free_number(file);
    attempt_ = run.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE ? 0 : earlier_attempts;
    file_ = numbered_name(file, attempt_);
    utsname machine{};
    uname(&machine);
    record_ = {
        {"format", 1},
        {"run_name", run.name},
        {"description", run.description},
        {"started", local_time(run.start_ns, "%Y-%m-%dT%H:%M:%S%z")},
        {"seed", nullptr},
        {"command", command_line(output)},
        {"working_directory", fs::current_path().string()},
        {"host", machine.nodename},
        {"system", std::string(machine.sysname) + " " + machine.release + " " + machine.machine},
        {"world_size", run.world_size},
        {"versions", {{"looptap", run.version}, {"libtorch", run.libtorch_version}}},
        {"libraries", loaded_libraries()},
        {"environment", environment.shown},
        {"variables_withheld", environment.withheld}};
    if (enable_git_track) track_git();
    on("init", [this, earlier_attempts](const looptap::Event&) {
      for (int overwritten = attempt_; overwritten < earlier_attempts; ++overwritten)
        remove_record(overwritten);
      write();
    });
    on("before_loop", [this](const looptap::Event&) { write(); });  // the program has seeded by now
    on("description", [this](const looptap::Event& event) {
      record_["description"] = std::string(event.args().text("text").value_or(""));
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

  void track_git() {
    GitSource source;
    try {
      source = read_git_source({fs::absolute(expand_home(git_folder)), host().run().folder,
                                static_cast<std::uintmax_t>(max_file_size)});
    } catch (const NoCheckout& error) {
      throw looptap::OptionError("enable_git_track",
                                 error.what() + std::string("; set 'git_folder' to your checkout"));
    } catch (const std::exception& error) {
      return host().warning(std::string("the source is not recorded: ") + error.what());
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

  void write() {
    if (host().run().has_seed != 0) record_["seed"] = host().run().seed;
    if (!patch_.empty()) publish(file_.parent_path() / patch_name_, std::exchange(patch_, ""));
    publish(file_, record_.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  }

  void publish(const fs::path& file, std::string_view text) const {
    write_atomically(file, text);
    announce(host(), file, true);
  }

  Json record_;
  fs::path file_;
  int attempt_ = 0;
  std::string patch_name_;
  std::string patch_;
};

}  // namespace

LOOPTAP_PLUGIN(RunRecord, "run_record")
