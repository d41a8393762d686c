#include "tracking/run_record/git_source.hpp"

#include <fnmatch.h>

#include <fstream>
#include <looptap/plugin/files/descriptor.hpp>
#include <looptap/plugin/process.hpp>
#include <looptap/plugin/redaction.hpp>
#include <set>
#include <sstream>
#include <utility>

#include "support/text/text.hpp"

namespace looptap::plugins {
namespace {

namespace fs = std::filesystem;

class Git {
 public:
  explicit Git(const fs::path& inside) : folder_(inside) {
    const ProgramResult top = attempt({"rev-parse", "--show-toplevel"});
    if (!top.succeeded && !top.errors.empty())
      throw NoCheckout("git says: " + std::string(trim(top.errors)));
    if (!top.succeeded) throw std::runtime_error("git has failed");
    folder_ = first_line(top.output);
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
    if (!finished.succeeded)
      throw std::runtime_error("git says: " + std::string(trim(finished.errors)));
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

constexpr const char* may_hold_secret = "it may hold a secret";

bool has_name(const fs::path& file, std::initializer_list<const char*> globs) {
  return std::ranges::any_of(
      globs, [&](const char* glob) { return fnmatch(glob, file.filename().c_str(), 0) == 0; });
}

bool is_compressed(const fs::path& file) {
  std::string start(4, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  constexpr std::array marks{"\x1f\x8b", "PK\x03\x04", "BZh9", "\xfd\x37zX", "\x28\xb5\x2f\xfd"};
  return std::ranges::any_of(marks, [&](const char* mark) { return start.starts_with(mark); });
}

std::string reason_to_leave_out(const fs::path& file, bool is_new, std::uintmax_t max_size) {
  const fs::file_status status = fs::symlink_status(file);
  if (fs::is_directory(status)) return "it is a repository of its own";
  if (has_name(file, {".env",
                      ".env.*",
                      "*.env",
                      ".envrc",
                      "[._]netrc",
                      ".pgpass",
                      ".npmrc",
                      ".pypirc",
                      ".htpasswd",
                      ".git-credentials",
                      ".s3cfg",
                      "credentials",
                      "credentials.json",
                      "token",
                      "*.token",
                      "id_rsa",
                      "id_dsa",
                      "id_ecdsa",
                      "id_ed25519",
                      "*.pem",
                      "*.key",
                      "*.p12",
                      "*.pfx",
                      "*.jks",
                      "*.keytab"}) &&
      !has_name(file, {"*.example", "*.sample", "*.template"}))
    return may_hold_secret;
  if (!fs::is_regular_file(status)) return "";
  if (is_new && fs::file_size(file) > max_size) return "it is larger than max_file_size";
  return is_compressed(file) ? "it is compressed, and cannot be searched for secrets" : "";
}

/// The changed files whose part of the patch has a secret, also in a line that is removed or only
/// stands near a change.
std::vector<std::string> files_with_secrets(const Git& git, const std::string& base) {
  const std::string text =
      git.output({"diff-index", "--cached", "--text", "--patch", "--no-renames", base});
  std::istringstream paths(
      git.output({"diff-index", "--cached", "-z", "--name-only", "--no-renames", base}));
  std::vector<std::string> found;
  std::string path;
  std::string heading;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find("\ndiff --git ", begin), text.size());
    const std::string part = text.substr(begin, end - begin);
    // A file that becomes a link has two parts under one heading.
    if (std::exchange(heading, Git::first_line(part)) != Git::first_line(part))
      std::getline(paths, path, '\0');
    const bool is_code = has_name(path, {"*.py", "*.pyi", "*.[ch]", "*.[ch]pp", "*.cc", "*.cxx",
                                         "*.cu", "*.cuh", "*.rs", "*.go", "*.java", "*.[jt]s"});
    if (redact(part, is_code ? LOOPTAP_SOURCE_CODE : LOOPTAP_PLAIN_TEXT) != part)
      found.push_back(path);
  }
  return found;
}

}  // namespace

GitSource read_git_source(const GitRequest& request) {
  const detail::QuietWrites quiet;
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
  std::set<std::string> chosen;
  for (const std::string& path : changed) {
    const bool is_new = untracked.contains(path);
    if (is_new && is_output_of_a_run(git.root(), path, run_folder)) continue;
    if (std::string reason = reason_to_leave_out(git.root() / path, is_new, request.max_file_size);
        !reason.empty()) {
      source.left_out[path] = std::move(reason);
    } else {
      chosen.insert(path);
    }
  }
  const auto stage_chosen = [&] {
    std::string list;
    for (const std::string& path : chosen) list += path + '\0';
    git.output({"read-tree", base});  // unstages all; the chosen files are added again
    git.output({"update-index", "--add", "--remove", "--replace", "-z", "--stdin"}, list);
  };
  stage_chosen();
  const std::vector<std::string> unsafe = files_with_secrets(git, base);
  for (const std::string& path : unsafe) {
    chosen.erase(path);
    source.left_out[path] = may_hold_secret;
  }
  if (!unsafe.empty()) stage_chosen();
  source.patch =
      git.output({"diff-index", "--cached", "--binary", "--patch", "--no-renames", base});
  return source;
}

}  // namespace looptap::plugins
