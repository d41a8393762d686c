// How looptap/torch.hpp tells the core, which links no LibTorch, about the program's. Not for
// direct use.
#pragma once

#include <looptap/abi.h>

#include <looptap/run/error.hpp>
#include <memory>
#include <string>

namespace looptap {
class Run;
}

namespace looptap::detail {

/// `extension_id` is the program's LOOPTAP_LIBTORCH, and must be a literal.
LOOPTAP_API bool declare_libtorch(const char* extension_id) noexcept;

/// What looptap::watch was given.
class LOOPTAP_API Watched {
 public:
  virtual ~Watched() = default;
  virtual void visit_parameters(looptap_tensor_fn visit, void* user) const = 0;
  /// When the next step's action is known.
  virtual void end_step() = 0;
  /// Returns what the user should know, or "".
  virtual std::string close() = 0;
};

LOOPTAP_API std::unique_ptr<Watched>& watched_by(Run& run);
LOOPTAP_API bool wants_module_spans(const Run& run);

}  // namespace looptap::detail
