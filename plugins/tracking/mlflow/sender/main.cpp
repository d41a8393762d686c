// looptap-mlflow RUN_FOLDER sends a run to the server in MLFLOW_TRACKING_URI, or what it still
// lacks.
//
// The plugin adds `--follow PID`, or `--replace PID` for a run that overwrites an earlier one. It
// then sends until that job has ended, and talks through a socket.
#include <fmt/format.h>
#include <poll.h>

#include <csignal>
#include <fstream>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/file_lock.hpp>

#include "net/back_off.hpp"
#include "support/system/companion.hpp"
#include "tracking/mlflow/sender/sender.hpp"

namespace looptap::plugins::mlflow {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// One process at a time sends a folder. A later one asks the earlier to leave, by its name in a
/// file.
class Turn {
 public:
  explicit Turn(const fs::path& folder)
      : file_(folder / "control/.mlflow"),
        name_(fmt::format("{}-{}", getpid(), Clock::now().time_since_epoch().count())),
        lock_(folder / "control/.mlflow.lock") {
    write_atomically(file_, name_);
    if (!lock_.take(60s)) throw std::runtime_error("another process is sending this run");
  }
  /// Also if the folder has been deleted.
  bool is_over() const {
    std::string name;
    std::ifstream(file_) >> name;
    return name != name_;
  }

 private:
  fs::path file_;
  std::string name_;
  FileLock lock_;
};

void tell_job(Line kind, const std::string& text = "") {
  const std::string line = static_cast<char>(kind) + text + "\n";
  std::string_view rest = line;
  detail::write_all(companion_socket, rest);
}

/// Waits, and returns whether the job has closed its run or died.
bool has_ended_within(std::chrono::duration<double> time, pid_t job) {
  const auto deadline = Clock::now() + time;
  do {
    // The job's children may keep its end of the socket open.
    if (pollfd ready{companion_socket, POLLIN, 0}; poll(&ready, 1, 200) > 0 || kill(job, 0) != 0)
      return true;
  } while (Clock::now() < deadline);
  return false;
}

std::chrono::duration<double> pause_after(int failures, bool has_job_ended) {
  if (failures > 0) return back_off(failures - 1);
  return has_job_ended ? 200ms : 2000ms;
}

void follow(const fs::path& folder, pid_t job, bool starts_anew) {
  constexpr auto patience = 1h;
  const Turn turn(folder);
  Server server([&] { return turn.is_over(); });
  Sender sender(folder, server, tell_job, true, starts_anew);
  std::optional<Clock::time_point> ended;
  for (int failures = 0; !turn.is_over() && !(ended && Clock::now() > *ended + patience);) {
    try {
      sender.send_news();
      if (ended && sender.send_end()) return tell_job(Line::done);
      if (std::exchange(failures, 0) > 0) tell_job(Line::info, "the server answers again");
    } catch (const Outage& outage) {
      if (failures++ == 0) {
        tell_job(Line::warning, fmt::format("{} does not answer ({}). All is kept, and sent later",
                                            server.address(), outage.what()));
      }
      if (ended) tell_job(Line::stalled);
    }
    const auto pause = pause_after(failures, ended.has_value());
    if (!ended && has_ended_within(pause, job)) {
      ended = Clock::now();
      continue;
    }
    for (const auto until = Clock::now() + pause; ended && Clock::now() < until && !turn.is_over();)
      std::this_thread::sleep_for(200ms);
  }
}

void send_stored(const fs::path& folder) {
  if (!fs::exists(folder / "resolved_config.yaml"))
    throw std::runtime_error(folder.string() + " is no run folder");
  Server server([] { return false; });
  for (const auto& file : fs::directory_iterator(folder / "control")) {
    if (file.path().filename() != ".mlflow.lock" && FileLock::is_held(file))
      throw std::runtime_error("the job is still running, and sends its run itself");
  }
  const Turn turn(folder);
  const auto print = [](Line /*kind*/, const std::string& text) { fmt::print("{}\n", text); };
  Sender sender(folder, server, print, false, false);
  sender.send_news();
  sender.send_end();
}

}  // namespace
}  // namespace looptap::plugins::mlflow

int main(int argc, char** argv) {
  using namespace looptap::plugins::mlflow;
  const bool is_jobs = argc == 4;
  try {
    if (!is_jobs && (argc != 2 || argv[1][0] == '-')) {
      std::fputs("usage: MLFLOW_TRACKING_URI=http://HOST:PORT looptap-mlflow RUN_FOLDER\n", stderr);
      return 2;
    }
    const fs::path folder = fs::canonical(argv[1]);
    if (!is_jobs) return send_stored(folder), 0;
    setsid();  // the signals that end the job are not for the one who reports that
    for (int other = looptap::companion_socket + 1; other < 4096; ++other) close(other);
    fcntl(looptap::companion_socket, F_SETFD, FD_CLOEXEC);
    follow(folder, std::stoi(argv[3]), std::string_view(argv[2]) == "--replace");
    return 0;
  } catch (const std::exception& error) {
    if (is_jobs)
      tell_job(Line::warning, "it has stopped sending: " + looptap::printable(error.what()));
    std::fprintf(stderr, "looptap-mlflow: error: %s\n", error.what());
    return 1;
  }
}
