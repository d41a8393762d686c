// Where the merged trace goes: its name, what becomes of an earlier run's, and its announcement.
#pragma once

#include <looptap/plugin/files.hpp>

namespace looptap::plugins {

class MergedFile {
 public:
  /// Make it in check(). Throws OptionError.
  MergedFile(Host host, const WindowFileOptions& options);

  /// Whether each rank gets a file of its own, and not one for each machine.
  bool differs_by_rank() const;
  std::filesystem::path path() const;
  /// Applies `if_exists`. If it `joins` other ranks that are writing the file, they have done so.
  void start(bool joins);
  bool overwrites() const { return overwrites_; }
  /// The number that sets its name apart from an earlier run's file.
  int free_number() const { return overwrites_ ? 0 : first_free_number(path()); }
  void publish(AtomicFile& file, const Position& position, int number, bool announces);
  /// Tells the user where the file is.
  void close();

 private:
  /// Adds the node or the rank to a name whose template lacks it, so that files do not collide.
  std::string set_apart(std::string name, const NameTemplate& from) const;

  Host host_;
  RunPath folder_;
  NameTemplate filename_;
  std::optional<NameTemplate> artifact_name_;
  bool overwrites_;

  std::optional<FileClaim> claim_;
  std::vector<std::filesystem::path> earlier_;
  std::filesystem::path published_;
};

}  // namespace looptap::plugins
