#include <fmt/format.h>

#include <looptap/run/config.hpp>

#include "config/document.hpp"
#include "config/scalars.hpp"
#include "config/yaml_reader.hpp"
#include "registry/plan.hpp"
#include "support/text/text.hpp"

namespace looptap {
namespace {

using config::Node;
using registry::Plan;

const Node* find_variable(const Plan& plan, std::string_view path) {
  const Node* variables = plan.resolved.find("variables");
  return variables != nullptr ? variables->find_path(path) : nullptr;
}

Node read_variable(const Plan& plan, std::string_view path, const config::Option& option) {
  config::Diagnostics diagnostics;
  const Node* given = find_variable(plan, path);
  if (given == nullptr) {
    const Node* variables = plan.resolved.find("variables");
    const auto close = variables ? nearest(path, variables->keys()) : std::nullopt;
    diagnostics.fatal(variables != nullptr ? variables->key_origin : plan.resolved.origin,
                      fmt::format("the program needs '{}' under 'variables:'{}", path,
                                  close ? fmt::format("; is '{}' meant for it?", *close) : ""));
  }
  auto value = config::check_value(*given, option, fmt::format("variables.{}", path), diagnostics);
  diagnostics.throw_if_failed();
  return value.value_or(Node{});
}

}  // namespace

Config::Config() : plan_(std::make_shared<const Plan>()) {}

Config::Config(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)) {}

Config Config::load(const std::filesystem::path& file, const ConfigOptions& options) {
  return Config(std::make_shared<const Plan>(load_plan(file, options, registry::Purpose::run)));
}

Config Config::parse(std::string_view yaml, const ConfigOptions& options) {
  return Config(std::make_shared<const Plan>(
      make_plan(config::read_yaml(std::string(yaml), "<yaml>"), options, registry::Purpose::run)));
}

Config Config::from_env() {
  const std::string file = config::environment("LOOPTAP_CONFIG");
  return file.empty() ? Config() : load(file, {.section = config::environment("LOOPTAP_SECTION")});
}

bool bridge::must_start_early(const Config& config) {
  return config.plan_->seed || config.plan_->enable_determinism;
}

bool Config::has_variable(std::string_view path) const {
  const Node* given = find_variable(*plan_, path);
  return given != nullptr && !given->is_null();
}

bool Config::read_bool(std::string_view path) const {
  return read_variable(*plan_, path, {.name = "", .type = config::Type::boolean}).text == "true";
}

std::int64_t Config::read_int(std::string_view path, std::int64_t min, std::int64_t max) const {
  using Limits = std::numeric_limits<std::int64_t>;
  config::Option option{.name = "", .type = config::Type::integer};
  if (min != Limits::min()) option.min = static_cast<double>(min);
  if (max != Limits::max()) option.max = static_cast<double>(max);
  return config::parse_int(read_variable(*plan_, path, option).text).value_or(0);
}

double Config::read_float(std::string_view path) const {
  const Node value = read_variable(*plan_, path, {.name = "", .type = config::Type::number});
  return config::parse_float(value.text).value_or(0);
}

std::string Config::read_text(std::string_view path) const {
  return read_variable(*plan_, path, {.name = ""}).text;
}

}  // namespace looptap
