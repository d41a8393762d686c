// One file for each window: its name, what becomes of an earlier run's files, how many are kept,
// and their announcement to the stores. FileHandler is the short way to use it.
#pragma once

#include <deque>
#include <looptap/plugin/files/run_path.hpp>
#include <optional>

namespace looptap {

/// The options of a plugin that writes a file for each window, named as in Composer. Derive from
/// it, and call describe_files in describe().
struct WindowFileOptions {
  std::string folder;
  std::string filename;
  std::optional<std::string> artifact_name{};
  bool overwrite = false;
  std::int64_t num_traces_to_keep = -1;

  template <class P>
  static void describe_files(Spec<P>& spec) {
    spec.writes_files();
    spec.option("folder", &P::folder, "Where the files go, under output_dir.");
    spec.option("filename", &P::filename, "The name of each window's file.");
    spec.option("artifact_name", &P::artifact_name,
                "The name that stores give each file; null keeps it from them.")
        .alias("remote_file_name");
    spec.option("overwrite", &P::overwrite,
                "Replace an earlier run's files, whatever if_exists says.");
    spec.option("num_traces_to_keep", &P::num_traces_to_keep,
                "Keep only this many of the newest files; -1 keeps all.")
        .min(-1);
  }
};

/// For one thread at a time. Call each method from the plugin's method of the same name.
class WindowFiles {
 public:
  /// Make it in check(). Throws OptionError.
  WindowFiles(Host host, const WindowFileOptions& options)
      : host_(host),
        folder_option_(host, "folder", options.folder),
        filename_(detail::file_name_template(host, "filename", options.filename, per_step)),
        overwrites_(options.overwrite),
        most_kept_(options.num_traces_to_keep) {
    if (options.artifact_name) {
      artifact_name_ =
          detail::artifact_name_template(host, "artifact_name", *options.artifact_name, per_step);
    }
  }

  /// Applies `if_exists`, and throws if the folder cannot be written. An earlier run's files stay
  /// until the first publish().
  void start() {
    const RunInfo& run = host_.run();
    check_that_ranks_differ();
    folder_ = folder_option_.get();
    claim_.emplace("filename", folder_ / filename_.fill());
    overwrites_ = overwrites_ || run.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE;
    earlier_ = filename_.files_in(folder_);
    if (!earlier_.empty() && !overwrites_ && run.if_exists == LOOPTAP_IF_EXISTS_ERROR)
      refuse_earlier_run(earlier_.front());
    AtomicFile::prepare_folder(folder_);
  }

  /// Where to make each window's AtomicFile.
  const std::filesystem::path& folder() const { return folder_; }

  /// Names and announces the file of a window that has closed, and removes files past the limit.
  void publish(AtomicFile& file, const Window& window) {
    const Position& position = *window.position;
    const std::filesystem::path wanted = folder_ / filename_.fill(position);
    const int number = overwrites_ ? 0 : first_free_number(wanted);
    const std::filesystem::path path = numbered_name(wanted, number);
    file.publish(path);
    if (published_++ == 0) take_over_earlier_files(path, position);
    if (artifact_name_)
      host_.announce_file(path, numbered_name(artifact_name_->fill(position), number), overwrites_);

    kept_.erase(std::remove(kept_.begin(), kept_.end(), path), kept_.end());
    kept_.push_back(path);
    const std::size_t limit =
        most_kept_ < 0 ? paths_to_print : static_cast<std::size_t>(most_kept_);
    for (; kept_.size() > limit; kept_.pop_front()) {
      if (most_kept_ >= 0) host_.remove_file(kept_.front());
    }
  }

  /// Tells the user where the files are.
  void close() {
    claim_.reset();
    if (kept_.empty()) return;
    if (published_ > std::min(paths_to_print, kept_.size())) {
      host_.detail("wrote " + std::to_string(published_) + " traces, the last as " +
                   kept_.back().string());
      return;
    }
    for (std::size_t i = kept_.size() - published_; i < kept_.size(); ++i)
      host_.detail("wrote " + kept_[i].string());
  }

 private:
  static constexpr auto per_step = NameTemplate::Placeholders::run_and_step;
  static constexpr std::size_t paths_to_print = 3;

  void check_that_ranks_differ() const {
    const RunInfo& run = host_.run();
    const auto uses = [&](const char* name) {
      return folder_option_.uses(name) || filename_.uses(name);
    };
    if (run.world_size == 1 || uses("rank") ||
        (uses("local_rank") && (uses("node_rank") || run.world_size == run.local_world_size)))
      return;
    throw OptionError("filename", "with several ranks, it needs {rank} in it");
  }

  /// A run that starts from step 0 and overwrites replaces the earlier files. Any other continues
  /// the earlier run, so those files count towards num_traces_to_keep.
  void take_over_earlier_files(const std::filesystem::path& first, const Position& position) {
    for (const std::filesystem::path& earlier : std::exchange(earlier_, {})) {
      if (!overwrites_ || position.first_batch != 0) {
        kept_.push_back(earlier);
      } else if (earlier != first) {
        std::filesystem::remove(earlier);
      }
    }
  }

  Host host_;
  RunPath folder_option_;
  NameTemplate filename_;
  std::optional<NameTemplate> artifact_name_;
  bool overwrites_;
  std::int64_t most_kept_;

  std::filesystem::path folder_;
  std::optional<FileClaim> claim_;
  std::vector<std::filesystem::path> earlier_;
  std::deque<std::filesystem::path> kept_;  // oldest first
  std::size_t published_ = 0;
};

}  // namespace looptap
