#include "torch/operators/kineto.hpp"

#include <ATen/DeviceAccelerator.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace looptap::operators {
namespace {

namespace impl = torch::profiler::impl;
namespace profiler = torch::autograd::profiler;

// LibTorch has one profiler for the process, and a second start discards the first one's events.
struct Users {
  std::mutex mutex;
  std::condition_variable session_ended;
  KinetoSession* session = nullptr;
  int requests = 0;  // the program's calls to prepare and to start, since its profiler last started
  bool has_had_session = false;  // since then too
  std::weak_ptr<impl::ProfilerStateBase> programs_profiler;
};

Users& users() {
  static auto* const instance = new Users;  // never freed: a run may close during exit()
  return *instance;
}

constinit thread_local bool is_own_call = false;

/// Locks users(). While it lives, this thread's calls of the profiler are not the program's.
struct OwnCalls {
  OwnCalls() { is_own_call = true; }
  OwnCalls(const OwnCalls&) = delete;
  OwnCalls& operator=(const OwnCalls&) = delete;
  ~OwnCalls() { is_own_call = false; }

  std::unique_lock<std::mutex> lock{users().mutex};
};

// Kineto prints a line at every start and stop, unless this is set when it first runs.
constexpr const char* log_level = "KINETO_LOG_LEVEL";
constinit std::atomic<bool> has_set_log_level{false};

void restore_log_level() {
  if (has_set_log_level.exchange(false)) unsetenv(log_level);
}

struct InUse : std::runtime_error {
  using std::runtime_error::runtime_error;
};
constexpr const char* taken_by_program = "the program has started its own profiler";

template <class Config>
bool ask_for_all_threads(Config& config) {
  if constexpr (requires { config.profile_all_threads; }) {
    config.profile_all_threads = true;
    return true;
  } else {
    return false;
  }
}

template <class State>
std::shared_ptr<c10::DebugInfoBase> global_state() {
  if constexpr (requires { State::getGlobal(); }) {
    return State::getGlobal();
  } else {
    return {State::get(true), [](State*) {}};  // older releases only lend it
  }
}

impl::ProfilerConfig make_config(KinetoOptions options) {
  // It counts flops only from recorded shapes. Its own with_stack does nothing in C++.
  impl::ProfilerConfig config(impl::ProfilerState::KINETO, (options.shapes | options.flops) != 0,
                              options.memory != 0, false, options.flops != 0);
  ask_for_all_threads(config.experimental_config);
  return config;
}

std::set<impl::ActivityType> activities() {
  std::set<impl::ActivityType> all{impl::ActivityType::CPU};
  if (at::detail::getCUDAHooks().hasCUDA()) all.insert(impl::ActivityType::CUDA);
  return all;
}

/// A kernel that is still queued when the profiler stops is lost.
void wait_for_gpus() {
  const at::CUDAHooksInterface& cuda = at::detail::getCUDAHooks();
  for (at::DeviceIndex gpu = 0; cuda.hasCUDA() && gpu < cuda.deviceCount(); ++gpu) {
    if (cuda.hasPrimaryContext(gpu)) at::accelerator::synchronizeDevice(gpu);
  }
}

/// Saving a GPU's events reads tables of Kineto's that preparing and stopping the next window
/// change.
std::unique_lock<std::mutex> lock_gpu_tables() {
  static auto* const mutex = new std::mutex;  // never freed: a run may close during exit()
  return at::detail::getCUDAHooks().hasCUDA() ? std::unique_lock(*mutex)
                                              : std::unique_lock<std::mutex>();
}

// LibTorch's profiler holds every event in memory and does not say how many it has. A callback for
// each operator would slow the step, so one operator in a thousand is counted.
constexpr std::int64_t operators_per_sample = 1000;
constinit std::atomic<std::int64_t> samples_left{0};

std::unique_ptr<at::ObserverContext> count_sample(const at::RecordFunction& /*call*/) {
  using enum impl::ActivityType;
  // LibTorch prints a warning unless every kind of device is named.
  if (samples_left.fetch_sub(1) == 1) profiler::toggleCollectionDynamic(false, {CPU, CUDA, XPU});
  return nullptr;
}

}  // namespace

class KinetoSession::Running {
 public:
  explicit Running(KinetoOptions options) {
    profiler::enableProfiler(make_config(options), activities());
    samples_left = std::max<std::int64_t>(options.max_operators / operators_per_sample, 1);
    const auto counter =
        at::RecordFunctionCallback(count_sample).samplingProb(1.0 / operators_per_sample);
    counter_ =
        covers_all_threads() ? at::addGlobalCallback(counter) : at::addThreadLocalCallback(counter);
    // The allocator reports only to a thread-local profiler, so the global one is installed as this
    // thread's too.
    if (options.memory != 0 && !c10::memoryProfilingEnabled()) {
      allocations_.emplace(c10::DebugInfoKind::PROFILER_STATE,
                           global_state<impl::ProfilerStateBase>());
    }
  }

  /// On the thread that started it. Returns null if the profiler could not be stopped. Later calls
  /// return the same result.
  std::shared_ptr<KinetoResult> stop() noexcept {
    if (counter_ != 0) at::removeCallback(std::exchange(counter_, 0));
    allocations_.reset();
    disable();
    return result_;
  }

  /// Another thread can do only a part of stop(), and none where the profiler is thread-local.
  void stop_from_other_thread() noexcept {
    samples_left = INT64_MAX;
    is_superseded_ = true;
    if (covers_all_threads()) disable();
  }

 private:
  void disable() noexcept {
    std::call_once(stopped_, [this] {
      try {
        if (is_superseded_ && !covers_all_threads()) {
          // The trace that Kineto holds is the program's by now.
          if (const auto state = impl::ProfilerStateBase::pop(false)) state->removeCallback();
          return;
        }
        wait_for_gpus();
        const auto lock = lock_gpu_tables();
        result_ = profiler::disableProfiler();
      } catch (const std::exception&) {
        result_ = nullptr;
      }
      // If somebody else has stopped it, this is an empty result whose save() crashes.
      if (result_ && result_->trace_start_ns() == 0) result_ = nullptr;
    });
  }

  std::atomic<bool> is_superseded_{false};
  at::CallbackHandle counter_ = 0;
  std::optional<c10::DebugInfoGuard> allocations_;
  std::once_flag stopped_;
  std::shared_ptr<KinetoResult> result_;
};

void save(KinetoResult& result, const char* file) {
  const auto lock = lock_gpu_tables();
  result.save(file);
}

KinetoSession::KinetoSession(KinetoOptions options) : options_(options) {
  const OwnCalls own;
  Users& all = users();
  // A script's profiler may have started before looptap was loaded, so LibTorch is asked too.
  if (all.session != nullptr || all.requests > 0 || !all.programs_profiler.expired() ||
      impl::profilerEnabled() || profiler::isProfilerEnabledInMainThread() ||
      global_state<impl::ProfilerStateBase>()) {
    throw InUse("LibTorch's profiler is in use already, by the program or another run");
  }
  all.has_had_session = true;
  const auto lock = lock_gpu_tables();
  const auto restores = c10::make_scope_exit(restore_log_level);
  profiler::prepareProfiler(make_config(options_), activities());
  all.session = this;
}

KinetoSession::~KinetoSession() {
  const OwnCalls own;
  end();
  if (users().session == this) users().session = nullptr;
}

KinetoSession::Running& KinetoSession::running() {
  if (!running_) running_ = std::make_shared<Running>(options_);
  return *running_;
}

void KinetoSession::end() {
  if (users().session != this) return;
  if (has_given_way_ && running_ && thread_ != std::this_thread::get_id())
    return running_->stop_from_other_thread();
  try {
    running().stop();                // starting and stopping is the one way to undo preparing
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is not running, then
  }
  users().session = nullptr;
  users().session_ended.notify_all();
}

void KinetoSession::give_way(bool needs_kineto) {
  if (is_own_call) return;
  OwnCalls own;
  Users& all = users();
  if (needs_kineto) ++all.requests;
  if (all.session == nullptr) return;
  const bool is_news = !std::exchange(all.session->has_given_way_, true);
  // The session's thread does this best, between two operators. But it may be waiting for this one.
  if (is_news && all.session->running_ && all.session->thread_ != std::this_thread::get_id())
    all.session_ended.wait_for(own.lock, std::chrono::seconds(1), [&] { return !all.session; });
  if (all.session != nullptr) all.session->end();
}

void KinetoSession::see_start(const std::shared_ptr<impl::ProfilerStateBase>& state) {
  if (is_own_call) return;
  const OwnCalls own;
  Users& all = users();
  all.programs_profiler = state;
  // A script may have prepared its profiler before looptap was loaded, which a session has undone.
  const bool was_seen_preparing = std::exchange(all.requests, 0) > 1;
  if (std::exchange(all.has_had_session, false) && !was_seen_preparing &&
      state->config().state == impl::ProfilerState::KINETO)
    profiler::prepareProfiler(state->config(), activities());
}

void KinetoSession::poll() {
  const OwnCalls own;
  if (has_given_way_) end();
}

void KinetoSession::start() {
  const OwnCalls own;
  if (has_given_way_) throw InUse(taken_by_program);
  thread_ = std::this_thread::get_id();
  running();
  // exit() destroys LibTorch's thread-local state before it lets the run close.
  struct StopWithThread {
    std::weak_ptr<Running> running;
    ~StopWithThread() {
      if (const auto alive = running.lock()) alive->stop();
    }
  };
  thread_local StopWithThread stopper;
  stopper.running = running_;
}

bool KinetoSession::is_full() const {
  const OwnCalls own;
  return running_ && samples_left <= 0;
}

bool KinetoSession::has_dropped_gpu() {
  static const auto ask = reinterpret_cast<bool (*)()>(
      dlsym(RTLD_DEFAULT, "_ZN5torch8autograd8profiler15isKinetoStoppedEv"));
  return ask != nullptr && ask();
}

std::shared_ptr<KinetoResult> KinetoSession::stop() {
  const OwnCalls own;
  end();
  if (has_given_way_) throw InUse(taken_by_program);
  std::shared_ptr<KinetoResult> result = running_ ? running_->stop() : nullptr;
  if (!result) throw std::runtime_error("something else stopped LibTorch's profiler");
  return result;
}

void KinetoSession::initialise(KinetoOptions options) {
  if (std::getenv(log_level) == nullptr) has_set_log_level = setenv(log_level, "6", 0) == 0;
  // A session starts the driver, which the program may want to set up first, or to fork before. It
  // also attaches CUPTI, which then slows every kernel. So that waits for the first window.
  if (at::accelerator::getAccelerator(false)) return;
  const auto restores = c10::make_scope_exit(restore_log_level);
  try {
    KinetoSession(options).stop();
  } catch (const InUse&) {  // NOLINT(bugprone-empty-catch): whoever uses it has set it up
  }
}

bool KinetoSession::covers_all_threads() {
  static const bool does = [] {
    impl::ExperimentalConfig config;
    return ask_for_all_threads(config);
  }();
  return does;
}

}  // namespace looptap::operators
