#include "registry/instance.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/output_extension.hpp"
#include "config/scalars.hpp"
#include "registry/files_extension.hpp"

namespace looptap::registry {
namespace {

// A pointer, since a plugin may fail inside exit(), when thread_local objects are gone.
constinit thread_local Failure* last_failure = nullptr;

Instance& instance_of(const looptap_host* host) {
  return *static_cast<const HostTable*>(host)->instance;
}

template <class Result, class... Params>
void do_nothing(Result (*&function)(Params...)) {
  function = [](Params...) { return Result(); };
}

}  // namespace

Instance::Instance(Entry entry) : entry_(std::move(entry)) {
  for (const config::Option& option : entry_.plugin->options) {
    options_[option.name] = to_abi(*entry_.values.find(option.name), option.type);
  }
  host_.size = sizeof(looptap_host);
  host_.abi_version = LOOPTAP_ABI_VERSION;
  host_.instance = this;
  host_.option = [](const looptap_host* host, const char* name) -> const looptap_value* {
    const auto& options = instance_of(host).options_;
    const auto found = options.find(name);
    return found != options.end() ? &found->second : nullptr;
  };
  host_.set_error = [](const looptap_host*, const char* option, const char* message) {
    delete last_failure;
    last_failure = new Failure{option != nullptr ? option : "", message != nullptr ? message : ""};
  };
  host_.log = [](const looptap_host* host, std::uint32_t level, const char* message) {
    instance_of(host).log->write(level, instance_of(host).entry_.label + ": " + message);
  };
  host_.set_log_level = [](const looptap_host* host, std::uint32_t level) {
    instance_of(host).log->set_level(level);
  };
  host_.subscribe = [](const looptap_host*, const char*, looptap_event_fn, void*) { return 1; };
  host_.extension = [](const looptap_host*, const char* id) -> const void* {
    if (std::string_view(id) == LOOPTAP_OUTPUT) return &base::output_table();
    return std::string_view(id) == LOOPTAP_FILES ? &files_table() : nullptr;
  };
  do_nothing(host_.emit);
  do_nothing(host_.log_metric);
  do_nothing(host_.request_stop);
  do_nothing(host_.is_recording);
  do_nothing(host_.begin_span);
  do_nothing(host_.end_span);
  do_nothing(host_.instant);
  do_nothing(host_.counter);
  do_nothing(host_.announce_file);
  do_nothing(host_.remove_file);
  do_nothing(host_.record);
  do_nothing(host_.take_full_steps_only);
  do_nothing(host_.request_full_step);
}

Instance::~Instance() {
  if (created_ && functions().destroy != nullptr) functions().destroy(state_);
}

std::shared_ptr<Instance> Instance::create(const Entry& entry, config::Diagnostics& diagnostics) {
  auto instance = std::make_shared<Instance>(entry);
  const auto failure =
      call_plugin(instance->functions().create, &instance->host_, &instance->state_);
  if (failure) {
    instance->report(*failure, diagnostics);
    return nullptr;
  }
  instance->created_ = true;
  return instance;
}

Failure Instance::take_failure() {
  const std::unique_ptr<Failure> failure(std::exchange(last_failure, nullptr));
  return failure ? *failure : Failure{"", "it failed without saying why"};
}

void Instance::report(const Failure& failure, config::Diagnostics& diagnostics) const {
  if (const config::Node* value = entry_.values.find(failure.option)) {
    diagnostics.error(
        value->origin,
        fmt::format("'{}{}' of {}: {}", entry_.prefix, failure.option,
                    entry_.prefix.empty() ? entry_.title() : "'profiler'", failure.message));
  } else {
    diagnostics.error(entry_.origin, fmt::format("{}: {}", entry_.title(), failure.message));
  }
}

looptap_value Instance::to_abi(const config::Node& node, config::Type type) {
  looptap_value value{};
  if (node.is_null()) return value;
  if (node.is_list()) {
    std::vector<looptap_value>& items = lists_.emplace_back();
    for (const config::Node& child : node.children) items.push_back(to_abi(child, type));
    value.type = LOOPTAP_LIST;
    value.count = static_cast<std::uint32_t>(items.size());
    value.items = items.data();
  } else if (type == config::Type::text) {
    value.type = LOOPTAP_TEXT;
    value.text = node.text.c_str();
  } else if (type == config::Type::number) {
    value.type = LOOPTAP_FLOAT;
    value.number = config::parse_float(node.text).value_or(0);
  } else if (type == config::Type::boolean) {
    value.type = LOOPTAP_BOOL;
    value.integer = node.text == "true" ? 1 : 0;
  } else {
    value.type = LOOPTAP_INT;
    value.integer = config::parse_int(node.text).value_or(0);
  }
  return value;
}

}  // namespace looptap::registry
