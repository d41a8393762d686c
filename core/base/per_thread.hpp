#pragma once

namespace looptap::base {

/// The calling thread's own T. When the thread ends, it is set back to T() and stays usable: the
/// main thread goes on to run static destructors, which may still use tensors or close a run.
template <class T>
T& per_thread() {
  struct Holder {
    Holder() : value() {}
    Holder(const Holder&) = delete;
    Holder& operator=(const Holder&) = delete;
    ~Holder() { value = T(); }

    union {
      T value;
    };
  };
  [[gnu::tls_model("initial-exec")]] static constinit thread_local T* known = nullptr;
  if (known != nullptr) return *known;
  thread_local Holder holder;
  return *(known = &holder.value);
}

}  // namespace looptap::base
