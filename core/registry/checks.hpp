// The `checks:` block of a config: which rules judge a run, and with what options.
#pragma once

#include <looptap/plugin/rule_spec.hpp>

#include "registry/entry_checker.hpp"

namespace looptap::registry {

/// The verdict rests on the rules of this group.
inline constexpr std::string_view training_group = "training";

struct ChosenRule {
  enum class Use : std::uint8_t {
    left_out,  ///< it is not selected, or its whole group is ignored
    accepted,  ///< it is ignored by its id
    by_default,
    by_group,  ///< its group is selected, or its check is named
    by_id,
  };
  Entry entry;
  std::string check;
  Use use = Use::by_default;
  bool is_built_in = false;
  std::vector<std::string> ignored_modules{};

  const std::string& id() const { return entry.label; }
  const looptap_rule& declared() const { return *entry.plugin->descriptor.rule; }
  bool runs() const { return use >= Use::by_default; }
};

struct Checks {
  std::vector<ChosenRule> rules;
  std::optional<Severity> fail_on;
  bool has_gate = false;  // with `fail_on`, or with the flag --select
  double timeout_seconds = 0;
  /// What a stored config asks for that cannot be done here, such as a check that is missing.
  std::vector<std::string> problems;
};

/// The checks that judge every run.
std::vector<const Plugin*> built_in_checks();

/// Rewrites `block` in resolved form. After an error, it returns the rules that can still run.
Checks read_checks(config::Node& block, EntryChecker& checker, config::Diagnostics& diagnostics);

/// What a command's flags say of the checks, over a stored run's own config.
struct CheckChoices {
  std::string config_file{};
  ConfigOptions options{};
  std::vector<std::string> select{};  // replaces the config's
  std::vector<std::string> ignore{};  // adds to the config's
  std::string fail_on{};
};

/// The checks for the run in `folder`, whose resolved config is `stored`. Throws ConfigError if the
/// `choices` are wrong.
Checks checks_for_run(const std::filesystem::path& folder, const std::string& stored,
                      const CheckChoices& choices = {});

}  // namespace looptap::registry
