#include "tracking/run_record/git_source.hpp"

#include <fstream>
#include <looptap/plugin/process.hpp>
#include <set>
#include <sstream>

#include "common/text.hpp"

namespace looptap::plugins {
namespace {

namespace fs = std::filesystem;

class Git {
 public:
  explicit Git(const fs::path& inside) : folder_(inside) {
    folder_ = line({"rev-parse", "--show-toplevel"});
    const fs::path index = folder_ / line({"rev-parse", "--git-path", "index"});
    const fs::path objects = folder_ / line({"rev-parse", "--git-path", "objects"});
    std::string scratch = fs::temp_directory_path() / "looptap-git-XXXXXX";
    if (mkdtemp(scratch.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), scratch);
    scratch_ = scratch;
    fs::create_directories(scratch_ / "objects/info");
    std::ofstream(scratch_ / "objects/info/alternates") << objects.string() << '\n';
    if (fs::exists(index)) {
      fs::copy_file(index, scratch_ / "index");
      // git rereads files that are as new as its index, since their times may hide a change.
      fs::last_write_time(scratch_ / "index", fs::last_write_time(index));
    }
    variables_ = {"GIT_INDEX_FILE=" + scratch + "/index",
                  "GIT_OBJECT_DIRECTORY=" + scratch + "/objects"};
  }
  Git(const Git&) = delete;
  Git& operator=(const Git&) = delete;
  ~Git() {
    std::error_code ignored;
    fs::remove_all(scratch_, ignored);
  }

  const fs::path& root() const { return folder_; }

  ProgramResult attempt(std::vector<std::string> words, std::string_view input = {}) const {
    words.insert(words.begin(),
                 {"git", "-C", folder_, "--literal-pathspecs", "-c", "core.splitIndex=false", "-c",
                  "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"});
    return run_program(std::move(words), variables_, input);
  }
  std::string output(std::vector<std::string> words, std::string_view input = {}) const {
    ProgramResult finished = attempt(std::move(words), input);
    if (!finished.succeeded) throw std::runtime_error("git says: " + trim(finished.errors));
    return std::move(finished.output);
  }
  std::string line(std::vector<std::string> words) const {
    return first_line(output(std::move(words)));
  }
  std::set<std::string> paths(std::vector<std::string> words) const {
    std::set<std::string> all;
    std::istringstream listed(output(std::move(words)));
    for (std::string path; std::getline(listed, path, '\0');) all.insert(path);
    return all;
  }
  static std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

 private:
  fs::path folder_;
  fs::path scratch_;
  std::vector<std::string> variables_;
};

bool is_output_of_a_run(const fs::path& root, const fs::path& path, const fs::path& run_folder) {
  for (fs::path folder = path.parent_path(); !folder.empty(); folder = folder.parent_path()) {
    if (root / folder == run_folder || fs::exists(root / folder / "resolved_config.yaml"))
      return true;
  }
  return false;
}

std::string reason_to_leave_out(const fs::path& file, bool is_new, std::uintmax_t max_size,
                                const Secrets& secrets) {
  const fs::file_status status = fs::symlink_status(file);
  if (fs::is_directory(status)) return "it is a repository of its own";
  if (!fs::is_regular_file(status)) return "";
  if (is_new && fs::file_size(file) > max_size) return "it is larger than max_file_size";
  std::ifstream stream(file, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(stream), {});
  const bool holds_settings = is_new && file.filename().string().starts_with(".env");
  return holds_settings || secrets.appear_in(text) ? "it may hold a secret" : "";
}

}  // namespace

GitSource read_git_source(const GitRequest& request, const Secrets& secrets) {
  const Git git(request.inside);
  GitSource source{
      git.root(),
      Git::first_line(git.attempt({"rev-parse", "--quiet", "--verify", "HEAD"}).output),
      Git::first_line(git.attempt({"symbolic-ref", "--quiet", "--short", "HEAD"}).output),
      "",
      {}};
  const std::string base =
      source.commit.empty() ? git.line({"hash-object", "-t", "tree", "/dev/null"}) : source.commit;

  git.attempt({"update-index", "-q", "--refresh"});
  std::set<std::string> changed =
      git.paths({"diff-index", "-z", "--name-only", "--no-renames", base});
  const std::set<std::string> untracked =
      git.paths({"ls-files", "-z", "--others", "--exclude-standard"});
  changed.insert(untracked.begin(), untracked.end());
  const fs::path run_folder = fs::weakly_canonical(request.run_folder);
  std::string chosen;
  for (const std::string& path : changed) {
    const bool is_new = untracked.contains(path);
    if (is_new && is_output_of_a_run(git.root(), path, run_folder)) continue;
    if (std::string reason =
            reason_to_leave_out(git.root() / path, is_new, request.max_file_size, secrets);
        !reason.empty()) {
      source.left_out[path] = std::move(reason);
    } else {
      chosen += path + '\0';
    }
  }
  git.output({"read-tree", base});  // unstages all; the chosen files are added again
  git.output({"update-index", "--add", "--remove", "--replace", "-z", "--stdin"}, chosen);
  source.patch =
      git.output({"diff-index", "--cached", "--binary", "--patch", "--no-renames", base});
  return source;
}

}  // namespace looptap::plugins
