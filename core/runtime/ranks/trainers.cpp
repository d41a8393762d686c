#include "runtime/ranks/trainers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <looptap/plugin/files/names.hpp>
#include <ranges>

#include "base/failure_text.hpp"
#include "config/document.hpp"
#include "formats/control/control_files.hpp"
#include "support/files/numbered_files.hpp"

namespace looptap::runtime {
namespace {

constexpr std::string_view trainer_mark = ".trainer";

std::string without_last_slash(const std::string& path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

/// By the trainers' numbers. The first need not exist.
std::map<std::int64_t, std::filesystem::path> trainer_folders(const std::filesystem::path& first) {
  auto folders = numbered_files(first.parent_path(),
                                first.filename().string() + std::string(trainer_mark), "");
  folders.erase(0);
  folders[1] = first;
  return folders;
}

/// Whether `key` is a `filename` that has the run's name by default. Runs share any other.
bool is_file_of_one_run(const registry::Plugin& plugin, const std::string& key) {
  return key == "filename" &&
         std::ranges::any_of(plugin.options, [&](const config::Option& option) {
           return option.name == key && option.fallback &&
                  option.fallback->text.find("{run_name") != key.npos;
         });
}

/// One trainer's folder, as a trainer that is starting sees it.
struct Candidate {
  std::int64_t number = 1;
  std::optional<Tenant> tenant{};  // of this rank, or else of any
  bool is_used = false;            // as this rank, or by another number of ranks
  bool is_busy = false;            // another process has it open as this rank
  bool is_of_this_attempt = false;
  std::optional<std::int64_t> first_attempt_ns{};
};

class Chooser {
 public:
  Chooser(const registry::Plan& plan, const Launch& self, const Ranks& ranks,
          const std::filesystem::path& first)
      : plan_(plan), self_(self) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    for (const auto& [number, folder] : trainer_folders(first)) {
      Candidate& seen = all_.emplace_back(Candidate{number});
      seen.first_attempt_ns = first_attempt_ns(folder, self, ranks, plan.if_exists, deadline);
      const std::map<std::int64_t, Tenant> tenants = tenants_of(folder);
      for (const auto& [rank, tenant] : tenants) {
        if (!seen.tenant || rank == ranks.rank) seen.tenant = tenant;
        if (rank == ranks.rank) seen.is_busy = tenant.is_alive;
        if (rank != ranks.rank && tenant.world_size == ranks.world_size) continue;
        seen.is_used = true;
        if (self.is_same_attempt(tenant)) seen.is_of_this_attempt = true;
      }
      // A folder that merely has such a name is the user's.
      if (number > 1 && seen.tenant && seen.tenant->run_name != self.run_name) {
        seen.tenant.reset();
        seen.is_busy = true;
      }
    }
  }

  Candidate choose() const {
    for (const Candidate& each : all_) {
      if (is_kept_by_process(each)) return each;
    }
    if (const Candidate* own = find_own()) return *own;
    for (const Candidate& each : all_) {
      if (is_free(each)) return each;
    }
    return {all_.back().number + 1};
  }

  bool has_job_begun() const {
    return std::ranges::any_of(all_, [](const Candidate& each) {
      return each.is_of_this_attempt || each.first_attempt_ns;
    });
  }
  bool has_living_twin() const {
    return std::ranges::any_of(all_, [&](const Candidate& each) {
      return each.is_of_this_attempt && each.is_busy && is_alike(each);
    });
  }
  /// Whether a folder that this trainer might have carried on in has been left unclaimed.
  bool has_orphan() const {
    return std::ranges::any_of(all_, [&](const Candidate& each) {
      return carries_on(each) && each.is_used && !each.is_of_this_attempt && is_vacant(each);
    });
  }

 private:
  bool is_alike(const Candidate& folder) const {
    return folder.tenant && self_.is_same_trainer(*folder.tenant);
  }
  bool carries_on(const Candidate& folder) const {
    return folder.first_attempt_ns || plan_.if_exists == LOOPTAP_IF_EXISTS_RESUME;
  }

  /// A process stays in the folder of its last run, unless that costs the files of that run.
  bool is_kept_by_process(const Candidate& folder) const {
    if (!folder.tenant || folder.tenant->process != self_.process) return false;
    const auto writes = [](const std::vector<registry::Entry>& entries) {
      return std::ranges::any_of(entries, [](auto& each) { return each.plugin->writes_files(); });
    };
    if (plan_.if_exists == LOOPTAP_IF_EXISTS_RESUME || !folder.tenant->has_stepped) return true;
    if (plan_.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE)
      return config::environment("LOOPTAP_JOB").empty();
    return !writes(plan_.handlers) && !writes(plan_.sources) && !writes(plan_.callbacks);
  }

  bool is_vacant(const Candidate& folder) const {
    if (folder.is_busy) return false;
    if (!folder.is_of_this_attempt) return true;
    // A script may try a command again after it has failed.
    return plan_.if_exists == LOOPTAP_IF_EXISTS_RESUME && is_alike(folder) &&
           folder.tenant.value_or(Tenant()).was_cut_short &&
           (!is_forked() || !self_.worker.empty());
  }

  /// The folder that this same trainer had in an earlier launch or attempt, if that is certain.
  const Candidate* find_own() const {
    const auto is_twin = [&](const Candidate& each) {
      return each.tenant && is_alike(each) && each.tenant->has_twin;
    };
    if (std::ranges::any_of(all_, is_twin)) return nullptr;
    const auto may_enter = [&](const Candidate& each) {
      return carries_on(each) && is_vacant(each);
    };
    for (const Candidate& each : all_) {
      if (is_alike(each) && may_enter(each)) return &each;
    }
    // Its arguments have changed, which leaves no doubt only if no other trainer could be meant.
    const auto is_this_worker = [&](const Candidate& each) {
      return each.tenant && (each.tenant->worker == self_.worker || each.tenant->command.empty());
    };
    if (std::ranges::count_if(all_, is_this_worker) != 1) return nullptr;
    const Candidate& only = *std::ranges::find_if(all_, is_this_worker);
    return may_enter(only) ? &only : nullptr;
  }

  bool is_free(const Candidate& folder) const {
    // In the first folder, the plugins or the lock refuse a job that has not trained yet.
    const bool may_be_refused = folder.number == 1 && !plan_.is_built_in && !has_job_begun();
    if (folder.is_of_this_attempt) return false;
    if (folder.is_busy) return may_be_refused;
    if (!folder.is_used) return true;
    if (carries_on(folder)) return false;
    return plan_.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE || may_be_refused;
  }

  const registry::Plan& plan_;
  const Launch& self_;
  std::vector<Candidate> all_;
};

}  // namespace

Place choose_place(const registry::Plan& plan, const std::string& run_name, const Ranks& ranks) {
  const std::string stem = without_last_slash(run_name);
  const std::filesystem::path first = std::filesystem::absolute(plan.output_dir) / stem;
  Place place;
  // If the folder cannot be written, the run says so as it starts.
  base::failure_of([&] {
    place.turn = std::make_unique<FileLock>(formats::ControlFiles(first).turn(ranks.rank));
    place.turn->take(std::chrono::minutes(1));
  });
  Launch& self = place.launch.emplace(Launch::of_this_process(run_name, ranks));
  const Chooser chooser(plan, self, ranks, first);
  const Candidate chosen = chooser.choose();
  place.first_attempt_ns = chosen.first_attempt_ns;
  place.has_job_begun = chooser.has_job_begun();
  self.first_attempt_ns = chosen.first_attempt_ns.value_or(0);
  self.has_twin = chooser.has_living_twin();
  place.name = run_name;
  if (chosen.number == 1) return place;

  place.suffix = fmt::format("{}{}", trainer_mark.substr(1), chosen.number);
  place.name = stem + "." + place.suffix;
  place.news = fmt::format("another trainer has the folder of '{}', so this one's is {}.{}", stem,
                           first.lexically_normal().string(), place.suffix);
  if (chosen.is_used || !chooser.has_orphan()) return place;
  place.news +=
      ". It starts anew, since no earlier folder is known to be its own. To be found again, a "
      "trainer needs a command of its own that does not change, or its own LOOPTAP_WORKER";
  place.news_level = LogLevel::warning;
  return place;
}

void Place::take(const std::filesystem::path& folder, std::int64_t rank) {
  if (launch) launch->write(folder, rank);
  turn.reset();
}

registry::Entry Place::set_apart(registry::Entry entry) const {
  if (suffix.empty()) return entry;
  for (config::Node& option : entry.values.children) {
    std::string& path = option.text;
    if (!option.is_scalar() || path.find("{run_name") != path.npos || path.find(name) != path.npos)
      continue;
    if (entry.plugin->writes_files() && (option.key == "folder" || option.key == "outdir")) {
      path = std::filesystem::path(path) / suffix;
    } else if (option.key.ends_with("artifact_name") ||
               is_file_of_one_run(*entry.plugin, option.key)) {
      path.insert(detail::extension_start(path), "." + suffix);
    }
  }
  return entry;
}

std::vector<std::string> other_trainers(const std::filesystem::path& run_folder) {
  const std::string own =
      without_last_slash(std::filesystem::absolute(run_folder).lexically_normal());
  const std::size_t mark = own.rfind(trainer_mark);
  const bool is_further =
      mark != own.npos &&
      own.find_first_not_of("0123456789", mark + trainer_mark.size()) == own.npos;
  std::vector<std::string> others;
  for (const auto& [number, folder] : trainer_folders(is_further ? own.substr(0, mark) : own)) {
    if (folder != own && !tenants_of(folder).empty()) others.push_back(folder);
  }
  return others;
}

}  // namespace looptap::runtime
