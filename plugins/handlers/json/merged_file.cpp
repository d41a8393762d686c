#include "handlers/json/merged_file.hpp"

#include <fmt/format.h>

#include <utility>

namespace looptap::plugins {

MergedFile::MergedFile(Host host, const WindowFileOptions& options)
    : host_(host),
      folder_(host, "folder", options.folder),
      filename_(detail::file_name_template(host, "merged_trace_filename", options.filename,
                                           NameTemplate::Placeholders::run)),
      overwrites_(options.overwrite) {
  if (!options.artifact_name) return;
  artifact_name_ = detail::artifact_name_template(
      host, "merged_trace_artifact_name", *options.artifact_name, NameTemplate::Placeholders::run);
}

bool MergedFile::differs_by_rank() const {
  return folder_.differs_by_rank() || filename_.uses("rank") || filename_.uses("local_rank");
}

std::string MergedFile::set_apart(std::string name, const NameTemplate& from) const {
  const RunInfo& run = host_.run();
  if (from.uses("rank")) return name;
  std::string mark;
  if (run.world_size > run.local_world_size && !from.uses("node_rank"))
    mark = fmt::format(".node{}", run.node_rank);
  if (run.local_world_size > 1 && differs_by_rank() && !from.uses("local_rank"))
    mark = fmt::format(".rank{}", run.rank);
  return name.insert(detail::extension_start(name), mark);
}

std::filesystem::path MergedFile::path() const {
  const bool has_own_folder = folder_.uses("rank") || folder_.uses("node_rank");
  return folder_.get() /
         (has_own_folder ? filename_.fill() : set_apart(filename_.fill(), filename_));
}

void MergedFile::start(bool joins) {
  const std::uint32_t if_exists = host_.run().if_exists;
  claim_.emplace("merged_trace_filename", folder_.get() / filename_.fill());
  overwrites_ = overwrites_ || if_exists == LOOPTAP_IF_EXISTS_OVERWRITE;
  if (!joins) earlier_ = filename_.files_in(folder_.get());
  if (!earlier_.empty() && !overwrites_ && if_exists == LOOPTAP_IF_EXISTS_ERROR)
    refuse_earlier_run(earlier_.front());
}

void MergedFile::publish(AtomicFile& file, const Position& position, int number, bool announces) {
  const std::filesystem::path target = numbered_name(path(), number);
  file.publish(target);
  published_ = target;
  // A resumed run continues the earlier one, whose files hold the steps before it.
  for (const std::filesystem::path& earlier : std::exchange(earlier_, {})) {
    if (overwrites_ && position.first_batch == 0 && earlier != target)
      std::filesystem::remove(earlier);
  }
  if (!artifact_name_ || !announces) return;
  host_.announce_file(
      target, numbered_name(set_apart(artifact_name_->fill(), *artifact_name_), number), true);
}

void MergedFile::close() {
  claim_.reset();
  if (!published_.empty()) host_.detail("wrote " + published_.string());
}

}  // namespace looptap::plugins
