#include "registry/extensions.hpp"

#include <fmt/format.h>
#include <looptap/abi.h>

#include <atomic>

#include "bridge/framework.hpp"
#include "bridge/interpreter.hpp"
#include "registry/python/descriptors.hpp"

namespace looptap {
namespace {

constinit std::atomic<const bridge::LibTorch*> declared_libtorch{nullptr};

std::string_view libtorch_version(std::string_view id) { return id.substr(id.find('/') + 1); }

}  // namespace

void bridge::declare(const LibTorch& libtorch) noexcept { declared_libtorch = &libtorch; }

const bridge::LibTorch* bridge::program_libtorch() { return declared_libtorch; }

bool registry::depends_on_program(const std::string& id) {
  return id.starts_with(LOOPTAP_LIBTORCH_PREFIX) || id == LOOPTAP_TENSORS || id == LOOPTAP_STATE ||
         id == LOOPTAP_MEMORY || id == LOOPTAP_OPERATORS || id == LOOPTAP_SETTINGS ||
         id == python::python_loop;
}

std::string registry::extension_problem(const std::string& id) {
  if (id == LOOPTAP_TRACE_SOURCE || id == LOOPTAP_FILES || id == LOOPTAP_GPUS ||
      id == LOOPTAP_STACKS || id == LOOPTAP_FLIGHT || id == LOOPTAP_OUTPUT)
    return "";
  if (id == python::python_loop) {
    return bridge::interpreter() != nullptr
               ? ""
               : "a schedule or a callback in Python needs a Python loop, and this program is C++; "
                 "write it in C++, starting from `looptap new-plugin`";
  }
  if (!depends_on_program(id)) {
    return fmt::format("it needs the extension '{}', which this looptap lacks; upgrade looptap",
                       id);
  }
  const bool takes_any = !id.starts_with(LOOPTAP_LIBTORCH_PREFIX);
  if (bridge::program_libtorch() == nullptr) {
    return fmt::format(
        "it needs LibTorch{}, and this program declares none; include <looptap/torch.hpp> and "
        "link looptap::torch",
        takes_any ? "" : fmt::format(" {}", libtorch_version(id)));
  }
  const char* ours = bridge::program_libtorch()->extension_id;
  if (takes_any || id == ours) return "";
  return fmt::format(
      "it was built against LibTorch {}, and this program uses LibTorch {}; rebuild it against the "
      "program's",
      libtorch_version(id), libtorch_version(ours));
}

}  // namespace looptap
