#pragma once

#include <utility>

namespace looptap::interpose {

/// The calling thread's innermost module that is built in or has a LOOPTAP_FORWARD line, or null.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local const void* running_module =
    nullptr;

/// For a call that takes a shortcut, and so has no ObservedCall to set that.
class RunningModule {
 public:
  explicit RunningModule(const void* module) : outer_(std::exchange(running_module, module)) {}
  RunningModule(const RunningModule&) = delete;
  RunningModule& operator=(const RunningModule&) = delete;
  ~RunningModule() { running_module = outer_; }

 private:
  const void* outer_;
};

}  // namespace looptap::interpose
