#include "runtime/ranks/launcher.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <looptap/run/error.hpp>
#include <sstream>

#include "bridge/run_bridge.hpp"
#include "config/document.hpp"
#include "config/scalars.hpp"
#include "support/text/text.hpp"

namespace looptap::runtime {
namespace {

using config::environment;

bool is_set(const char* variable) { return !environment(variable).empty(); }

std::int64_t whole_variable(const char* variable, std::int64_t fallback) {
  const std::string text = environment(variable);
  const std::optional<std::int64_t> value = text.empty() ? fallback : config::parse_int(text);
  if (!value || *value < 0)
    throw ConfigError(fmt::format(
        "the variable {} must be a whole number of at least 0, but is '{}'", variable, text));
  return *value;
}

/// For a launcher that does not number its nodes, and fills each before the next.
std::int64_t node_in_blocks(const Ranks& ranks) {
  const std::int64_t first_rank = ranks.rank - ranks.local_rank;
  if (first_rank <= 0) return 0;
  // At least 1, since the first node may have fewer ranks than this one.
  return std::max<std::int64_t>(first_rank / std::max<std::int64_t>(ranks.local_world_size, 1), 1);
}

/// Adds the node and the local rank, as torchrun gives them. `outer` is what MPI or srun says,
/// whose numbers a script may only have copied.
Ranks with_node(Ranks ranks, const std::optional<Ranks>& outer) {
  const bool is_copied =
      outer && outer->rank == ranks.rank && outer->world_size == ranks.world_size;
  // Started by hand with only those two, they are taken to be on one machine.
  ranks.local_rank = whole_variable("LOCAL_RANK", is_copied ? outer->local_rank : ranks.rank);
  ranks.local_world_size =
      whole_variable("LOCAL_WORLD_SIZE", is_copied ? outer->local_world_size : ranks.world_size);
  ranks.node_rank = whole_variable(
      "GROUP_RANK",
      whole_variable("NODE_RANK", is_copied ? outer->node_rank : node_in_blocks(ranks)));
  return ranks;
}

Ranks from_torchrun(const std::optional<Ranks>& outer) {
  return with_node(
      {whole_variable("RANK", 0), whole_variable("WORLD_SIZE", outer ? outer->world_size : 1)},
      outer);
}

/// MPICH's and Intel MPI's mpiexec, and Cray's.
Ranks from_pmi() {
  Ranks ranks{whole_variable("PMI_RANK", 0), whole_variable("PMI_SIZE", 1)};
  ranks.local_rank =
      whole_variable("MPI_LOCALRANKID", whole_variable("PMI_LOCAL_RANK", ranks.rank));
  ranks.local_world_size =
      whole_variable("MPI_LOCALNRANKS", whole_variable("PMI_LOCAL_SIZE", ranks.world_size));
  ranks.node_rank = whole_variable("PALS_NODEID", node_in_blocks(ranks));
  return ranks;
}

Ranks from_open_mpi() {
  Ranks ranks{whole_variable("OMPI_COMM_WORLD_RANK", 0), whole_variable("OMPI_COMM_WORLD_SIZE", 1),
              whole_variable("OMPI_COMM_WORLD_LOCAL_RANK", 0),
              whole_variable("OMPI_COMM_WORLD_LOCAL_SIZE", 1)};
  ranks.node_rank = node_in_blocks(ranks);
  return ranks;
}

/// From a list such as "4(x2),3".
std::int64_t tasks_on_node(std::int64_t node) {
  std::istringstream list(environment("SLURM_STEP_TASKS_PER_NODE"));
  for (std::string item; std::getline(list, item, ',');) {
    const std::size_t times = item.find("(x");
    node -= times == item.npos
                ? 1
                : config::parse_int(item.substr(times + 2, item.size() - times - 3)).value_or(1);
    if (node < 0) return config::parse_int(item.substr(0, times)).value_or(0);
  }
  return whole_variable("SLURM_STEP_NUM_TASKS", 1);
}

Ranks from_slurm() {
  const std::int64_t node = whole_variable("SLURM_NODEID", 0);
  return {whole_variable("SLURM_PROCID", 0), whole_variable("SLURM_STEP_NUM_TASKS", 1),
          whole_variable("SLURM_LOCALID", 0), tasks_on_node(node), node};
}

bool is_under_pmi() { return is_set("PMI_RANK") && is_set("PMI_SIZE"); }

std::optional<Ranks> from_mpi_or_slurm() {
  std::optional<Ranks> mpi;
  if (is_set("OMPI_COMM_WORLD_SIZE")) {
    mpi = from_open_mpi();
  } else if (is_under_pmi()) {
    mpi = from_pmi();
  }
  // A batch script has Slurm's other variables too, but only srun starts a step.
  if (!is_set("SLURM_STEP_NUM_TASKS")) return mpi;
  // srun sets PMI's variables too, and knows more. But under mpiexec, its tasks are only the
  // helpers that start the ranks.
  const Ranks slurm = from_slurm();
  const bool srun_started_it =
      !mpi || (mpi->rank == slurm.rank && mpi->world_size == slurm.world_size);
  return srun_started_it ? slurm : mpi;
}

std::string as_folder_name(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return !is_alphanumeric(c) && c != '-' && c != '_'; }, '-');
  return text;
}

}  // namespace

void check_ranks(const Ranks& ranks, const std::string& source) {
  if (std::min({ranks.rank, ranks.local_rank, ranks.node_rank}) >= 0 &&
      ranks.rank < ranks.world_size && ranks.local_rank < ranks.local_world_size &&
      ranks.local_world_size <= ranks.world_size) {
    return;
  }
  throw ConfigError(fmt::format(
      "by {}, this is rank {} of {}, and {} of {} on node {}, which cannot be", source, ranks.rank,
      ranks.world_size, ranks.local_rank, ranks.local_world_size, ranks.node_rank));
}

Ranks ranks_from_launcher() {
  // The innermost launcher wins: torchrun may itself run under mpiexec or srun. WORLD_SIZE without
  // RANK is no sign of torchrun, since job scripts export it for all their tasks.
  const std::optional<Ranks> outer = from_mpi_or_slurm();
  const Ranks ranks = outer && !is_set("RANK") ? *outer : from_torchrun(outer);
  check_ranks(ranks, "the launcher's variables");
  return ranks;
}

std::string name_of_process(pid_t process) {
  utsname machine{};
  uname(&machine);
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string start_time;  // the 20th field after the program's name
  for (int i = 0; i < 20; ++i) fields >> start_time;
  return fmt::format("{}-{}-{}", machine.nodename, process, start_time);
}

std::string torchrun_log_folder() {
  // .../none_RANDOM/attempt_0/0/error.json
  const std::filesystem::path file = environment("TORCHELASTIC_ERROR_FILE");
  return file.parent_path().parent_path().parent_path().filename();
}

std::optional<std::string> launch_name(const Ranks& ranks) {
  const std::string run_id = environment("TORCHELASTIC_RUN_ID");
  if (!run_id.empty() && run_id != "none") return "torchrun-" + as_folder_name(run_id);
  const std::string folder = torchrun_log_folder();
  if (ranks.world_size == ranks.local_world_size && !folder.empty())
    return "torchrun-" + as_folder_name(folder.substr(folder.find('_') + 1));
  for (const char* variable : {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}) {
    if (is_set("OMPI_COMM_WORLD_SIZE") && is_set(variable))
      return "mpi-" + as_folder_name(environment(variable));
  }
  if (is_set("SLURM_JOB_ID") && is_set("SLURM_STEP_ID")) {
    return as_folder_name("slurm-" + environment("SLURM_JOB_ID") + "-" +
                          environment("SLURM_STEP_ID"));
  }
  // One `looptap run` has started them all, through a script that is its own launcher.
  if (is_set("LOOPTAP_LAUNCH") && !is_under_pmi() && ranks.world_size == ranks.local_world_size)
    return as_folder_name(environment("LOOPTAP_LAUNCH"));
  if (!is_under_pmi()) return std::nullopt;
  for (const char* variable : {"I_MPI_HYDRA_UUID", "PALS_APID", "PMI_JOBID"}) {
    if (is_set(variable)) return "mpi-" + as_folder_name(environment(variable));
  }
  return "mpi-" + as_folder_name(name_of_process(getppid()));  // MPICH gives no id
}

}  // namespace looptap::runtime

looptap::Ranks looptap::bridge::ranks_with(std::int64_t rank, std::int64_t world_size) {
  return runtime::with_node({rank, world_size}, runtime::from_mpi_or_slurm());
}
