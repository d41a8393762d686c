#include "runtime/ranks/launch.hpp"

#include <fmt/format.h>
#include <looptap/abi.h>
#include <unistd.h>
#include <zlib.h>

#include <fstream>
#include <ranges>
#include <thread>

#include "base/failure_text.hpp"
#include "config/document.hpp"
#include "config/scalars.hpp"
#include "formats/control/control_files.hpp"
#include "runtime/ranks/folder_lock.hpp"
#include "runtime/ranks/launcher.hpp"
#include "support/files/numbered_files.hpp"

namespace looptap::runtime {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, run_name, job, process, command, worker, has_twin,
                                   world_size, local_rank, torchrun, slurm, slurm_restarts, agent,
                                   round, session, first_attempt_ns)

namespace {

const pid_t loading_process = getpid();

bool has_restarted(const char* count_variable) {
  return config::parse_int(config::environment(count_variable)).value_or(0) > 0;
}

std::string checksum_of_command() {
  std::ifstream file("/proc/self/cmdline");
  std::string words(std::istreambuf_iterator<char>(file), {});
  // The command of a worker of Python's has the numbers of its pipes.
  if (words.find("from multiprocessing.") != words.npos) words = "multiprocessing";
  return fmt::format("{:08x}",
                     crc32_z(0, reinterpret_cast<const Bytef*>(words.data()), words.size()));
}

bool is_counted_restart(const Launch& self, const Tenant& earlier) {
  return (has_restarted("TORCHELASTIC_RESTART_COUNT") && earlier.torchrun == self.torchrun) ||
         (has_restarted("SLURM_RESTART_COUNT") && earlier.slurm == self.slurm);
}

/// torchrun does not count a restart for which a node has joined or left.
bool has_agent_restarted(const Launch& self, const Tenant& earlier) {
  return !self.agent.empty() && earlier.agent == self.agent && !self.is_same_attempt(earlier);
}

const Tenant* earlier_attempt(const Launch& self, const std::map<std::int64_t, Tenant>& tenants) {
  for (const Tenant& earlier : tenants | std::views::values) {
    if (is_counted_restart(self, earlier) || has_agent_restarted(self, earlier)) return &earlier;
  }
  return nullptr;
}

/// Without --rdzv-id, torchrun gives every job the id "none".
bool may_share_rendezvous(const Launch& self, const Launch& other) {
  return !self.torchrun.empty() &&
         (other.torchrun == self.torchrun ||
          (other.torchrun.starts_with("none") && self.torchrun.starts_with("none")));
}

}  // namespace

Launch Launch::of_this_process(const std::string& run_name, const Ranks& ranks) {
  using config::environment;
  Launch self;
  self.run_name = run_name;
  self.job = environment("LOOPTAP_JOB");
  if (self.job.empty()) self.job = name_of_process(loading_process);
  self.process = name_of_process(getpid());
  self.command = checksum_of_command();
  self.worker = environment("LOOPTAP_WORKER");
  self.world_size = ranks.world_size;
  self.local_rank = ranks.local_rank;
  self.slurm = environment("SLURM_JOB_ID");
  self.slurm_restarts = environment("SLURM_RESTART_COUNT");
  self.torchrun = environment("TORCHELASTIC_RUN_ID");
  if (self.torchrun.empty()) return self;
  const std::string logs = torchrun_log_folder();
  self.agent = self.torchrun + " " + (logs.empty() ? name_of_process(getppid()) : logs);
  if (self.torchrun == "none") self.torchrun += logs;
  self.round = environment("TORCHELASTIC_RESTART_COUNT") + " " + environment("WORLD_SIZE");
  self.session = getsid(0);
  return self;
}

void Launch::write(const std::filesystem::path& run_folder, std::int64_t rank) const {
  formats::ControlFiles::write(formats::ControlFiles(run_folder).launch(rank), *this);
}

bool Launch::is_same_attempt(const Tenant& other) const {
  if (slurm_restarts != other.slurm_restarts) return false;
  if (agent.empty() || agent != other.agent) return job == other.job;
  if (round != other.round) return false;
  if (local_rank != other.local_rank || process == other.process) return true;
  // Workers that are Python functions get no sessions of their own.
  return session == other.session &&
         !(other.was_cut_short && !other.is_alive && is_same_trainer(other));
}

std::map<std::int64_t, Tenant> tenants_of(const std::filesystem::path& run_folder) {
  const formats::ControlFiles files(run_folder);
  std::map<std::int64_t, Tenant> tenants;
  // A file that is damaged says nothing, and must not keep the job from starting.
  for (const auto& [rank, file] : numbered_files(files.folder(), "rank", ".launch")) {
    base::failure_of([&, &tenant = tenants[rank], &path = file] {
      nlohmann::json fields = Launch();
      fields.update(formats::ControlFiles::read(path).value_or(nlohmann::json::object()));
      from_json(fields, tenant);
      const auto written = std::chrono::file_clock::to_sys(std::filesystem::last_write_time(path));
      tenant.began_ns = tenant.first_attempt_ns != 0
                            ? tenant.first_attempt_ns
                            : std::chrono::nanoseconds(written.time_since_epoch()).count();
    });
  }
  for (const auto& [rank, file] : numbered_files(files.folder(), "rank", ".json")) {
    base::failure_of([&, &tenant = tenants[rank], &path = file, flight = files.flight(rank)] {
      const auto status = formats::ControlFiles::read(path).value_or(nlohmann::json::object());
      const bool has_closed = status.at("state") == "closed";
      tenant.world_size = status.at("world_size");
      tenant.has_stepped = !has_closed || status.at("step") != 0;
      tenant.was_cut_short =
          !has_closed || status.value("is_unfinished", false) || std::filesystem::exists(flight);
    });
  }
  for (auto& [rank, tenant] : tenants) tenant.is_alive = FolderLock::is_taken(run_folder, rank);
  return tenants;
}

bool is_restart() {
  return has_restarted("TORCHELASTIC_RESTART_COUNT") || has_restarted("SLURM_RESTART_COUNT");
}

bool is_forked() { return getpid() != loading_process; }

std::optional<std::int64_t> first_attempt_ns(const std::filesystem::path& run_folder,
                                             const Launch& self, const Ranks& ranks,
                                             std::uint32_t if_exists,
                                             std::chrono::steady_clock::time_point deadline) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    // Any rank's file will do, since a restart may hand out the ranks anew.
    const std::map<std::int64_t, Tenant> tenants = tenants_of(run_folder);
    if (const Tenant* earlier = earlier_attempt(self, tenants)) return earlier->began_ns;
    const Tenant* of_other_agent = nullptr;
    for (const Tenant& other : tenants | std::views::values) {
      if (!may_share_rendezvous(self, other)) continue;
      // A rank that has started before this one has settled the question.
      if (self.is_same_attempt(other) || (other.is_alive && other.world_size == self.world_size))
        return other.first_attempt_ns != 0 ? std::optional(other.first_attempt_ns) : std::nullopt;
      of_other_agent = &other;
    }
    if (of_other_agent == nullptr || ranks.world_size == ranks.local_world_size ||
        if_exists == LOOPTAP_IF_EXISTS_RESUME)
      return std::nullopt;
    if (std::chrono::steady_clock::now() < deadline) continue;
    const bool is_same_job = if_exists == LOOPTAP_IF_EXISTS_ERROR &&
                             of_other_agent->was_cut_short &&
                             of_other_agent->torchrun == self.torchrun;
    return is_same_job ? std::optional(of_other_agent->began_ns) : std::nullopt;
  }
}

}  // namespace looptap::runtime
