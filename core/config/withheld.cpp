#include "config/withheld.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <map>

#include "config/composer.hpp"
#include "secrets/known.hpp"
#include "secrets/names.hpp"
#include "secrets/redact.hpp"

namespace looptap::config {
namespace {

using secrets::Hint;

/// A list's items are named by the list's key.
Hint hint_of_child(const Node& parent, Hint hint, const Node& child) {
  return parent.is_list() ? hint : secrets::hint_of(child.key, hint);
}

void learn_from_node(const Node& node, Hint hint) {
  if (secrets::is_secret(hint, node.text)) secrets::withhold(node.text);
  secrets::learn_from(node.text);
  for (const Node& child : node.children) {
    learn_from_node(child, hint_of_child(node, hint, child));
    if (node.key != withholding_option.first || child.key != withholding_option.second) continue;
    secrets::withhold_variables(child.text);
    for (const Node& glob : child.children) secrets::withhold_variables(glob.text);
  }
}

bool is_wholly_secret(const Node& node, Hint hint) {
  return secrets::is_secret(hint, node.text) || secrets::Search(node.text).next() == node.text;
}

class Withholder {
 public:
  /// Each secret is then supplied once, however many values were made from it.
  void find_holders(const Node& map, Hint hint, const std::string& path) {
    if (!map.is_map()) return;
    for (const Node& child : map.children) {
      if (child.key.find_first_of(".} ") != std::string::npos) continue;
      const Hint own = hint_of_child(map, hint, child);
      find_holders(child, own, path + "." + child.key);
      if (child.text.size() < secrets::shortest_known || !is_wholly_secret(child, own)) continue;
      const Holder holder{&child, own, path + "." + child.key};
      Holder& best = holders_.try_emplace(child.text, holder).first->second;
      if (own > best.hint) best = holder;
    }
  }

  Node copy(const Node& node, Hint hint) const {
    Node result = node;
    result.key = secrets::redact(node.key);
    if (node.is_scalar()) result.text = text_of(node, hint);
    for (std::size_t i = 0; i < node.children.size(); ++i)
      result.children[i] = copy(node.children[i], hint_of_child(node, hint, node.children[i]));
    return result;
  }

 private:
  struct Holder {
    const Node* node;
    Hint hint;
    std::string path;
  };

  std::string text_of(const Node& node, Hint hint) const {
    if (is_wholly_secret(node, hint)) return reference_to(node.text, node);
    std::string text;
    const char* copied = node.text.data();
    for (secrets::Search search(node.text); const auto secret = search.next();) {
      text += escape_references({copied, secret->begin()});
      // A `$` before the reference would escape it.
      if (text.ends_with('$') || !secrets::variable_holding(node.text).empty())
        return reference_to(node.text, node);
      text += reference_to(*secret, node);
      copied = secret->data() + secret->size();
    }
    return text + escape_references(node.text.substr(copied - node.text.data()));
  }

  std::string reference_to(std::string_view secret, const Node& user) const {
    if (const std::string name = secrets::variable_holding(secret); !name.empty())
      return fmt::format("${{{}{}}}", variable_prefix, name);
    const auto holder = holders_.find(secret);
    const bool has_holder = holder != holders_.end() && holder->second.node != &user;
    return fmt::format("${{{}}}", has_holder ? holder->second.path : withheld_name);
  }

  std::map<std::string, Holder, std::less<>> holders_;
};

}  // namespace

void learn_secrets(const Node& config) {
  secrets::learn_from_process();
  learn_from_node(config, Hint::none);
}

Node without_secrets(const Node& config) {
  learn_secrets(config);
  Withholder withholder;
  if (const Node* variables = config.find("variables"))
    withholder.find_holders(*variables, Hint::none, "variables");
  Node result = withholder.copy(config, Hint::none);
  // A rerun does not need the description's secrets.
  if (const Node* description = config.find("description"))
    result.find("description")->text = escape_references(secrets::redact(description->text));
  return result;
}

std::string escape_references(std::string_view text) {
  return boost::replace_all_copy(std::string(text), "${", "$${");
}

}  // namespace looptap::config
