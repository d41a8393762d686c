// LibTorch's own profiler, used as its documentation says.
#pragma once

#include <torch/csrc/autograd/profiler_kineto.h>

namespace bench {

inline void start_kineto(const std::unordered_set<at::RecordScope>& scopes = {}) {
  namespace impl = torch::profiler::impl;
  const impl::ProfilerConfig config(impl::ProfilerState::KINETO);
  torch::autograd::profiler::prepareProfiler(config, {impl::ActivityType::CPU});
  torch::autograd::profiler::enableProfiler(config, {impl::ActivityType::CPU}, scopes);
}

inline auto stop_kineto() { return torch::autograd::profiler::disableProfiler(); }

}  // namespace bench
