#include "runtime/control/plugin_command.hpp"

#include <looptap/plugin/json.hpp>
#include <looptap/plugin/spec.hpp>
#include <span>

namespace looptap::runtime {
namespace {

/// What the `looptap_request*` of a plugin really points to.
struct OpenRequest : looptap_request {
  nlohmann::json* values;
};

void add_to_answer(const looptap_request* request, const looptap_arg* values, std::size_t count) {
  for (const auto& [name, value] : std::span(values, count)) {
    std::string text;
    append_json_value(text, value);
    (*static_cast<const OpenRequest*>(request)->values)[name] = nlohmann::json::parse(text);
  }
}

}  // namespace

void PluginCommand::run(registry::Instance& plugin, Reply& reply) const {
  if (reply.is_withdrawn()) return;
  const std::vector<const char*> pointers = detail::null_terminated(words);
  nlohmann::json values = nlohmann::json::object();
  const OpenRequest request{
      {sizeof(looptap_request), name.c_str(), pointers.data(), words.size(), add_to_answer},
      &values};
  if (const auto failure = plugin.call(plugin.functions().on_request, &request)) {
    reply.fail(plugin.entry().label + ": " + failure->message);
  } else {
    reply.finish({{"answer", values}});
  }
}

}  // namespace looptap::runtime
