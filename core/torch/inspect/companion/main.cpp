// The half of `looptap inspect` that needs LibTorch: looptap-inspect MODEL REQUEST_AS_JSON.
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <charconv>
#include <cstdio>
#include <looptap/run/error.hpp>
#include <looptap/torch/inspect.hpp>
#include <nlohmann/json.hpp>
#include <sstream>

namespace {

using Json = nlohmann::ordered_json;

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

Json as_json(const looptap::Inspection& inspection) {
  Json modules = Json::array();
  for (const looptap::InspectedModule& module : inspection.modules) {
    modules.push_back({{"path", module.path},
                       {"type", module.type},
                       {"depth", module.depth},
                       {"calls", module.calls},
                       {"total_seconds", module.total_seconds},
                       {"self_seconds", module.self_seconds},
                       {"backward_seconds", module.backward_seconds},
                       {"parameters", module.parameters},
                       {"children", module.children},
                       {"parameter_dtypes", module.parameter_dtypes},
                       {"inputs", module.inputs},
                       {"outputs", module.outputs}});
  }
  return {{"iterations", inspection.iterations},
          {"total_seconds", inspection.total_seconds},
          {"backward_seconds", inspection.backward_seconds},
          {"modules", modules}};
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

void inspect(const std::string& file, const Json& request) {
  const at::Device device(request.at("device").get<std::string>());
  looptap::Sample sample;
  for (const Json& input : request.at("inputs")) sample.push_back(make_input(input, device));
  torch::jit::Module model = load_model(file, device);
  // With TorchScript's optimiser on, the first iterations would time it, and the later ones would
  // run another graph.
  const torch::jit::GraphOptimizerEnabledGuard unoptimised(false);
  const looptap::Inspection inspection =
      looptap::inspect(model, std::vector<looptap::Sample>{sample},
                       {.number_of_iterations = request.at("iterations"),
                        .warmup_iterations = request.at("warmup"),
                        .min_depth = request.at("min_depth"),
                        .max_depth = request.at("max_depth"),
                        .backward = request.at("backward")});
  const std::string text =
      request.at("json") ? as_json(inspection).dump(2) + "\n" : inspection.describe();
  std::fputs(text.c_str(), stdout);
}

int fail(const char* message, int status) {
  std::fprintf(stderr, "looptap: error: %s\n", message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) return fail("run this as `looptap inspect`", 2);
    inspect(argv[1], Json::parse(argv[2]));
  } catch (const looptap::Error& error) {
    return fail(error.what(), 2);
  } catch (const c10::Error& error) {
    return fail(error.what_without_backtrace(), 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
  return 0;
}
