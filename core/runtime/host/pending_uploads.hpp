// This rank's record of the files that a store does not have yet, so that a later attempt can
// upload them. docs/formats.md describes the file.
#pragma once

#include <looptap/abi.h>

#include <looptap/plugin/files/append_file.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/log.hpp"

namespace looptap::runtime {

/// Any thread. A failure to write is logged, and stops no upload.
class PendingUploads {
 public:
  struct Store {
    std::string id;  // the plugin's name, "-", and a checksum of its options
    std::vector<std::string> schemes;
    bool takes_plain_names;

    bool takes(std::string_view artifact_name) const;
  };
  struct Entry {
    std::string store;  // its id
    std::string path;   // as normal_path gives it
    std::string name;
    bool overwrite;
  };

  PendingUploads(const looptap_run_info& run, base::Log& log) : run_(run), log_(log) {}

  /// Starts recording, and returns what earlier attempts left, oldest first. An entry's store need
  /// not be among `stores`.
  std::vector<Entry> open(std::vector<Store> stores);
  /// Records the file for each store that takes it.
  void add_for_all(const std::string& path, const std::string& name, bool overwrite);
  void add(const Entry& entry);
  void remove(const Entry& entry);
  void close();

 private:
  using Key = std::tuple<std::string, std::string, std::string>;  // store, path and name
  struct Details {
    std::uint64_t order;
    bool overwrite;
  };

  std::filesystem::path file_of(std::int64_t rank) const;
  void read(const std::filesystem::path& file);
  std::string successor_of(const Entry& entry, const std::vector<std::string>& earlier_ids) const;
  bool insert(const Entry& entry);
  std::vector<Entry> entries() const;
  std::string line_for(const Entry& entry, bool is_done) const;
  void append(const Entry& entry, bool is_done);
  bool rewrite();
  void warn_once(const std::exception& error);

  const looptap_run_info& run_;
  base::Log& log_;

  std::mutex mutex_;
  std::vector<Store> stores_;
  std::map<Key, Details> pending_;
  std::uint64_t next_order_ = 0;
  std::optional<AppendFile> file_;  // set while it is open
  std::size_t lines_ = 0;
  bool has_warned_ = false;
};

}  // namespace looptap::runtime
