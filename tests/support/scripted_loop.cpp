// A loop without LibTorch whose shape the config's `variables` set, for the end-to-end tests.
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <looptap/looptap.hpp>
#include <thread>

#ifdef WITH_SIMULATED_TIME  // the clock is private, so a build against an installed looptap lacks
                            // it
#include "record/clock.hpp"
#endif

namespace {

constexpr std::size_t mib = 1 << 20;

void send_over_loopback(std::size_t bytes) {
  const int socket = ::socket(AF_INET, SOCK_DGRAM, 0);
  sockaddr_in self{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* address = reinterpret_cast<sockaddr*>(&self);
  socklen_t size = sizeof(self);
  if (bind(socket, address, size) != 0 || getsockname(socket, address, &size) != 0) {
    throw std::runtime_error("cannot bind to loopback");
  }
  std::string packet(32768, 'x');
  for (std::size_t sent = 0; sent < bytes; sent += packet.size()) {
    sendto(socket, packet.data(), packet.size(), 0, address, size);
    recv(socket, packet.data(), packet.size(), 0);
  }
  close(socket);
}

/// 256 MiB of memory that stays, 32 MiB to disk, 16 MiB over loopback, and 0.3 s of CPU.
void make_load(const looptap::Run& run) {
  static const std::vector<char> memory(256 * mib, 1);
  std::FILE* file = std::fopen((run.folder() / "load").c_str(), "wb");
  if (file == nullptr) throw std::runtime_error("cannot write the load");
  std::fwrite(memory.data(), mib, 32, file);
  std::fflush(file);
  fsync(fileno(file));
  std::fclose(file);
  send_over_loopback(16 * mib);
  for (const std::clock_t until = std::clock() + (CLOCKS_PER_SEC * 3 / 10); std::clock() < until;) {
  }
}

void print_peak_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("peak_kib %ld\n", usage.ru_maxrss);
}

void talk(looptap::Run& run) {
  const looptap::Logger logger = run.logger();
  const auto at_each_level = [&](const std::string& text) {
    logger.debug(text);
    logger.info(text);
    logger.warning(text);
    logger.error(text);
    logger.critical(text);
  };
  at_each_level("first");
  logger.set_level(looptap::LogLevel::debug);
  at_each_level("second\n[forged] line");
  run.describe("=described, in \"code\"");
}

void print_devices() {
  for (const looptap::Gpu& gpu : looptap::gpu_memory_map()) {
    std::printf("cuda:%d is %d, %ld of %ld GiB, %d%%\n", gpu.index, gpu.nvml_index,
                gpu.used_bytes >> 30, gpu.total_bytes >> 30, gpu.utilization_percent.value_or(-1));
  }
  std::printf("by memory %s, by use %s\n", looptap::auto_device().c_str(),
              looptap::auto_device(looptap::GpuMetric::utilization).c_str());
}

void log_many_metrics(looptap::Run& run) {
  for (int i = 0; i < 30; ++i) run.log("m" + std::to_string(i), i);
  run.log("-not, a \"number\"", std::nan(""));
  run.log("step", -HUGE_VAL);
}

void record_on_many_threads(const looptap::Run& run) {
  std::vector<std::jthread> threads(50);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 10'000; ++i) run.span("on one of many threads").end();
    });
  }
}

// With SIMULATED_TIME set, only the loop moves the run's clock: by its pauses, and by 1 us for each
// reading. The durations are then the same however busy the machine is.
std::atomic<std::uint64_t> simulated_ns = 1'000'000'000;
thread_local bool moves_simulated_time = false;

void simulate_time_if_asked() {
#ifdef WITH_SIMULATED_TIME
  moves_simulated_time = std::getenv("SIMULATED_TIME") != nullptr;
  if (moves_simulated_time)
    looptap::record::replace_clock([] { return simulated_ns += moves_simulated_time ? 1000 : 0; });
#endif
}

void pause(int milliseconds) {
  if (moves_simulated_time) {
    simulated_ns += std::uint64_t{1'000'000} * milliseconds;
  } else if (milliseconds > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  }
}

class Script {
 public:
  void play() {
    if (const auto at = config_.variable<std::int64_t>("resume_at", 0); at > 0) {
      const std::int64_t length = epochs_ > 0 ? batches_ : at + 1;
      run_.resume({.epoch = at / length, .batch = at, .batch_in_epoch = at % length});
    }
    if (epochs_ == 0) {
      for (std::int64_t i = 0; i < batches_ && !run_.should_stop(); ++i) step();
    }
    while (run_.position().epoch < epochs_ && !run_.should_stop()) {
      const auto epoch = run_.epoch(config_.variable("known_length", true) ? batches_ : 0);
      while (run_.position().batch_in_epoch < batches_ && !run_.should_stop()) step();
    }
    std::printf("finished %ld steps\n", run_.position().batch);
    if (config_.has_variable("touch"))
      std::ofstream(config_.variable<std::string>("touch")).put('x');
    if (config_.variable("closes", true)) run_.close();
  }

 private:
  void step() {
    const std::int64_t batch = run_.position().batch;
    pause(load_ms_);
    auto step = run_.step();
    step.count(4, 40);
    for (int i = 0; i < spans_; ++i) {
      LOOPTAP_SPAN(run_, "work");
      const auto inner = run_.span(name_, "category");
      pause(sleep_ms_);
    }
    if (has_stalls_ && config_.has_variable("stalls.at" + std::to_string(batch))) {
      LOOPTAP_SPAN(run_, "planted");
      pause(config_.variable<int>("stalls.at" + std::to_string(batch)));
    }
    if (has_passing_threads_) std::thread([&] { run_.span("on a passing thread").end(); }).join();
    if (!until_file_.empty() && std::filesystem::exists(until_file_)) run_.request_stop("asked");
    run_.log("loss", loss_scale_ / static_cast<double>(batch + 1));
    if (memory_every_ > 0 && (batch + 1) % memory_every_ == 0) print_peak_memory();
    if (batch == special_step_) do_special(config_.variable<std::string>("special"));
  }

  void do_special(const std::string& what) {
    if (what == "load") make_load(run_);
    for (int i = 0; what == "many_names" && i < 140'000; ++i) run_.span(std::to_string(i)).end();
    for (int i = 0; what == "many_markers" && i < 140'000; ++i)
      run_.marker(std::to_string(i)).start();
    if (what == "guard_fails") {
      run_.on("batch_end", [](const looptap::Event&) { throw std::runtime_error("objection"); },
              {.guard = true});
    }
    if (what == "kill" || what == "abort") {
      LOOPTAP_SPAN(run_, "last words");
      std::raise(what == "kill" ? SIGKILL : SIGABRT);
    }
    if (what == "oddities") {
      run_.marker("overlaps").start();
      run_.counter("not a number", std::nan(""));
      run_.instant("byte \xFF");
    }
    if (what == "many_threads") record_on_many_threads(run_);
    if (what == "talk") talk(run_);
    if (what == "devices") print_devices();
    if (what == "metrics") log_many_metrics(run_);
    if (what == "evaluate") {
      const auto evaluation = run_.phase(looptap::Phase::eval);
      pause(3000);
    }
    if (what == "evaluate_in_steps") {
      const auto evaluation = run_.phase(looptap::Phase::eval);
      for (; !run_.should_stop(); pause(5)) run_.step().end();
    }
    if (what == "wait") {
      LOOPTAP_SPAN(run_, "waiting");
      std::puts("waiting");
      std::fflush(stdout);
      std::getchar();
    }
    if (what == "ranks") {
      const looptap::Ranks& at = run_.ranks();
      std::printf("%s: %ld of %ld, %ld of %ld on node %ld\n", run_.name().c_str(), at.rank,
                  at.world_size, at.local_rank, at.local_world_size, at.node_rank);
    }
    if (what == "exit") std::exit(7);
    if (what == "throw") throw std::runtime_error("the step threw");
    if (what != "fork") return;
    std::fflush(stdout);
    if (const pid_t child = fork(); child != 0)
      waitpid(child, nullptr, 0);  // both go on to the end
  }

  looptap::Run run_ = looptap::Run::from_env();
  const looptap::Config& config_ = run_.config();
  std::int64_t epochs_ = config_.variable("epochs", 0);
  std::int64_t batches_ = config_.variable("batches", 8);
  int spans_ = config_.variable("spans", 1);
  // The speed-ups of dial_speed_up.cpp that are on.
  std::string dials_ = std::getenv("DIALS") != nullptr ? std::getenv("DIALS") : "none";
  int sleep_ms_ = config_.variable("ms_with." + dials_, config_.variable("sleep_ms", 0)) +
                  config_.variable("ms_in." + run_.name().substr(0, 2), 0);
  double loss_scale_ = config_.variable("loss_with." + dials_, 1.0);
  int load_ms_ = config_.variable("load_ms", 0);
  bool has_stalls_ = config_.has_variable("stalls");
  bool has_passing_threads_ = config_.variable("passing_threads", false);
  std::string until_file_ = config_.variable("until_file", "");
  int memory_every_ = config_.variable("memory_every", 0);
  std::int64_t special_step_ = config_.variable("special_step", -1);
  std::string name_ = config_.variable("name", "inner");
};

}  // namespace

int main() {
  simulate_time_if_asked();
  try {
    Script().play();
  } catch (const looptap::ConfigError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
