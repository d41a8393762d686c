#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <looptap/plugin/text.hpp>
#include <nlohmann/json.hpp>

#include "base/float_flags.hpp"
#include "base/nvml.hpp"
#include "cli/libtorch/binding.hpp"
#include "cli/libtorch/compiler.hpp"
#include "cli/libtorch/program.hpp"
#include "cli/python.hpp"
#include "cli/shared.hpp"
#include "registry/catalog.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;

struct Examination {
  Json found = Json::object();
  std::vector<std::string> obstacles;

  /// What it throws is an obstacle.
  template <class Check>
  void check(const Check& body) {
    try {
      body();
    } catch (const ConfigError& error) {
      obstacles.emplace_back(error.what());
    }
  }
};

std::optional<LibTorch> examine_target(const std::string& target, Json& found) {
  if (fs::is_directory(target)) return libtorch_in(target);
  const fs::path file =
      find_on_path(fs::is_regular_file(target) ? fs::absolute(target).string() : target);
  if (file.empty())
    throw ConfigError(target + " is neither a program nor a folder; check its path");
  found["program"] = file.lexically_normal().string();
  if (is_python(file)) {
    require_observable({file});
    return libtorch_in(torch_of(file));
  }
  const ProgramLinks links = links_of(file);
  if (links.has_looptap) {
    found["binding"] = "none is needed, since the program links looptap";
    return std::nullopt;
  }
  if (!links.libtorch) {
    throw ConfigError(target +
                      " links neither LibTorch nor looptap. If it starts the program that "
                      "trains, examine that one, and use `looptap run --children`");
  }
  return links.libtorch;
}

void examine_cache(Examination& examination) {
  fs::path nearest = cache_folder();
  for (std::error_code missing; !fs::exists(nearest, missing) && nearest.has_relative_path();)
    nearest = nearest.parent_path();
  if (!fs::is_directory(nearest) || access(nearest.c_str(), W_OK) != 0) {
    examination.obstacles.push_back("the cache " + cache_folder().string() +
                                    " cannot be written; set LOOPTAP_CACHE_DIR to another folder");
  }
}

/// Whether it has yet to be built.
bool examine_binding(const LibTorch& libtorch, Examination& examination) {
  Json& found = examination.found;
  found["libtorch"] = libtorch.library.string();
  found["version"] = libtorch.version.empty() ? "not known" : libtorch.version;
  found["headers"] = libtorch.headers.empty() ? "not found" : libtorch.headers.string();
  const std::optional<fs::path> binding = find_binding(libtorch, Binding::preload);
  found["binding"] =
      binding ? binding->string() : "not built yet; the first run builds it, and so does --build";
  if (!binding) examination.check([&] { require_supported(libtorch); });
  return !binding;
}

std::string state_of_light_steps() {
  if (!base::has_float_flags())
    return "none with the `nan` hook: this processor or emulator does not flag overflows";
  static void (*const in_sealed_page)(Examination&) = examine_cache;
  const auto address = reinterpret_cast<std::uintptr_t>(&in_sealed_page);
  void* page =
      reinterpret_cast<void*>(address - (address % getpagesize()));  // NOLINT(*-int-to-ptr)
  if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) {
    return "dearer, and none with the `nan` hook on several threads: the system does not let a "
           "process write its libraries' tables of addresses";
  }
  mprotect(page, 1, PROT_READ);
  return "available on the CPU";
}

void examine_machine(Examination& examination) {
  examination.found["light_steps"] = state_of_light_steps();
  const base::Nvml nvml;
  examination.found["gpus"] =
      nvml.problem().empty() ? std::to_string(nvml.read().size()) : "none: " + nvml.problem();
  config::Diagnostics diagnostics;
  examination.found["plugins"] = std::to_string(registry::Catalog({}).all(diagnostics).size());
  for (const std::string& warning : diagnostics.warnings())
    examination.obstacles.push_back(warning);
}

}  // namespace

bool doctor(const std::string& target, bool builds, bool json) {
  Examination examination;
  Json& found = examination.found;
  found["looptap"] =
      fmt::format("{}, in {}", LOOPTAP_VERSION, base::library_folder().parent_path().string());
  std::optional<LibTorch> libtorch;
  if (!target.empty()) examination.check([&] { libtorch = examine_target(target, found); });
  const bool must_build = libtorch ? examine_binding(*libtorch, examination)
                                   : target.empty() && !fs::exists(prebuilt(Binding::preload));

  const std::optional<Compiler> compiler = find_compiler();
  found["compiler"] = compiler ? compiler->version : "none";
  found["cache"] = cache_folder().string();
  if (must_build) {
    if (std::string problem = compiler_problem(compiler); !problem.empty())
      examination.obstacles.push_back(std::move(problem));
    examine_cache(examination);
  }
  if (builds && libtorch && examination.obstacles.empty())
    examination.check(
        [&] { found["binding"] = require_binding(*libtorch, Binding::preload).string(); });
  examine_machine(examination);

  if (json) {
    found["obstacles"] = examination.obstacles;
    print_json(found);
  } else {
    for (const auto& [name, value] : found.items())
      fmt::print("{:<11} {}\n", name, printable(value.get<std::string>()));
    fmt::print("\n{}", examination.obstacles.empty() ? "Nothing stands in the way.\n" : "");
    for (const std::string& obstacle : examination.obstacles) fmt::print("- {}\n", obstacle);
  }
  return examination.obstacles.empty();
}

}  // namespace looptap::cli
