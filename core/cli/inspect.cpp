#include <nlohmann/json.hpp>

#include "cli/shared.hpp"
#include "registry/catalog.hpp"

namespace looptap::cli {

// This command links no LibTorch, so it hands over to a program that does.
void inspect(const InspectArgs& args, bool json) {
  const std::filesystem::path companion =
      registry::library_folder() / "looptap" / "looptap-inspect";
  if (!std::filesystem::exists(companion)) {
    throw ConfigError("this looptap was built without LibTorch, and so lacks " +
                      companion.string());
  }
  const Json request{{"inputs", args.inputs},          {"device", args.device},
                     {"iterations", args.iterations},  {"warmup", args.warmup},
                     {"min_depth", args.min_depth},    {"max_depth", args.max_depth},
                     {"backward", !args.forward_only}, {"json", json}};
  exec_program(
      {companion, args.model, request.dump(-1, ' ', false, Json::error_handler_t::replace)});
}

}  // namespace looptap::cli
