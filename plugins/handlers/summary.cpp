// Prints where the time of the recorded steps went.
#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <limits>
#include <looptap/plugin.hpp>
#include <looptap/plugin/text.hpp>
#include <looptap/plugin/traces/durations.hpp>

#include "support/traces/device_records.hpp"
#include "support/traces/own_time.hpp"

namespace {

using looptap::host_name;
using looptap::is_module;
using looptap::show_time;

struct Row {
  looptap::Durations durations;
  std::int64_t self_ns = 0;
  std::int64_t device_ns = 0;
};
using Table = std::map<std::string, Row, std::less<>>;

std::string count_of(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

struct Summary : looptap::TraceHandler {
  std::int64_t rows = 20;
  std::int64_t module_rows = 15;
  std::int64_t operator_rows = 10;

  static void describe(looptap::Spec<Summary>& spec) {
    spec.summary("Prints a table of where step time went, when the run ends.");
    spec.option("rows", &Summary::rows, "How many spans to list, by total time.").min(0);
    spec.option("module_rows", &Summary::module_rows,
                "How many modules' spans to list, by total time.")
        .min(0);
    spec.option("operator_rows", &Summary::operator_rows,
                "How many operators to list, by self time, if any were recorded.")
        .min(0);
  }

  void on_window_open(const looptap::Window& window) override {
    loop_thread_ = window.loop_thread;
    first_ns_ = std::numeric_limits<std::int64_t>::max();
    last_ns_ = 0;
  }

  void on_records(const looptap::Records& records) override {
    for (const looptap::Record record : records) {
      if (!record.is_span() || record.is_warmup() || record.is_clipped()) continue;
      Table& table = table_for(record);
      const bool is_ours = is_built_in_callback(host_name(record));
      const std::string_view name = is_ours ? "looptap's callbacks" : host_name(record);
      auto row = table.find(name);
      if (row == table.end()) row = table.try_emplace(std::string(name)).first;
      if (record.is_device()) {
        row->second.device_ns += record.duration_ns();
        busy_ns_ += record.args().number("busy_ns").value_or(0);
        period_ns_ += record.args().number("period_ns").value_or(0);
        continue;
      }
      own_time_.add(record);
      // One callback may run inside another.
      row->second.durations.add(is_ours ? record.self_ns() : own_time_.duration_of(record));
      if (record.is_step()) own_time_.clear();
      row->second.self_ns += record.self_ns();
      // What a profiler does at a window's edges is listed, but is no part of any step.
      if (record.thread() == loop_thread_ && !record.category().starts_with("window_")) {
        first_ns_ = std::min(first_ns_, record.begin_ns());
        last_ns_ = std::max(last_ns_, record.end_ns());
      }
    }
  }

  void on_window_close(const looptap::Window& window) override {
    if (window.active_steps == 0) return;
    ++windows_;
    steps_ += window.active_steps;
    dropped_ += window.dropped;
    recorded_ns_ += std::max(last_ns_, first_ns_) - first_ns_;
  }

  void close() override {
    if (steps_ == 0) {
      host().info("no step was recorded; `looptap schedule` shows which the schedule picks");
      return;
    }
    std::string text =
        fmt::format("{} in {}, {} in all", count_of(steps_, "active step"),
                    count_of(windows_, "window"), show_time(static_cast<double>(recorded_ns_)));
    if (period_ns_ > 0)
      text += fmt::format("; the device was busy for at least {:.0f}% of it",
                          100 * busy_ns_ / period_ns_);
    if (dropped_ > 0) text += fmt::format("; {} left out", count_of(dropped_, "dropped record"));
    text += show("span", spans_, rows, false) + show("module", modules_, module_rows, false) +
            show("operator", operators_, operator_rows, true);
    host().info(text + "\n");
  }

 private:
  /// For a span such as "callback/nan+2/event/batch_end". Built-in plugins lie beside this one.
  bool is_built_in_callback(std::string_view span) {
    constexpr std::string_view start = "callback/";
    if (!span.starts_with(start)) return false;
    span.remove_prefix(start.size());
    const auto [entry, is_new] =
        is_built_in_.try_emplace(std::string(span.substr(0, span.find_first_of("+/"))));
    if (Dl_info own{}; is_new && dladdr(reinterpret_cast<void*>(&count_of), &own) != 0) {
      const auto file = std::filesystem::path(own.dli_fname).replace_filename(entry->first + ".so");
      entry->second = access(file.c_str(), F_OK) == 0;
    }
    return entry->second;
  }

  Table& table_for(const looptap::Record& record) {
    if (record.is_operator()) return operators_;
    return is_module(record) ? modules_ : spans_;
  }

  std::string show(const char* heading, const Table& table, std::int64_t limit,
                   bool by_self) const {
    const auto weight = [&](const Row& row) {
      return by_self ? row.self_ns : std::max(row.durations.total(), row.device_ns);
    };
    const auto on_device = [&](const std::string& cell) {
      return period_ns_ > 0 && !by_self ? fmt::format(" {:>10}", cell) : "";
    };
    std::vector<const Table::value_type*> order;
    for (const auto& entry : table) order.push_back(&entry);
    std::ranges::stable_sort(order, std::greater(),
                             [&](const auto* entry) { return weight(entry->second); });
    order.resize(std::min(order.size(), static_cast<std::size_t>(limit)));
    if (order.empty()) return "";

    // Names go last, where no length of theirs can push the numbers out of line.
    constexpr const char* columns = "\n{:>9} {:>10} {:>10} {:>10} {:>10}{} {:>7}  {}";
    std::string text = "\n" + fmt::format(columns, "calls", "total", "self", "median", "p95",
                                          on_device("device"), "share", heading);
    for (const auto* entry : order) {
      const Row& row = entry->second;
      const double share = static_cast<double>(weight(row)) /
                           static_cast<double>(std::max<std::int64_t>(recorded_ns_, 1));
      text += fmt::format(
          columns, row.durations.count(), show_time(static_cast<double>(row.durations.total())),
          show_time(static_cast<double>(row.self_ns)), show_time(row.durations.quantile(0.5)),
          show_time(row.durations.quantile(0.95)),
          on_device(row.device_ns > 0 ? show_time(static_cast<double>(row.device_ns)) : "-"),
          fmt::format("{:.1f}%", 100 * share), looptap::printable(entry->first));
    }
    if (order.size() < table.size()) {
      text += fmt::format("\n{:>63}and {} more", "", table.size() - order.size());
    }
    return text;
  }

  looptap::OwnTime own_time_;
  std::map<std::string, bool> is_built_in_;
  Table spans_;
  Table modules_;
  Table operators_;
  std::int64_t loop_thread_ = 0;
  std::int64_t first_ns_ = 0;
  std::int64_t last_ns_ = 0;
  std::int64_t recorded_ns_ = 0;
  double busy_ns_ = 0;
  double period_ns_ = 0;
  std::int64_t windows_ = 0;
  std::int64_t steps_ = 0;
  std::int64_t dropped_ = 0;
};

}  // namespace

LOOPTAP_PLUGIN(Summary, "summary")
