#include "analysis/judging/rule_process.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstring>
#include <looptap/plugin/files/descriptor.hpp>

#include "analysis/judging/topics.hpp"
#include "base/failure_text.hpp"
#include "config/module_patterns.hpp"
#include "registry/instance.hpp"
#include "support/system/signals.hpp"
#include "support/text/json_values.hpp"

namespace looptap::analysis {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, severity, kind, text, advice, facts, cost_seconds,
                                   variety, flags)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RuleResult, findings, not_seen, has_ignored, failure)

namespace {

std::string one_line(const char* text) { return printable(text != nullptr ? text : ""); }

/// The host's side of the table that a rule calls.
class Judging : looptap_judging {
 public:
  Judging(const registry::ChosenRule& rule, const RunData& run)
      : looptap_judging{}, rule_(rule), run_(run) {
    size = sizeof(looptap_judging);
    read = [](const looptap_judging* table, const char* topic, looptap_fact_fn use, void* user) {
      return base::failure_of([&] {
        read_topic(self(table).run_, topic,
                   [&](const looptap_value& fact) { return use(user, &fact) == 0; });
      });
    };
    is_ignored = [](const looptap_judging* table, const char* module) {
      return self(table).ignores(module) ? 1 : 0;
    };
    report = [](const looptap_judging* table, const looptap_finding* found) {
      self(table).add(*found);
    };
    not_seen = [](const looptap_judging* table, const char* why) {
      self(table).result_.not_seen =
          one_line(why).empty() ? "the rule does not say why" : one_line(why);
    };
  }

  RuleResult judge() {
    config::Diagnostics diagnostics;
    const auto instance = registry::Instance::create(rule_.entry, diagnostics);
    if (const char* refusal = base::failure_of([&] { diagnostics.throw_if_failed(); }))
      return {{}, "", false, "could not be made: " + one_line(refusal)};
    if (const auto failure =
            instance->call(instance->functions().judge, static_cast<const looptap_judging*>(this)))
      return {{}, "", false, "failed: " + printable(failure->message)};
    return result_;
  }

 private:
  static Judging& self(const looptap_judging* table) {
    return *const_cast<Judging*>(static_cast<const Judging*>(table));
  }

  bool ignores(const std::string& module) {
    const bool matches =
        std::ranges::any_of(rule_.ignored_modules, [&](const std::string& pattern) {
          return !pattern.empty() && config::passes({pattern, pattern + ".*"}, {module, ""});
        });
    result_.has_ignored = result_.has_ignored || matches;
    return matches;
  }

  void add(const looptap_finding& found) {
    constexpr std::size_t most_findings = 100;
    nlohmann::json facts = json_of({found.evidence, found.evidence_count});
    const nlohmann::json modules =
        facts.value("modules", nlohmann::json::array({facts.value("module", nlohmann::json())}));
    const auto is_ignored_module = [&](const nlohmann::json& each) {
      return each.is_string() && ignores(each);
    };
    if (result_.findings.size() == most_findings ||
        (!modules.empty() && std::ranges::all_of(modules, is_ignored_module)))
      return;
    const bool has_own =
        found.severity >= LOOPTAP_SEVERITY_ERROR && found.severity <= LOOPTAP_SEVERITY_NOTE;
    result_.findings.push_back(
        {static_cast<Severity>(has_own ? found.severity : rule_.declared().severity), rule_.id(),
         one_line(found.text).empty() ? rule_.entry.plugin->summary : one_line(found.text),
         one_line(found.advice), std::move(facts),
         std::isfinite(found.cost_seconds) ? found.cost_seconds : 0, one_line(found.variety),
         found.flags});
  }

  const registry::ChosenRule& rule_;
  const RunData& run_;
  RuleResult result_;
};

[[noreturn]] void judge_in_child(const registry::ChosenRule& rule, const RunData& run,
                                 int pipe) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{};
  setrlimit(RLIMIT_CORE, &no_core_file);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // what a rule prints must not get into the report's JSON
  const std::string line = nlohmann::json(Judging(rule, run).judge())
                               .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) +
                           "\n";
  std::fflush(nullptr);
  std::string_view rest = line;
  detail::write_all(pipe, rest);
  _exit(0);
}

/// Reads until a line ends or the pipe closes. Returns nothing if the time runs out first.
std::optional<std::string> read_line(int pipe, double timeout_seconds) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_seconds);
  std::string line;
  for (std::array<char, 16384> block{}; !line.ends_with('\n');) {
    if (Clock::now() > deadline) return std::nullopt;
    if (pollfd ready{pipe, POLLIN, 0}; poll(&ready, 1, 100) <= 0) continue;
    const ssize_t size = read(pipe, block.data(), block.size());
    if (size <= 0) break;
    line.append(block.data(), size);
  }
  return line;
}

}  // namespace

RuleResult run_rule(const registry::ChosenRule& rule, const RunData& run, double timeout_seconds) {
  std::array<int, 2> ends{-1, -1};
  std::fflush(nullptr);
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child == 0) judge_in_child(rule, run, ends[1]);
  RuleResult result;
  if (child < 0) result.failure = fmt::format("could not be started: {}", std::strerror(errno));
  close(ends[1]);
  const std::optional<std::string> line = child > 0 ? read_line(ends[0], timeout_seconds) : "";
  close(ends[0]);
  if (child < 0) return result;
  int status = 0;
  kill(child, SIGKILL);
  waitpid(child, &status, 0);
  if (!line) {
    result.failure = fmt::format("hung, and was ended after {:.3g} s", timeout_seconds);
  } else if (base::failure_of([&] { result = nlohmann::json::parse(*line); }) != nullptr) {
    result.failure = WIFSIGNALED(status)
                         ? fmt::format("crashed with {}", signal_name(WTERMSIG(status)))
                         : fmt::format("called exit({})", WEXITSTATUS(status));
  }
  return result;
}

}  // namespace looptap::analysis
