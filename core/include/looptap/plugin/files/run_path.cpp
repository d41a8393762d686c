#include <looptap/plugin/files/run_path.hpp>

namespace looptap::plugins {

formats::Placeholders run_placeholders(const RunInfo& run) {
  return {{"run_name", std::string(run.name != nullptr ? run.name : "run")},
          {"rank", run.rank},
          {"local_rank", run.local_rank},
          {"node_rank", run.node_rank},
          {"world_size", run.world_size},
          {"local_world_size", run.local_world_size}};
}

formats::NameTemplate parse_name(const char* option, const std::string& text,
                                 const formats::Placeholders& allowed) {
  try {
    return {text, allowed};
  } catch (const std::invalid_argument& error) {
    throw OptionError(option, error.what());
  }
}

RunPath::RunPath(const char* option, const std::string& text)
    : name_(parse_name(option, text, run_placeholders({}))) {}

std::filesystem::path RunPath::in(const RunInfo& run) const {
  const std::filesystem::path output_dir = run.output_dir;
  return (output_dir / name_.fill(run_placeholders(run))).lexically_normal();
}

std::filesystem::path RunPath::for_this_rank(const RunInfo& run) const {
  if (run.world_size == 1 || name_.uses("rank")) return in(run);
  return in(run) / ("rank" + std::to_string(run.rank));
}

void refuse_earlier_run(const std::filesystem::path& file) {
  throw std::runtime_error(file.string() +
                           " is from an earlier run; choose another 'run_name', or set 'if_exists' "
                           "to resume or overwrite");
}

void announce(Host host, const std::filesystem::path& file, bool overwrite) {
  const RunInfo& run = host.run();
  std::filesystem::path name = file.lexically_relative(run.output_dir);
  if (name.empty() || *name.begin() == "..") {
    name = run.name / file.parent_path().filename() / file.filename();
  }
  host.announce_file(file, name, overwrite);
}

}  // namespace looptap::plugins
