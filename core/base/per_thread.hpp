#pragma once

#include <utility>

namespace looptap::base {

/// The calling thread's own T. It is made again if it is used after the thread has ended: the main
/// thread goes on to run static destructors, which may still use tensors or close a run.
template <class T>
T& per_thread() {
  // On the heap, since a library that is loaded with dlopen has little room for such variables.
  [[gnu::tls_model("initial-exec")]] static constinit thread_local T* known = nullptr;
  if (known != nullptr) return *known;
  struct Owner {
    Owner() = default;
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    ~Owner() { delete std::exchange(known, nullptr); }
  };
  thread_local const Owner owner;
  return *(known = new T());
}

}  // namespace looptap::base
