#include <looptap/plugin/files/window_files.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "formats/artifact_name.hpp"

namespace looptap::plugins {
namespace {

namespace fs = std::filesystem;
using formats::NameTemplate;
using formats::Placeholders;

Placeholders with_position(Placeholders values, const Position& at) {
  values.insert({{"epoch", at.epoch},
                 {"batch", at.batch},
                 {"batch_in_epoch", at.batch_in_epoch},
                 {"sample", at.sample},
                 {"sample_in_epoch", at.sample_in_epoch},
                 {"token", at.token},
                 {"token_in_epoch", at.token_in_epoch},
                 {"total_wct", at.total_wct},
                 {"epoch_wct", at.epoch_wct},
                 {"batch_wct", at.batch_wct}});
  return values;
}

NameTemplate parse(const char* option, const std::string& text, bool per_window) {
  const Placeholders run = run_placeholders({});
  return parse_name(option, text, per_window ? with_position(run, {}) : run);
}

/// The templates that this plugin's instances are writing to.
struct Claims {
  std::mutex mutex;
  std::set<std::string> all;
};

Claims& claims() {
  static auto* const instance = new Claims;  // a run may close while the process exits
  return *instance;
}

}  // namespace

OutputFiles::OutputFiles(const TraceFileOptions& options, Naming naming, Host host)
    : host_(host),
      naming_(naming),
      folder_template_("folder", options.folder),
      filename_(parse(naming.filename_option, options.filename, naming.per_window)),
      overwrite_(options.overwrite),
      keep_(naming.per_window ? options.num_traces_to_keep : -1) {
  const fs::path name = options.filename;
  if (name.is_absolute() || !name.has_filename() ||
      std::count(name.begin(), name.end(), "..") > 0) {
    throw OptionError(naming.filename_option, "it must name a file inside 'folder'");
  }
  if (options.artifact_name) {
    artifact_name_ = parse(naming.artifact_option, *options.artifact_name, naming.per_window);
    const std::string& text = *options.artifact_name;
    const std::string problem = formats::artifact_name_problem(
        text.substr(std::min(text.find_first_not_of('/'), text.size())));
    if (!problem.empty()) throw OptionError(naming.artifact_option, problem);
  }
}

bool OutputFiles::differs_by_rank() const {
  return folder_template_.differs_by_rank() || filename_.uses("rank") ||
         filename_.uses("local_rank");
}

void OutputFiles::check_ranks_differ() const {
  const RunInfo& run = host_.run();
  const auto uses = [&](const char* name) {
    return folder_template_.uses(name) || filename_.uses(name);
  };
  if (run.world_size == 1 || uses("rank") ||
      (uses("local_rank") && (uses("node_rank") || run.world_size == run.local_world_size)))
    return;
  throw OptionError(naming_.filename_option, "with several ranks, it needs {rank} in it");
}

std::string OutputFiles::set_apart(std::string name, const NameTemplate& from) const {
  const RunInfo& run = host_.run();
  if (naming_.per_window || from.uses("rank")) return name;
  std::string mark;
  if (run.world_size > run.local_world_size && !from.uses("node_rank"))
    mark = fmt::format(".node{}", run.node_rank);
  if (run.local_world_size > 1 && differs_by_rank() && !from.uses("local_rank"))
    mark = fmt::format(".rank{}", run.rank);
  return name.insert(formats::extension_start(name), mark);
}

fs::path OutputFiles::single_path() const {
  const std::string name = filename_.fill(run_placeholders(host_.run()));
  const bool has_own_folder = folder_template_.uses("rank") || folder_template_.uses("node_rank");
  return folder_template_.in(host_.run()) / (has_own_folder ? name : set_apart(name, filename_));
}

void OutputFiles::start(bool joins) {
  const RunInfo& run = host_.run();
  if (naming_.per_window) check_ranks_differ();
  run_values_ = run_placeholders(run);
  folder_ = folder_template_.in(run);
  {
    std::string claim = folder_ / filename_.fill(with_position(run_values_, {}));
    const std::scoped_lock lock(claims().mutex);
    if (!claims().all.insert(claim).second) {
      throw OptionError(naming_.filename_option,
                        "another handler writes the same files; give one of them another 'folder'");
    }
    claim_ = std::move(claim);
  }

  overwrite_ = overwrite_ || run.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE;
  if (!joins) find_earlier_files();
  if (!earlier_.empty() && !overwrite_ && run.if_exists == LOOPTAP_IF_EXISTS_ERROR) {
    refuse_earlier_run(earlier_.front());
  }
  const formats::AtomicFile proof_of_access(folder_);
}

void OutputFiles::find_earlier_files() {
  const std::string sample = filename_.fill(with_position(run_values_, {}));
  const auto depth = std::ranges::count(sample, '/');
  std::error_code missing;
  for (fs::recursive_directory_iterator entry(folder_, missing), end; entry != end; ++entry) {
    if (entry.depth() >= depth) entry.disable_recursion_pending();
    if (entry->is_regular_file(missing) &&
        filename_.matches(entry->path().lexically_relative(folder_), run_values_)) {
      earlier_.push_back(entry->path());
    }
  }
  std::ranges::sort(earlier_);
}

void OutputFiles::publish(formats::AtomicFile& file, const Window& window) {
  const fs::path path = folder_ / filename_.fill(with_position(run_values_, *window.position));
  const int number = overwrite_ ? 0 : formats::first_free_number(path);
  publish_as(file, formats::numbered_name(path, number), *window.position, number, true);
}

void OutputFiles::publish_single(formats::AtomicFile& file, const Position& position, int number,
                                 bool announces) {
  publish_as(file, formats::numbered_name(single_path(), number), position, number, announces);
}

void OutputFiles::publish_as(formats::AtomicFile& file, const fs::path& path,
                             const Position& position, int number, bool announces) {
  file.publish(path);

  // A resumed run continues the earlier one, whose files hold the steps before it.
  if (published_++ == 0 && overwrite_ && position.first_batch == 0) {
    for (const fs::path& earlier : earlier_) {
      if (earlier != path) fs::remove(earlier);
    }
  }
  if (artifact_name_ && announces) {
    std::string name = formats::numbered_name(
        set_apart(artifact_name_->fill(with_position(run_values_, position)), *artifact_name_),
        number);
    name.erase(0, name.find_first_not_of('/'));
    host_.announce_file(path, name, overwrite_ || !naming_.per_window);
  }

  constexpr std::size_t paths_to_print = 3;
  std::erase(kept_, path);
  kept_.push_back(path);
  if (kept_.size() > (keep_ < 0 ? paths_to_print : static_cast<std::size_t>(keep_))) {
    if (keep_ >= 0) host_.remove_file(kept_.front());
    kept_.pop_front();
  }
}

void OutputFiles::close() {
  release();
  if (kept_.empty()) return;
  if (!naming_.per_window || published_ == 1) {
    host_.info("wrote " + kept_.back().string());
  } else if (published_ == std::ssize(kept_) && published_ <= 3) {
    for (const fs::path& path : kept_) host_.info("wrote " + path.string());
  } else {
    host_.info(fmt::format("wrote {} traces, the last as {}", published_, kept_.back().string()));
  }
}

void OutputFiles::release() {
  const std::scoped_lock lock(claims().mutex);
  claims().all.erase(std::exchange(claim_, ""));
}

formats::TraceIdentity trace_identity(const RunInfo& run) {
  constexpr std::int64_t second = 1'000'000'000;
  return {.run_name = run.name,
          // Another rank may write its times from this base too.
          .base_ns = ((run.start_ns / second) - (run.world_size > 1 ? 60 : 0)) * second,
          .pid = run.rank,
          .rank = run.rank,
          .local_rank = run.local_rank,
          .node_rank = run.node_rank,
          .world_size = run.world_size,
          .clock_offset_ns = run.clock_offset_ns,
          .clock_error_ns = run.clock_error_ns};
}

}  // namespace looptap::plugins
