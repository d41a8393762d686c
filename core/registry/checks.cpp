#include "registry/checks.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <set>

#include "registry/instance.hpp"
#include "registry/keys.hpp"
#include "support/text/text.hpp"

namespace looptap::registry {
namespace {

using config::Node;
using Use = ChosenRule::Use;

/// The items of a list, a lone value or "a, b".
std::vector<Node> ids_in(const Node& given) {
  std::vector<Node> ids;
  for (const Node& item : given.is_list() ? given.children : std::vector{given}) {
    std::vector<std::string> words;
    boost::split(words, item.text, boost::is_any_of(", "));
    std::erase(words, "");
    for (const std::string& word : words) ids.push_back(Node::string(word, item.origin));
  }
  return ids;
}

class RuleChooser {
 public:
  RuleChooser(EntryChecker& checker, config::Diagnostics& diagnostics)
      : checker_(checker), diagnostics_(diagnostics) {
    for (const Plugin* check : built_in_checks()) add(*check, Use::by_default, {});
  }

  void load(const Node& name) {
    if (std::ranges::count(rules, name.text, &ChosenRule::check) > 0) return;
    if (const Plugin* check =
            checker_.catalog().find(Kind::check, name.text, name.origin, diagnostics_))
      add(*check, Use::by_group, name.origin);
  }

  void select(const std::vector<Node>& ids) {
    // Selecting a check by its name is as clear a wish as listing it under `plugins`.
    for (const Node& id : ids) {
      if (std::ranges::count(names(), id.text) == 0 &&
          std::ranges::count(checker_.catalog().names(), id.text) > 0)
        load(id);
    }
    if (ids.empty()) return;
    for (ChosenRule& rule : rules) rule.use = Use::left_out;
    for (const Node& id : ids) {
      for (ChosenRule* rule : named(id.text, id.origin))
        rule->use = std::max(rule->use, rule->id() == id.text ? Use::by_id : Use::by_group);
    }
  }

  /// An id, a map from ids to their modules, or a list of those.
  void ignore(const Node& given) {
    for (const Node& item : given.children)
      given.is_list() ? ignore(item) : ignore(item.key, item.key_origin, modules_in(item));
    if (!given.is_scalar()) return;
    for (const Node& id : ids_in(given)) ignore(id.text, id.origin, {});
  }

  /// Gives each rule its options, and leaves out those that cannot be made.
  void set_options(Node& by_id) {
    config::check_block(by_id, {}, {"'checks.rules'", ids()}, diagnostics_);
    std::erase_if(rules, [&](ChosenRule& rule) {
      Node* given = by_id.find(rule.id());
      Entry& entry = rule.entry;
      config::Diagnostics found;
      const Node none = Node::of(Node::Kind::null, entry.origin);
      entry.values = config::check_block(given != nullptr ? *given : none, entry.plugin->options,
                                         {entry.title()}, found);
      // A rule's own code is run this early only to check the options that a config gives it.
      if (given != nullptr && !found.failed()) Instance::create(entry, found);
      if (given != nullptr) given->assign(entry.values);
      diagnostics_.add(found);
      return found.failed();
    });
  }

  std::vector<ChosenRule> rules;

 private:
  void add(const Plugin& check, Use use, const config::Origin& origin) {
    for (const Plugin& rule : check.rules) {
      if (const auto other = std::ranges::find(rules, rule.name, &ChosenRule::id);
          other != rules.end()) {
        diagnostics_.error(origin,
                           fmt::format("the checks '{}' and '{}' both have a rule '{}'; rename one",
                                       other->check, check.name, rule.name));
        continue;
      }
      rules.push_back(
          {{&rule, rule.name, "", origin, {}, nullptr}, check.name, use, use == Use::by_default});
    }
  }

  std::vector<std::string> ids() const {
    std::vector<std::string> all(rules.size());
    std::ranges::transform(rules, all.begin(), &ChosenRule::id);
    return all;
  }
  std::vector<std::string> names() const {
    std::set<std::string> all;
    for (const ChosenRule& rule : rules)
      all.insert({rule.id(), rule.entry.plugin->group, rule.check});
    return {all.begin(), all.end()};
  }

  /// The rules of an id, a group or a check.
  std::vector<ChosenRule*> named(const std::string& name, const config::Origin& origin) {
    std::vector<ChosenRule*> found;
    for (ChosenRule& rule : rules) {
      if (rule.id() == name || rule.entry.plugin->group == name || rule.check == name)
        found.push_back(&rule);
    }
    if (found.empty())
      diagnostics_.error(
          origin, fmt::format("there is no rule or group '{}'; {}", name, suggest(name, names())));
    return found;
  }

  std::vector<std::string> modules_in(const Node& body) {
    static const config::Option module{.name = "module", .list = true, .aliases = {"modules"}};
    if (body.is_null()) return {};
    if (!body.is_map())
      diagnostics_.error(
          body.origin,
          fmt::format("to ignore '{0}' for a module, write '{0}: {{module: NAME}}'", body.key));
    const Node values =
        body.is_map()
            ? config::check_block(body, {&module, 1},
                                  {fmt::format("'{}' of 'checks.ignore'", body.key)}, diagnostics_)
            : Node();
    // An empty list must not come to mean all modules.
    std::vector<std::string> patterns{""};
    for (const Node& list : values.children) {
      for (const Node& pattern : list.children) patterns.push_back(pattern.text);
    }
    return patterns;
  }

  void ignore(const std::string& name, const config::Origin& origin,
              const std::vector<std::string>& modules) {
    for (ChosenRule* rule : named(name, origin)) {
      std::ranges::copy(modules, std::back_inserter(rule->ignored_modules));
      if (modules.empty() && rule->runs())
        rule->use = rule->id() == name ? Use::accepted : Use::left_out;
    }
  }

  EntryChecker& checker_;
  config::Diagnostics& diagnostics_;
};

}  // namespace

std::vector<const Plugin*> built_in_checks() {
  std::set<std::filesystem::path> files;
  for (const auto& file :
       std::filesystem::directory_iterator(base::library_folder() / "looptap/checks"))
    files.insert(file);
  std::vector<const Plugin*> checks;
  for (const std::filesystem::path& file : files) {
    if (file.extension() == ".so") checks.push_back(&load_plugin(file));
  }
  return checks;
}

Checks read_checks(Node& block, EntryChecker& checker, config::Diagnostics& diagnostics) {
  Node values =
      config::check_block(block, checks_options(), {"'checks'", {"ignore", "rules"}}, diagnostics);
  RuleChooser chooser(checker, diagnostics);
  for (const Node& name : ids_in(*values.find("plugins"))) chooser.load(name);
  chooser.select(ids_in(*values.find("select")));
  chooser.ignore(values.set("ignore", block.take("ignore").value_or(Node::of(Node::Kind::list))));
  chooser.set_options(values.set("rules", block.take("rules").value_or(Node::of(Node::Kind::map))));

  Checks checks{std::move(chooser.rules), {}, false, as_float(values, "timeout_seconds"), {}};
  if (const Node& gate = *values.find("fail_on"); !gate.is_null())
    checks.fail_on = gate.text == "error" ? Severity::error : Severity::warning;
  checks.has_gate = checks.fail_on.has_value();
  block.assign(std::move(values));
  return checks;
}

}  // namespace looptap::registry
