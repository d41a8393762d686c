// The half of `looptap inspect` that needs LibTorch:
// looptap-inspect MODEL KEY=VALUE...
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <charconv>
#include <cstdio>
#include <looptap/plugin/json.hpp>
#include <looptap/run/error.hpp>
#include <looptap/torch/inspect.hpp>
#include <map>
#include <sstream>

namespace {

using Request = std::map<std::string, std::vector<std::string>>;

/// "64x1x28x28:float16". Whole numbers are zeros, which are valid as any index.
at::Tensor make_input(const std::string& text, at::Device device) {
  static const std::map<std::string, at::ScalarType> types{
      {"float32", at::kFloat},     {"float64", at::kDouble}, {"float16", at::kHalf},
      {"bfloat16", at::kBFloat16}, {"int64", at::kLong},     {"int32", at::kInt},
      {"uint8", at::kByte},        {"bool", at::kBool}};
  const auto refuse = [&](const std::string& why) {
    return looptap::ConfigError("--input " + text + ": " + why);
  };
  const std::size_t colon = text.find(':');
  const auto type = types.find(colon == text.npos ? "float32" : text.substr(colon + 1));
  if (type == types.end()) {
    std::string names;
    for (const auto& [name, unused] : types) names += (names.empty() ? "" : ", ") + name;
    throw refuse("the type must be one of " + names);
  }
  std::vector<std::int64_t> shape;
  std::istringstream lengths(text.substr(0, colon) + "x");
  for (std::string length; std::getline(lengths, length, 'x');) {
    const char* end = length.data() + length.size();
    if (std::from_chars(length.data(), end, shape.emplace_back()).ptr != end || shape.back() < 1) {
      throw refuse("write a shape as 64x1x28x28, and a type after it as :int64");
    }
  }
  const auto options = at::TensorOptions(type->second).device(device);
  return at::isFloatingType(type->second) ? at::randn(shape, options) : at::zeros(shape, options);
}

using Members = std::initializer_list<std::pair<const char*, std::string>>;

/// This is compiled on users' machines, which may have no JSON library.
std::string json_object(Members members) {
  std::string text;
  for (const auto& [name, value] : members)
    text += c10::str(text.empty() ? "" : ", ", '"', name, "\": ", value);
  return "{" + text + "}";
}

std::string json_of(const looptap::InspectedModule& module);

template <class Value>
std::string json_of(const Value& value) {
  std::string text;
  if constexpr (std::is_floating_point_v<Value>) {
    looptap::append_json_float(text, value);
  } else if constexpr (std::is_integral_v<Value>) {
    looptap::append_json_int(text, value);
  } else if constexpr (std::is_same_v<Value, std::string>) {
    looptap::append_json_string(text, value);
  } else {
    for (const auto& item : value) text += (text.empty() ? "" : ", ") + json_of(item);
    text = "[" + text + "]";
  }
  return text;
}

std::string json_of(const looptap::InspectedModule& module) {
  return "\n  " + json_object({{"path", json_of(module.path)},
                               {"type", json_of(module.type)},
                               {"depth", json_of(module.depth)},
                               {"calls", json_of(module.calls)},
                               {"total_seconds", json_of(module.total_seconds)},
                               {"self_seconds", json_of(module.self_seconds)},
                               {"backward_seconds", json_of(module.backward_seconds)},
                               {"parameters", json_of(module.parameters)},
                               {"children", json_of(module.children)},
                               {"parameter_dtypes", json_of(module.parameter_dtypes)},
                               {"inputs", json_of(module.inputs)},
                               {"outputs", json_of(module.outputs)}});
}

std::string as_json(const looptap::Inspection& all) {
  return json_object({{"iterations", json_of(all.iterations)},
                      {"total_seconds", json_of(all.total_seconds)},
                      {"backward_seconds", json_of(all.backward_seconds)},
                      {"modules", json_of(all.modules)}});
}

torch::jit::Module load_model(const std::string& file, at::Device device) {
  try {
    return torch::jit::load(file, device);
  } catch (const c10::Error& error) {
    const std::string reason = error.what_without_backtrace();
    throw looptap::ConfigError(file +
                               ": it is no TorchScript model; save one with "
                               "torch.jit.script(model).save(path). LibTorch says: " +
                               reason.substr(0, reason.find('\n')));
  }
}

void inspect(const std::string& file, const Request& request) {
  const auto number = [&](const char* key) { return std::stoll(request.at(key).at(0)); };
  const at::Device device(request.at("device").at(0));
  looptap::Sample sample;
  for (const std::string& input : request.at("input")) sample.push_back(make_input(input, device));
  torch::jit::Module model = load_model(file, device);
  // With TorchScript's optimiser on, the first iterations would time it, and the later ones would
  // run another graph.
  const torch::jit::GraphOptimizerEnabledGuard unoptimised(false);
  const looptap::Inspection inspection =
      looptap::inspect(model, std::vector<looptap::Sample>{sample},
                       {.number_of_iterations = number("iterations"),
                        .warmup_iterations = number("warmup"),
                        .min_depth = number("min_depth"),
                        .max_depth = number("max_depth"),
                        .backward = number("backward") != 0});
  const std::string text = number("json") != 0 ? as_json(inspection) + "\n" : inspection.describe();
  std::fputs(text.c_str(), stdout);
}

int fail(const char* message, int status) {
  std::fprintf(stderr, "looptap: error: %s\n", message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 3) return fail("run this as `looptap inspect`", 2);
    Request request;
    for (const std::string& word : std::vector<std::string>(argv + 2, argv + argc))
      request[word.substr(0, word.find('='))].push_back(word.substr(word.find('=') + 1));
    inspect(argv[1], request);
  } catch (const looptap::Error& error) {
    return fail(error.what(), 2);
  } catch (const c10::Error& error) {
    return fail(error.what_without_backtrace(), 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
  return 0;
}
