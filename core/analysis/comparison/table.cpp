// A comparison in the terminal.
#include "analysis/comparison/comparison.hpp"
#include "analysis/report/parts.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

class Table {
 public:
  explicit Table(const json& runs) : runs_(runs) {}

  /// A row whose cells are all empty is left out.
  void add(const std::string& label, const std::function<std::string(const json& run)>& cell) {
    std::vector<std::string> cells;
    for (const json& run : runs_) cells.push_back(cell(run));
    add(label, cells);
  }
  void add(const std::string& label, const std::vector<std::string>& cells) {
    constexpr std::size_t longest_cell = 40;
    if (std::ranges::all_of(cells, &std::string::empty)) return;
    std::vector<std::string>& row = rows_.emplace_back(1, printable(label));
    for (const std::string& cell : cells) {
      const bool is_long = cell.size() > longest_cell;
      row.push_back(printable(is_long ? "..." + cell.substr(cell.size() - longest_cell) : cell));
    }
  }

  std::string text() const {
    std::vector<std::size_t> widths(runs_.size() + 1);
    for (const auto& row : rows_) {
      for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text;
    for (const auto& row : rows_) {
      text += fmt::format("{:<{}}", row[0], widths[0]);
      for (std::size_t i = 1; i < row.size(); ++i)
        text += fmt::format("  {:>{}}", row[i].empty() ? "-" : row[i], widths[i]);
      text += '\n';
    }
    return text;
  }

 private:
  const json& runs_;
  std::vector<std::vector<std::string>> rows_;
};

std::string as_change(const json& share) {
  return fmt::format("{:+.1f}%", 100 * share.get<double>());
}

std::string step_cell(const json& run) {
  const json& step = run.at("step_seconds");
  if (step.is_null()) return "";
  const json& uncertainty = step.at("uncertainty");
  return show_time(step.at("value").get<double>() * 1e9) +
         (uncertainty.is_null() ? "" : fmt::format(" +-{:.1f}%", 100 * uncertainty.get<double>()));
}

std::string step_change_cell(const json& run) {
  const json& change = run.at("step_change");
  if (change.is_null()) return "";
  if (change.at("low").is_null()) return as_change(change.at("value")) + " (too few steps)";
  return fmt::format("{} ({} to {})", as_change(change.at("value")), as_change(change.at("low")),
                     as_change(change.at("high")));
}

void add_shares(const json& runs, Table& table) {
  for (const char* name : infer::share_names) {
    const auto share = [&](const json& run) {
      return run.at("shares").is_null() ? -1 : run.at("shares").value(name, 0.0);
    };
    if (std::none_of(runs.begin(), runs.end(),
                     [&](const json& run) { return share(run) >= 0.005; }))
      continue;
    table.add(fmt::format("share of {}", name), [&](const json& run) {
      return share(run) < 0 ? "" : fmt::format("{:.0f}%", 100 * share(run));
    });
  }
}

void add_metrics(const json& runs, Table& table) {
  json all = json::object();
  for (const json& run : runs) all.update(run.at("metrics"));
  for (const auto& metric : all.items()) {
    table.add("last " + metric.key(), [&](const json& run) -> std::string {
      if (!run.at("metrics").contains(metric.key())) return "";
      const json& value = run.at("metrics").at(metric.key());
      return value.is_null() ? "not finite" : fmt::format("{:.5g}", value.get<double>());
    });
  }
}

}  // namespace

std::string comparison_in_words(const json& facts) {
  const json& runs = facts.at("runs");
  Table table(runs);
  table.add("", [](const json& run) { return run.at("name").get<std::string>(); });
  table.add("experiment", [](const json& run) { return run.at("experiment").get<std::string>(); });
  for (const auto& [key, values] : facts.at("config").items()) {
    std::vector<std::string> cells;
    for (const json& value : values)
      cells.push_back(value.is_null() ? "" : value.get<std::string>());
    table.add(key, cells);
  }
  table.add("steps", [](const json& run) { return with_commas(run.at("steps")); });
  table.add("step time", step_cell);
  table.add("  change", step_change_cell);
  table.add("mean step", [](const json& run) {
    const json& step = run.at("step_seconds");
    return step.is_null() ? "" : show_time(step.at("mean").get<double>() * 1e9);
  });
  add_shares(runs, table);
  table.add(facts.at("memory_of") == "tensors" ? "peak of tensors" : "peak of the process",
            [](const json& run) {
              return run.at("peak_bytes").is_null() ? "" : show_bytes(run.at("peak_bytes"));
            });
  table.add("  change", [](const json& run) {
    return run.at("peak_change").is_null() ? "" : as_change(run.at("peak_change"));
  });
  add_metrics(runs, table);

  std::string text = table.text() + (facts.at("findings").empty() ? "" : "\n");
  return text + findings_in_words(facts.at("findings"));
}

}  // namespace looptap::analysis
