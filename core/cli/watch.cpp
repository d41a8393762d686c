#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "analysis/report/report.hpp"
#include "cli/job.hpp"
#include "cli/live_view.hpp"
#include "cli/shared.hpp"

namespace looptap::cli {
namespace {

/// As many of its lines as fit, drawn over the last screen. A longer text would scroll.
std::string as_screen(std::string_view text, const winsize& size) {
  std::string screen = "\x1b[H";
  for (std::size_t rows = 0; !text.empty();) {
    const std::string_view line = text.substr(0, text.find('\n'));
    const auto characters = std::ranges::count_if(line, [](char c) { return (c & 0xC0) != 0x80; });
    rows +=
        1 + (static_cast<std::size_t>(std::max<std::ptrdiff_t>(characters - 1, 0)) / size.ws_col);
    if (rows >= size.ws_row) break;
    screen.append(line).append("\x1b[K\n");
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return screen + "\x1b[J";
}

}  // namespace

bool watch(const WatchArgs& args) {
  using Clock = std::chrono::steady_clock;
  Job job(args.folder, std::chrono::seconds(2));
  std::optional<analysis::Report> report;
  Clock::time_point next_reading;
  for (;; std::this_thread::sleep_for(std::chrono::duration<double>(args.interval))) {
    const std::vector<nlohmann::json> statuses = job.fresh_statuses();
    if (statuses.empty()) throw std::runtime_error(args.folder + " has been removed");
    const auto count = [&](const char* state) {
      return std::ranges::count_if(statuses,
                                   [&](const auto& each) { return each.at("state") == state; });
    };
    const bool is_last = args.once || count("running") == 0;
    // A large folder is read seldom, since this may share its cores with the job.
    if (const Clock::time_point began = Clock::now(); !report || is_last || began >= next_reading) {
      report.emplace(args.folder);
      next_reading = began + (20 * (Clock::now() - began));
    }
    winsize size{};
    const bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    const std::string text = live_view(report->run(), report->facts().at("findings"), statuses,
                                       is_terminal ? size.ws_col - 1 : 100);
    if (is_terminal && !args.once) {
      fmt::print("{}", is_last ? "\x1b[H\x1b[J" + text : as_screen(text, size));
    } else {
      fmt::print("{}{}", text, is_last ? "" : "\n");
    }
    if (std::fflush(stdout) != 0 || is_last) return count("dead") == 0;
  }
}

}  // namespace looptap::cli
