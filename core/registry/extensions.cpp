#include "registry/extensions.hpp"

#include <fmt/format.h>
#include <looptap/abi.h>

#include <atomic>
#include <looptap/run/libtorch.hpp>

namespace looptap {
namespace {

constinit std::atomic<const char*> program_libtorch{nullptr};

std::string_view libtorch_version(std::string_view id) { return id.substr(id.find('/') + 1); }

}  // namespace

bool detail::declare_libtorch(const char* extension_id) noexcept {
  program_libtorch = extension_id;
  return true;
}

bool registry::depends_on_program(const std::string& id) {
  return id.starts_with(LOOPTAP_LIBTORCH_PREFIX);
}

std::string registry::extension_problem(const std::string& id) {
  if (id == LOOPTAP_TRACE_SOURCE) return "";
  if (!depends_on_program(id)) {
    return fmt::format("it needs the extension '{}', which this looptap lacks; upgrade looptap",
                       id);
  }
  const char* ours = program_libtorch;
  if (ours == nullptr) {
    return fmt::format(
        "it needs LibTorch {}, and this program declares none; include <looptap/torch.hpp> and "
        "link looptap::torch",
        libtorch_version(id));
  }
  if (id == ours) return "";
  return fmt::format(
      "it was built against LibTorch {}, and this program uses LibTorch {}; rebuild it against the "
      "program's",
      libtorch_version(id), libtorch_version(ours));
}

}  // namespace looptap
