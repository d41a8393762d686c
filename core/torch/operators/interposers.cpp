// Notices that the program turns to LibTorch's profiler, so that looptap can leave it first.
#include "bridge/interpreter.hpp"
#include "torch/interpose/signature.hpp"
#include "torch/operators/kineto.hpp"

namespace looptap::operators {

using torch::profiler::impl::ProfilerConfig;
using torch::profiler::impl::ProfilerState;
using torch::profiler::impl::ProfilerStateBase;

/// The legacy, NVTX and ITT profilers have no step of preparing, and stay on their own thread.
static void give_way_to(ProfilerState state) {
  KinetoSession::give_way(state == ProfilerState::KINETO ||
                          state == ProfilerState::KINETO_GPU_FALLBACK ||
                          state == ProfilerState::KINETO_PRIVATEUSE1_FALLBACK);
}

// An argument that is only passed on is declared as the address that it is in the ABI.
#define LOOPTAP_CONFIG_AND_ACTIVITIES \
  "ERKNS_8profiler4impl14ProfilerConfigERKSt3setINS3_12ActivityTypeESt4lessIS8_ESaIS8_EE"

LOOPTAP_INTERPOSE("_ZN5torch8autograd8profiler15prepareProfiler" LOOPTAP_CONFIG_AND_ACTIVITIES,
                  void, prepare_profiler, const ProfilerConfig* config, const void* activities) {
  give_way_to(config->state);
  real_prepare_profiler()(config, activities);
}

// Newer releases of LibTorch take a filter too.
LOOPTAP_INTERPOSE(
    "_ZN5torch8autograd8profiler15prepareProfiler" LOOPTAP_CONFIG_AND_ACTIVITIES
    "RKSt13unordered_mapIS8_St13unordered_setINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES"
    "t4hashISM_ESt8equal_toISM_ESaISM_EESN_IS8_ESP_IS8_ESaISt4pairIKS8_SS_EEE",
    void, prepare_filtered, const ProfilerConfig* config, const void* activities,
    const void* filter) {
  give_way_to(config->state);
  real_prepare_filtered()(config, activities, filter);
}

LOOPTAP_INTERPOSE("_ZN5torch8autograd8profiler14enableProfiler" LOOPTAP_CONFIG_AND_ACTIVITIES
                  "RKSt13unordered_setIN2at11RecordScopeESt4hashISH_ESt8equal_toISH_ESaISH_EE",
                  void, enable_profiler, const ProfilerConfig* config, const void* activities,
                  const void* scopes) {
  give_way_to(config->state);
  real_enable_profiler()(config, activities, scopes);
}

LOOPTAP_INTERPOSE(
    "_ZN5torch8autograd8profiler20enableProfilerLegacyERKNS_8profiler4impl14ProfilerConfigE", void,
    enable_legacy_profiler, const ProfilerConfig* config) {
  give_way_to(config->state);
  real_enable_legacy_profiler()(config);
}

// Python took the addresses of the functions above before looptap was loaded. But it makes a new
// config for each call of them.
LOOPTAP_INTERPOSE(
    "_ZN5torch8profiler4impl14ProfilerConfigC1ENS1_13ProfilerStateEbbbbbNS1_18ExperimentalConfigENS"
    "t7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    void, construct_config, ProfilerConfig* self, ProfilerState state, bool shapes, bool memory,
    bool stack, bool flops, bool modules, void* experimental, void* trace_id) {
  if (bridge::interpreter() != nullptr && state != ProfilerState::Disabled) give_way_to(state);
  real_construct_config()(self, state, shapes, memory, stack, flops, modules, experimental,
                          trace_id);
}

// Every kind of profiler calls this as it starts.
LOOPTAP_INTERPOSE("_ZN5torch8profiler4impl17ProfilerStateBase4pushEOSt10shared_ptrIS2_E", void,
                  push_state, std::shared_ptr<ProfilerStateBase>&& state) {
  if (state) KinetoSession::see_start(state);
  real_push_state()(std::move(state));
}

}  // namespace looptap::operators
