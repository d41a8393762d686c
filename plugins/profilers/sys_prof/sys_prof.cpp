// Adds the machine's counters to each window: at both its edges, and on a timer between them.
#include <unistd.h>

#include <looptap/plugin.hpp>
#include <looptap/plugin/threads.hpp>
#include <memory>
#include <mutex>

#include "profilers/sys_prof/counters.hpp"
#include "support/system/thread_id.hpp"

namespace {

using namespace looptap;
using Clock = std::chrono::steady_clock;

void add_gpu(void* counters, const looptap_gpu* gpu) noexcept {
  Counters& out = *static_cast<Counters*>(counters);
  const std::string prefix = "gpu/" + std::to_string(gpu->index);
  if (gpu->utilization_percent >= 0)
    out.push_back({prefix + "/utilization", "gpu", {{"gpu_percent", gpu->utilization_percent}}});
  if (gpu->used_bytes < 0) return;
  out.push_back({prefix + "/memory",
                 "gpu",
                 {{"used_gb", static_cast<double>(gpu->used_bytes) / gib},
                  {"free_gb", static_cast<double>(gpu->free_bytes) / gib}}});
}

struct SysProf : looptap::TraceSource {
  bool cpu = true;
  bool memory = false;
  bool disk = false;
  bool net = false;
  std::optional<bool> gpu;
  double interval = 0.5;

  static void describe(looptap::Spec<SysProf>& spec) {
    spec.summary("Adds system counters to the profiler's windows.");
    spec.option("cpu", &SysProf::cpu, "CPU use of the machine and the process, and its limit.");
    spec.option("memory", &SysProf::memory, "Memory and swap, the process's RSS, and its limit.");
    spec.option("disk", &SysProf::disk, "Reads and writes of each disk and of the process.");
    spec.option("net", &SysProf::net, "Traffic of each network interface.");
    spec.option("gpu", &SysProf::gpu,
                "Use and memory of each NVIDIA GPU. If null, they come with the other counters "
                "where there is a driver.");
    spec.option("stats_thread_interval_seconds", &SysProf::interval,
                "Time between samples inside a window.")
        .min(0.001);
  }

  void start() override {
    cgroup_ = std::make_unique<Cgroup>();
    Counters baseline;
    proc_.read_cpu(baseline);
  }

  void on_window_open(const looptap::Window& /*window*/) override {
    const std::scoped_lock lock(mutex_);
    if (!timer_)
      timer_.emplace("sys_prof", std::chrono::duration<double>(interval), [this] { add_sample(); });
    at_open_ = sample_for_edge();
    window_is_open_ = true;
  }

  void on_window_close(const looptap::Window& window) override {
    const std::scoped_lock lock(mutex_);
    window_is_open_ = false;
    if (!timer_failure_.empty()) throw std::runtime_error(timer_failure_);
    add(at_open_, window.begin_ns, window.first_batch);
    add(sample_for_edge(), window.end_ns, window.position->batch - 1);
  }

  void close() override { timer_.reset(); }

 private:
  void read_gpus() {
    const char* problem = host().extension<looptap_gpus>(LOOPTAP_GPUS).read(add_gpu, &latest_);
    if (problem == nullptr) return;
    if (gpu) host().warning(std::string("no GPU counters: ") + problem);
    gpu = false;
  }

  const Counters& sample() {
    const Clock::time_point start = Clock::now();
    latest_.clear();
    if (cpu) {
      proc_.read_cpu(latest_);
      read_cpu_limit(*cgroup_, latest_);
    }
    if (memory) {
      proc_.read_memory(latest_);
      read_memory_limit(*cgroup_, latest_);
    }
    if (disk) proc_.read_disks(latest_);
    if (net) proc_.read_network(latest_);
    if (gpu.value_or(true)) read_gpus();
    constexpr int rest_per_sample = 20;
    fresh_until_ = start + std::min<Clock::duration>((Clock::now() - start) * rest_per_sample,
                                                     std::chrono::milliseconds(50));
    return latest_;
  }

  /// Windows of one tiny step each would otherwise keep a core busy with sampling.
  const Counters& sample_for_edge() { return Clock::now() < fresh_until_ ? latest_ : sample(); }

  void add(const Counters& counters, std::int64_t time_ns, std::int64_t batch) const {
    std::vector<looptap_record> records;
    for (const Counter& counter : counters) {
      records.push_back({LOOPTAP_COUNTER_RECORD, 0, counter.name.c_str(), counter.category, time_ns,
                         0, 0, batch, looptap::this_thread_id(), "lt:sys_prof",
                         counter.series.data(), counter.series.size()});
    }
    add_records(records.data(), records.size());
  }

  /// On the timer's thread.
  void add_sample() {
    const looptap_host* abi = host().abi();
    const std::scoped_lock lock(mutex_);
    if (!window_is_open_ || !host().is_recording() || !timer_failure_.empty()) return;
    try {
      for (const Counter& counter : sample()) {
        abi->counter(abi, counter.name.c_str(), counter.category, counter.series.data(),
                     counter.series.size());
      }
    } catch (const std::exception& error) {
      timer_failure_ = error.what();
    }
  }

  Proc proc_;
  std::unique_ptr<Cgroup> cgroup_;
  Counters latest_;
  Counters at_open_;
  Clock::time_point fresh_until_;

  std::mutex mutex_;
  bool window_is_open_ = false;
  std::string timer_failure_;
  std::optional<looptap::Ticker> timer_;
};

}  // namespace

LOOPTAP_PLUGIN(SysProf, "sys_prof")
