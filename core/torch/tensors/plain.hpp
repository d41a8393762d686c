// Lets looptap look at the program's tensors without disturbing the program.
#pragma once

#include <ATen/core/TensorBase.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <optional>

namespace looptap {

/// False for a compiler's stand-in, a sharded tensor or one inside vmap. Its values are not where
/// it seems to have them, and an operator on it may run the script's code or wait for other ranks.
inline bool is_plain(const at::TensorBase& tensor) {
  c10::DispatchKeySet wrappers({c10::DispatchKey::Python, c10::DispatchKey::Functionalize,
                                c10::DispatchKey::FuncTorchBatched,
                                c10::DispatchKey::FuncTorchGradWrapper, c10::DispatchKey::Batched});
  return (tensor.key_set().raw_repr() & wrappers.raw_repr()) == 0;
}

/// In any of the sparse layouts.
inline bool is_sparse(const at::TensorBase& tensor) {
  const at::Layout layout = tensor.layout();
  return layout == at::kSparse || layout == at::kSparseCsr || layout == at::kSparseCsc ||
         layout == at::kSparseBsr || layout == at::kSparseBsc;
}

inline const c10::StorageImpl* storage_of(const at::TensorBase& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

/// A tensor of an unusual kind may refuse to be looked at, and memory may run out. Neither failure
/// must reach the program.
template <class Body>
void without_failing(const Body& body) noexcept {
  try {
    body();
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): looptap then only knows less
  }
}

/// While it lives, operators record no gradients, are not scanned for NaNs, and are hidden from the
/// program's profiler and dispatch modes, which may count or replay them.
class OwnOperators {
 public:
  OwnOperators() {
    ++depth;
    if (!Modes::any_modes_set()) return;
    before_ = Modes::get_state();
    Modes::set_state({});
  }
  OwnOperators(const OwnOperators&) = delete;
  OwnOperators& operator=(const OwnOperators&) = delete;
  ~OwnOperators() {
    --depth;
    if (before_) Modes::set_state(std::move(*before_));
  }
  static bool are_running() { return depth > 0; }

 private:
  using Modes = c10::impl::TorchDispatchModeTLS;
  static inline constinit thread_local int depth = 0;
  c10::NoGradGuard no_grad_;
  at::DisableRecordFunctionGuard unrecorded_;
  std::optional<Modes> before_;
};

}  // namespace looptap
