// The files that a plugin writes from one name template: where they go, what becomes of an earlier
// run's, how many are kept, and their announcement.
#pragma once

#include <deque>
#include <filesystem>
#include <looptap/plugin.hpp>
#include <optional>

#include <looptap/plugin/files/run_path.hpp>
#include <looptap/plugin/files/atomic_file.hpp>
#include "formats/names/name_template.hpp"
#include <looptap/plugin/traces/writer.hpp>

namespace looptap::plugins {

/// The options that every writer of one file a window has, named as in Composer.
struct TraceFileOptions {
  std::string folder;
  std::string filename;
  std::optional<std::string> artifact_name;
  bool overwrite = false;
  std::int64_t num_traces_to_keep = -1;

  template <class P>
  static void describe_files(Spec<P>& spec) {
    spec.writes_files();
    spec.option("folder", &P::folder, "Where the files go, under output_dir.");
    spec.option("filename", &P::filename, "The name of each window's file.");
    spec.option("artifact_name", &P::artifact_name,
                "The name that each file is announced under; null for no announcement.");
    spec.option("overwrite", &P::overwrite,
                "Replace an earlier run's files, whatever if_exists says.");
    spec.option("num_traces_to_keep", &P::num_traces_to_keep,
                "Keep only this many of the newest files; -1 keeps all.")
        .min(-1);
  }
};

class OutputFiles {
 public:
  struct Naming {
    const char* filename_option;
    const char* artifact_option;
    /// One file for each window; else a single file, published again as it grows.
    bool per_window;
  };
  static constexpr Naming one_per_window{"filename", "artifact_name", true};

  /// Touches nothing. Throws OptionError.
  OutputFiles(const TraceFileOptions& options, Naming naming, Host host);
  OutputFiles(const OutputFiles&) = delete;
  OutputFiles& operator=(const OutputFiles&) = delete;
  ~OutputFiles() { release(); }

  /// Whether each rank's files get names of their own.
  bool differs_by_rank() const;
  /// Throws if it may not or cannot write. An earlier run's files stay until the first publish().
  /// With `joins`, other ranks are writing the same file, and have looked for those.
  void start(bool joins = false);
  const std::filesystem::path& folder() const { return folder_; }
  void publish(formats::AtomicFile& file, const Window& window);
  // For a single file.
  std::filesystem::path single_path() const;
  /// What sets its name apart from an earlier run's.
  int free_number() const { return overwrite_ ? 0 : formats::first_free_number(single_path()); }
  void publish_single(formats::AtomicFile& file, const Position& position, int number,
                      bool announces);
  /// Tells the user where the files are.
  void close();

 private:
  void check_ranks_differ() const;
  /// So that machines, or ranks, never replace each other's single file.
  std::string set_apart(std::string name, const formats::NameTemplate& from) const;
  void publish_as(formats::AtomicFile& file, const std::filesystem::path& path,
                  const Position& position, int number, bool announces);
  void find_earlier_files();
  void release();

  Host host_;
  Naming naming_;
  RunPath folder_template_;
  formats::NameTemplate filename_;
  std::optional<formats::NameTemplate> artifact_name_;
  bool overwrite_;
  std::int64_t keep_;

  formats::Placeholders run_values_;
  std::filesystem::path folder_;
  std::string claim_;
  std::vector<std::filesystem::path> earlier_;
  std::deque<std::filesystem::path> kept_;
  std::int64_t published_ = 0;
};

formats::TraceIdentity trace_identity(const RunInfo& run);

}  // namespace looptap::plugins
