#include "registry/python/descriptors.hpp"

#include <deque>
#include <fstream>
#include <map>

#include "registry/declaration.hpp"
#include "registry/python/channel.hpp"
#include "registry/python/proxy.hpp"

namespace looptap::registry::python {
namespace {

using nlohmann::json;

const char* chars_of(const json& text) {
  return text.is_null() ? nullptr : text.get_ref<const std::string&>().c_str();
}

/// Owns all that the descriptors of one file point to.
class Descriptors {
 public:
  Descriptors(std::filesystem::path file, json facts)
      : file_(std::move(file)), facts_(std::move(facts)) {}

  Plugin read() {
    Plugin plugin = read_declaration(&add(facts_));
    plugin.python = &declared_.front();
    for (std::size_t i = 0; i < plugin.rules.size(); ++i)
      plugin.rules[i].python = &declared_[i + 1];
    return plugin;
  }

 private:
  template <class Item>
  const Item* keep(std::vector<Item> items) {
    const auto kept = std::make_shared<const std::vector<Item>>(std::move(items));
    kept_.push_back(kept);
    return kept->data();
  }
  /// Ends in null.
  template <class Make>
  auto list_of(const json& items, const Make& make) {
    std::vector<decltype(make(items))> all;
    for (const json& each : items) all.push_back(make(each));
    all.push_back(nullptr);
    return keep(std::move(all));
  }

  const looptap_option* add_option(const json& facts) {
    static const std::map<std::string, std::uint32_t> types{{"bool", LOOPTAP_BOOL},
                                                            {"int", LOOPTAP_INT},
                                                            {"float", LOOPTAP_FLOAT},
                                                            {"text", LOOPTAP_TEXT}};
    const json& least = facts.at("min");
    const json& most = facts.at("max");
    const auto flag = [](bool is_set, std::uint32_t bit) { return is_set ? bit : 0; };
    return keep<looptap_option>(
        {{sizeof(looptap_option), types.at(facts.at("type")),
          flag(facts.at("is_nullable"), LOOPTAP_OPTION_NULLABLE) |
              flag(facts.at("is_list"), LOOPTAP_OPTION_LIST) |
              flag(least.is_number(), LOOPTAP_OPTION_MIN) |
              flag(most.is_number(), LOOPTAP_OPTION_MAX),
          chars_of(facts.at("name")), chars_of(facts.at("help")), chars_of(facts.at("default")),
          least.is_number() ? least.get<double>() : 0, most.is_number() ? most.get<double>() : 0,
          list_of(facts.at("choices"), chars_of), nullptr}});
  }

  const looptap_rule* add_rule(const json& facts) {
    std::vector<looptap_need> needs;
    for (const json& topic : facts.at("needs")) needs.push_back({chars_of(topic), nullptr});
    std::vector<looptap_effect> effects;
    for (const json& id : facts.at("causes")) effects.push_back({chars_of(id), LOOPTAP_CAUSES});
    return keep<looptap_rule>(
        {{sizeof(looptap_rule), severity_of(facts.at("severity")), chars_of(facts.at("group")),
          chars_of(facts.at("explanation")), chars_of(facts.at("wrong")),
          chars_of(facts.at("right")), keep(needs), needs.size(), keep(effects), effects.size()}});
  }

  const looptap_descriptor& add(const json& facts) {
    looptap_descriptor& made = declared_.emplace_back(Declared{file_, facts}).descriptor;
    made.size = sizeof(made);
    made.abi_version = LOOPTAP_ABI_VERSION;
    made.name = chars_of(facts.at("name"));
    made.summary = chars_of(facts.at("summary"));
    made.kind = LOOPTAP_SCHEDULE;
    while (kind_key(static_cast<Kind>(made.kind)) != chars_of(facts.at("kind"))) ++made.kind;
    if (made.kind == LOOPTAP_CHECK) {
      made.rules = list_of(facts.at("rules"), [&](const json& rule) { return &add(rule); });
      return made;
    }
    made.options = list_of(facts.at("options"), [&](const json& it) { return add_option(it); });
    if (facts.at("writes_files") == true) made.flags |= LOOPTAP_WRITES_FILES;
    if (facts.value("guard", false)) made.flags |= LOOPTAP_GUARD;
    made.exactness = facts.value("exactness", 0U);
    if (made.kind == LOOPTAP_RULE) made.rule = add_rule(facts);
    if (made.kind == LOOPTAP_SCHEDULE || made.kind == LOOPTAP_CALLBACK)
      made.extensions = keep<const char*>({python_loop, nullptr});
    bind_proxy(made);
    return made;
  }

  std::filesystem::path file_;
  json facts_;
  std::deque<Declared> declared_;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace

bool is_plugin(const std::filesystem::path& file) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.find("import") != line.npos && line.find("looptap_plugin") != line.npos) return true;
  }
  return false;
}

Plugin read_plugin(const std::filesystem::path& file) {
  const json reply = Channel(false).call("describe", {{"file", file.string()}});
  if (reply.contains("error")) throw std::runtime_error(reply["error"].at("message"));
  static auto* const all = new std::deque<Descriptors>;  // never freed, as no plugin is unloaded
  return all->emplace_back(file, reply.at("result")).read();
}

}  // namespace looptap::registry::python
