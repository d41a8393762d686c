#include <looptap/plugin/files/home_folder.hpp>
#include <looptap/torch/checkpoint.hpp>

#include "support/files/checkpoint_names.hpp"
#include "torch/run/watched_run.hpp"

namespace looptap {

void watch_state(Run& run, const std::string& name, std::function<c10::IValue()> save,
                 std::function<void(const c10::IValue&)> restore) {
  WatchedRun::for_program(run).state().add({name, std::move(save), std::move(restore)});
}

void request_checkpoint(Run& run, bool is_best) {
  run.emit("checkpoint_request", {{"is_best", is_best}});
}

void save_checkpoint(Run& run, const std::filesystem::path& file) {
  bridge::of(run).between_steps([&run, file = std::filesystem::absolute(expand_home(file))] {
    const Position& position = bridge::of(run).position();
    WatchedRun::for_program(run).state().save({file, position, run.ranks().rank, {}});
  });
}

c10::IValue restore_checkpoint(Run& run, const std::filesystem::path& file) {
  bridge::of(run).restore([&] {
    return WatchedRun::for_program(run).state().restore(expand_home(file), run.ranks().rank, false);
  });
  return state::read_pt(expand_home(file), state::Values::mapped);
}

std::optional<std::filesystem::path> latest_checkpoint(const std::filesystem::path& folder) {
  const auto files = checkpoints_in(expand_home(folder));
  return files.empty() ? std::nullopt : std::optional(files.rbegin()->second);
}

std::optional<std::filesystem::path> best_checkpoint(const std::filesystem::path& folder) {
  const std::filesystem::path file = expand_home(folder) / best_checkpoint_name;
  return std::filesystem::exists(file) ? std::optional(file) : std::nullopt;
}

c10::IValue read_checkpoint(const std::filesystem::path& file) {
  return state::read_pt(expand_home(file));
}

void load_state_dict(Model model, const std::filesystem::path& file) {
  const c10::IValue saved =
      state::state_dict_in(state::read_pt(expand_home(file), state::Values::deferred));
  state::Restoration restoration;
  restoration.plan_tensors(saved, hooks::ModuleTree(model, false).state_dict(), "");
  restoration.apply(file);
}

}  // namespace looptap
