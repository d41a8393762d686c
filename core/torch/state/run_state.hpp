// A run's state as the dict of a checkpoint. docs/formats.md describes it.
#pragma once

#include "torch/state/restoration.hpp"
#include "torch/watch/watch_list.hpp"

namespace looptap::state {

inline constexpr std::int64_t checkpoint_format_version = 1;

/// On a rank other than 0, it has only what that rank alone knows.
Dict run_state(WatchList& watched, const Position& position, std::int64_t rank,
               const looptap_save_options& options);

struct Restored {
  c10::IValue dict;
  Position position;
  std::string note;  // what the user should know, or ""
};

/// With `whole`, it is an error for the file to hold a thing that the run does not watch.
Restored restore_run_state(WatchList& watched, const std::filesystem::path& file, std::int64_t rank,
                           bool whole);

/// The names of the tensors that the run watches now.
NameOf names_in(const WatchList& watched);
Tensors state_tensors(const hooks::ModuleTree& model);

}  // namespace looptap::state
