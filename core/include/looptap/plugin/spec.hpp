// A plugin's description of itself: the one source of its validation, schema, help and docs.
#pragma once

#include <functional>
#include <limits>
#include <list>
#include <looptap/plugin/kinds.hpp>
#include <looptap/plugin/option_types.hpp>
#include <looptap/plugin/request.hpp>
#include <looptap/plugin/rule_spec.hpp>
#include <looptap/plugin/speed_up.hpp>
#include <string>
#include <utility>
#include <vector>

namespace looptap {

class Rule;

namespace detail {

inline std::vector<const char*> null_terminated(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].c_str();
  return pointers;
}

}  // namespace detail

class OptionSpec {
 public:
  OptionSpec& min(double lowest) {
    option_.flags |= LOOPTAP_OPTION_MIN;
    option_.min = lowest;
    return *this;
  }
  OptionSpec& max(double highest) {
    option_.flags |= LOOPTAP_OPTION_MAX;
    option_.max = highest;
    return *this;
  }
  /// The only values that a string option may take.
  OptionSpec& choices(std::vector<std::string> allowed) {
    choices_ = std::move(allowed);
    return *this;
  }
  /// Makes a whole number a size, which the config may give as `512MiB`.
  OptionSpec& bytes() {
    option_.flags |= LOOPTAP_OPTION_BYTES;
    return *this;
  }
  /// Another name that a config may use for it, such as one that it had before.
  OptionSpec& alias(std::string name) {
    aliases_.push_back(std::move(name));
    return *this;
  }
  /// The config must give it; the member's initial value is then unused.
  OptionSpec& required() {
    required_ = true;
    return *this;
  }

 private:
  template <class P>
  friend class Spec;
  template <class P>
  friend class detail::Exported;

  const looptap_option* finish() {
    option_.size = sizeof(option_);
    option_.name = name_.c_str();
    option_.help = help_.c_str();
    option_.default_yaml = required_ ? nullptr : default_yaml_.c_str();
    choice_pointers_ = detail::null_terminated(choices_);
    option_.choices = choices_.empty() ? nullptr : choice_pointers_.data();
    alias_pointers_ = detail::null_terminated(aliases_);
    option_.aliases = alias_pointers_.data();
    return &option_;
  }

  looptap_option option_{};
  std::string name_;
  std::string help_;
  std::string default_yaml_;
  bool required_ = false;
  std::vector<std::string> choices_;
  std::vector<const char*> choice_pointers_;
  std::vector<std::string> aliases_;
  std::vector<const char*> alias_pointers_;
  std::function<void(detail::Plugin&, const looptap_value&)> assign_;
};

template <class P>
class Spec {
 public:
  /// One sentence on what the plugin does.
  void summary(std::string text) { summary_ = std::move(text); }

  /// Makes a member an option. Its initial value is the default.
  template <class T, class Owner>
  OptionSpec& option(std::string name, T Owner::* member, std::string help) {
    using Type = detail::OptionType<T>;
    using Element = typename Type::Element;
    OptionSpec& spec = options_.emplace_back();
    spec.name_ = std::move(name);
    spec.help_ = std::move(help);
    spec.default_yaml_ = Type::yaml(defaults_->*member);
    spec.option_.type = Type::type;
    spec.option_.flags = Type::flags;
    spec.assign_ = [member](detail::Plugin& plugin, const looptap_value& value) {
      static_cast<P&>(plugin).*member = Type::read(value);
    };
    if constexpr (Type::type == LOOPTAP_INT) {  // so that no value wraps around
      using Limits = std::numeric_limits<Element>;
      if (Limits::digits < 63 || !Limits::is_signed) spec.min(static_cast<double>(Limits::min()));
      if (Limits::digits < 63) spec.max(static_cast<double>(Limits::max()));
    }
    return spec;
  }

  /// Adds `looptap ctl RUN_FOLDER name`, which calls `method`. For a trace handler or a trace
  /// source that is on its own thread, and for any other callback between two steps. What it throws
  /// goes to the user who asked.
  void command(std::string name, void (P::*method)(const CommandRequest&), std::string help) {
    static_assert(std::is_base_of_v<Callback, P> || std::is_base_of_v<TraceHandler, P>,
                  "only a trace handler or a callback can have a command");
    Command& added = commands_.emplace_back(Command{std::move(name), std::move(help), method});
    added.declared = {sizeof(looptap_command), added.name.c_str(), added.help.c_str()};
  }

  /// Required of a rule. Users know it by its `id`, so never rename that.
  RuleSpec& rule(const char* id, Severity severity) {
    static_assert(std::is_base_of_v<Rule, P>, "the class must derive from looptap::Rule");
    rule_.id_ = id;
    rule_.rule_.severity = static_cast<std::uint32_t>(severity);
    return rule_;
  }

  /// Required of a speed-up.
  void speed_up(Exactness exactness) {
    static_assert(std::is_base_of_v<SpeedUp, P>, "the class must derive from looptap::SpeedUp");
    exactness_ = static_cast<std::uint32_t>(exactness);
    option("dry_run", &SpeedUp::is_dry_run_,
           "Changes nothing, and only records what `looptap tune` would try.");
  }

  /// The plugin is refused at start-up by a host without this extension.
  void needs(std::string extension) { extensions_.push_back(std::move(extension)); }

  /// Makes the callback a guard: its exceptions reach the loop, and do not switch it off. With the
  /// name of a bool option, as a literal, it is one only where that option is true.
  void guard(const char* option = nullptr) {
    static_assert(std::is_base_of_v<Callback, P>, "only a callback can be a guard");
    flags_ |= LOOPTAP_GUARD;
    guard_option_ = option;
  }

  /// A run with `output_dir: null` leaves the plugin out.
  void writes_files() { flags_ |= LOOPTAP_WRITES_FILES; }
  /// Only rank 0 runs the plugin, unless the config gives it `ranks`.
  void first_rank_only() { flags_ |= LOOPTAP_FIRST_RANK_ONLY; }

  /// A trace handler then gets an instant for each allocation that the `memory` plugin sees.
  void wants_allocations() { flags_ |= LOOPTAP_WANTS_ALLOCATIONS; }
  /// A trace source then gets the events of every step, and not only of its windows.
  void hears_every_step() { flags_ |= LOOPTAP_HEARS_EVERY_STEP; }
  /// A callback's commands then run on a thread of the host's, and so also while the loop is stuck.
  void answers_at_once() { flags_ |= LOOPTAP_ANSWERS_AT_ONCE; }

  /// Gives it a schedule of its own, as YAML: "always". The config may replace it.
  void default_schedule(std::string yaml) { default_schedule_ = std::move(yaml); }
  /// Makes a store take the artifact names that begin with `name://`, as in "s3://bucket/key".
  void scheme(std::string name) { schemes_.push_back(std::move(name)); }

 private:
  friend class detail::Exported<P>;
  Spec() = default;

  struct Command {
    std::string name;
    std::string help;
    void (P::*method)(const CommandRequest&);
    looptap_command declared{};
  };

  const P* defaults_ = nullptr;
  std::string summary_;
  std::list<OptionSpec> options_;
  std::list<Command> commands_;
  std::vector<std::string> extensions_;
  std::vector<std::string> schemes_;
  std::string default_schedule_;
  std::uint32_t flags_ = 0;
  std::uint32_t exactness_ = 0;
  const char* guard_option_ = nullptr;
  RuleSpec rule_;
};

}  // namespace looptap
