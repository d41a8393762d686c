// Where in the run's output a plugin writes.
#pragma once

#include <filesystem>
#include <looptap/plugin.hpp>

#include "formats/names/name_template.hpp"

namespace looptap::plugins {

formats::Placeholders run_placeholders(const RunInfo& run);
/// Throws OptionError.
formats::NameTemplate parse_name(const char* option, const std::string& text,
                                 const formats::Placeholders& allowed);

/// A folder or file under output_dir, named by an option with the run's placeholders.
class RunPath {
 public:
  RunPath() = default;
  /// Throws OptionError.
  RunPath(const char* option, const std::string& text);

  bool uses(std::string_view placeholder) const { return name_.uses(placeholder); }
  bool differs_by_rank() const { return name_.uses("rank") || name_.uses("local_rank"); }
  std::filesystem::path in(const RunInfo& run) const;
  /// The same, in which each of several ranks gets a folder of its own.
  std::filesystem::path for_this_rank(const RunInfo& run) const;

 private:
  formats::NameTemplate name_;
};

[[noreturn]] void refuse_earlier_run(const std::filesystem::path& file);

/// Under its path in output_dir; or if it lies elsewhere, under the run's name.
void announce(Host host, const std::filesystem::path& file, bool overwrite);

}  // namespace looptap::plugins
