#include "support/system/proc.hpp"

#include <fstream>
#include <numeric>

#include "support/system/core_time.hpp"

namespace looptap {

std::istringstream fields_of(const std::string& text) {
  std::istringstream fields(text);
  fields.imbue(std::locale::classic());
  return fields;
}

std::string contents_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

std::optional<double> find_field(const std::string& text, std::string_view key) {
  const std::size_t at = ("\n" + text).find("\n" + std::string(key));
  if (at == std::string::npos) return std::nullopt;
  double number = 0;
  std::istringstream rest = fields_of(text.substr(at + key.size(), 64));
  return rest >> number ? std::optional(number) : std::nullopt;
}

std::optional<double> read_field(const std::filesystem::path& file, std::string_view key) {
  return find_field(contents_of(file), key);
}

CoreTime CoreTime::of(pid_t thread, const std::filesystem::path& root) {
  CoreTime time;
  fields_of(contents_of(root / "proc/self/task" / std::to_string(thread) / "schedstat")) >>
      time.running >> time.waiting;
  return time;
}

MachineTime MachineTime::read(const std::filesystem::path& root) {
  std::istringstream stat = fields_of(contents_of(root / "proc/stat"));
  std::string line;
  std::array<std::int64_t, 8> ticks{};  // user nice system idle iowait irq softirq steal
  if (!(stat >> line) || !read_numbers(stat, ticks)) return {};
  const double total = std::accumulate(ticks.begin(), ticks.end(), 0.0);
  MachineTime time{total, total - static_cast<double>(ticks[3] + ticks[4]),
                   static_cast<double>(ticks[7])};
  std::getline(stat, line);
  while (std::getline(stat, line) && line.starts_with("cpu")) ++time.cores;
  return time;
}

}  // namespace looptap
