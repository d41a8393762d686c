#include "torch/infer/inferred_loop.hpp"

#include <torch/csrc/autograd/graph_task.h>

#include "torch/infer/observer.hpp"
#include "torch/interpose/signature.hpp"

namespace looptap::infer {
namespace {

/// The latest run whose steps are inferred, for a thread that begins to train.
struct OpenLoop {
  std::mutex mutex;
  std::shared_ptr<InferredLoop> loop;
};

OpenLoop& open_loop() {
  static auto* const instance = new OpenLoop;  // never freed: a run may close during exit()
  return *instance;
}
constinit std::atomic<bool> has_open_loop{false};
constinit std::atomic<bool> has_unclaimed{false};
constinit std::atomic<bool> may_count_calls{false};

}  // namespace

InferredLoop::InferredLoop(Run& run, WatchList& watched)
    : split(bridge::of(run).time_split()), run(run), session(bridge::of(run)), watched(watched) {}

std::shared_ptr<InferredLoop> InferredLoop::attach(Run& run, WatchList& watched) {
  auto loop = std::make_shared<InferredLoop>(run, watched);
  ++detail::hook_count;
  observe_loops();
  if (loop->session.settings().counts_cycles) {
    interpose::HookTime::is_wanted = true;
    loop->split.meter_hooks(interpose::HookTime::take);
  }
  static std::once_flag once;
  std::call_once(once, pthread_atfork, nullptr, nullptr, [] {
    mine = nullptr;
    has_open_loop = has_unclaimed = may_count_calls = false;
    std::construct_at(&open_loop().mutex);
  });
  // A program that may yet call step() must find the position where it left it.
  if (interpose::is_linked && interpose::program_calls("_ZN7looptap3Run4stepEv")) return loop;
  loop->session.infer_steps();
  // A checkpoint is restored as the first step begins, so that must be a step of training.
  may_count_calls = !loop->session.settings().has_checkpoints &&
                    !(interpose::is_linked && interpose::program_calls("_ZNK2at6Tensor9_backward"));
  if (may_count_calls) loop->steps.calls.allow();
  const std::scoped_lock lock(open_loop().mutex);
  open_loop().loop = loop;
  has_open_loop = has_unclaimed = true;
  return loop;
}

bool InferredLoop::is_unclaimed() { return has_unclaimed.load(std::memory_order_relaxed); }

InferredLoop::Held InferredLoop::of_training_thread(TrainingCall call) {
  if ((is_loop_thread() && !is_unclaimed()) || !has_open_loop.load(std::memory_order_relaxed))
    return of_this_thread();
  std::unique_lock lock(open_loop().mutex);
  const std::shared_ptr<InferredLoop> loop = open_loop().loop;
  const bool is_taken = loop && !loop->thread_.is_this_thread() && loop->thread_.take(call);
  if (is_taken) has_unclaimed = false;
  lock.unlock();
  if (!is_taken) return of_this_thread();
  loop->keep_for_this_thread();
  const Held held(*loop);
  if (loop->session.is_in_step()) loop->steps.open();  // the open one carries on here
  return of_this_thread();
}

InferredLoop::Held InferredLoop::of_calling_thread(const void* module,
                                                   bridge::IsTraining is_training) {
  if (!may_count_calls.load(std::memory_order_relaxed) || is_loop_thread()) return {};
  std::unique_lock lock(open_loop().mutex);
  const std::shared_ptr<InferredLoop> loop = open_loop().loop;
  lock.unlock();
  if (!loop || !loop->steps.calls.may_count()) return may_count_calls = false, Held();
  if (!loop->steps.calls.wants_thread(module, is_training, is_unclaimed())) return {};
  Held taken = of_training_thread(TrainingCall::model);
  if (!taken) loop->steps.calls.count_elsewhere();
  return taken;
}

InferredLoop::Held InferredLoop::of_training_call(TrainingCall call) {
  // What a graph captures does not run yet, and a pass inside a backward pass is part of that one.
  if (torch::autograd::get_current_graph_task_id() != -1) return {};
  if (device::is_off_limits()) {
    if (call == TrainingCall::update && is_loop_thread()) mine->see_captured_update();
    return {};
  }
  Held loop = of_training_thread(call);
  return loop && loop->is_in_program() ? std::move(loop) : Held();
}

void InferredLoop::see_captured_update() {
  if (!session.infers_steps() || device::has_failed() || std::exchange(has_captured_update_, true))
    return;
  session.log(LogLevel::warning,
              "the loop has captured its update in a graph. Replays cannot be seen, so they are no "
              "steps, and no hang is reported from now on. To have both, mark each replay with "
              "step()");
  run.emit("graph_captured");
}

void InferredLoop::stop_waiting_for_threads() {
  if (!has_open_loop.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(open_loop().mutex);
  if (open_loop().loop.get() != this) return;
  open_loop().loop = nullptr;
  has_open_loop = has_unclaimed = false;
}

void InferredLoop::keep_for_this_thread() {
  /// Keeps the loop for as long as `mine` points to it.
  struct Keeper {
    Keeper() = default;
    Keeper(const Keeper&) = delete;
    Keeper& operator=(const Keeper&) = delete;
    ~Keeper() {
      mine = nullptr;
      if (!loop->thread_.give_up()) return;
      const std::scoped_lock lock(open_loop().mutex);
      if (open_loop().loop == loop) has_unclaimed = true;
    }

    std::shared_ptr<InferredLoop> loop;
  };
  if (mine == this) return;
  thread_local Keeper keeper;
  keeper.loop = shared_from_this();
  mine = this;
}

const char* InferredLoop::obstacle_to_light_steps() const {
  return thread_.has_company() ? "several threads train at the same time" : nullptr;
}

[[gnu::hot]] void InferredLoop::begin_step() {
  if (split.is_light() && is_loop_thread()) {
    thread_.note(LoopThread::Stage::begun);
    return steps.log_losses();
  }
  // A phase that the program marks begins a step too, also on a thread that has not trained yet.
  const Held held = session.infers_steps() ? of_training_thread(TrainingCall::backward) : Held();
  if (!session.infers_steps() && session.is_open()) {
    thread_.pin();
    keep_for_this_thread();
    stop_waiting_for_threads();
  }
  thread_.note(LoopThread::Stage::begun);
  own_modules.end_calls();
  steps.log_losses();
}

[[gnu::hot]] void InferredLoop::end_step() {
  thread_.note(LoopThread::Stage::between_steps);
  if (split.is_light()) {
    waits.end_light_step();
  } else {
    own_modules.end_step();
    waits.end_step();
    calls.end_step();
  }
  if (!session.infers_steps()) steps.end_marked_step();
}

std::string InferredLoop::close(bool has_finished) {
  stop_waiting_for_threads();
  thread_.close();
  --detail::hook_count;
  return steps.close(has_finished);
}

}  // namespace looptap::infer
