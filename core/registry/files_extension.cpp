#include "registry/files_extension.hpp"

#include <looptap/event.hpp>

#include "base/failure_text.hpp"
#include "formats/names/name_template.hpp"
#include "formats/trace/reader.hpp"
#include "formats/trace/saved_windows.hpp"

namespace looptap::registry {
namespace {

using formats::NameTemplate;
using formats::Placeholders;

Placeholders run_placeholders(const looptap_run_info* given) {
  const looptap_run_info run = given != nullptr ? *given : looptap_run_info{};
  return {{"run_name", std::string(run.name != nullptr ? run.name : "run")},
          {"rank", run.rank},
          {"local_rank", run.local_rank},
          {"node_rank", run.node_rank},
          {"world_size", run.world_size},
          {"local_world_size", run.local_world_size}};
}

Placeholders with_position(Placeholders values, const Position& at) {
  values.insert({{"epoch", at.epoch},
                 {"batch", at.batch},
                 {"batch_in_epoch", at.batch_in_epoch},
                 {"sample", at.sample},
                 {"sample_in_epoch", at.sample_in_epoch},
                 {"token", at.token},
                 {"token_in_epoch", at.token_in_epoch},
                 {"total_wct", at.total_wct},
                 {"epoch_wct", at.epoch_wct},
                 {"batch_wct", at.batch_wct}});
  return values;
}

/// Callers have checked the template, so an invalid one just gives 0.
template <class Question>
int ask_about(const char* text, const Question& question) {
  bool answer = false;
  base::failure_of(
      [&] { answer = question(NameTemplate(text, with_position(run_placeholders(nullptr), {}))); });
  return answer ? 1 : 0;
}

const char* fill_name(const looptap_host* host, const char* text, const Position* position,
                      const char** name) {
  return base::failure_of([&] {
    const Placeholders run = run_placeholders(host->run);
    const Placeholders values = position != nullptr ? with_position(run, *position) : run;
    *name = base::keep_text(NameTemplate(text, values).fill(values));
  });
}

int uses_placeholder(const char* text, const char* placeholder) {
  return ask_about(text, [&](const NameTemplate& parsed) { return parsed.uses(placeholder); });
}

int matches_name(const looptap_host* host, const char* text, const char* name) {
  return ask_about(text, [&](const NameTemplate& parsed) {
    return parsed.matches(name, run_placeholders(host->run));
  });
}

void stop_unless_zero(int status) {
  if (status != 0) throw std::runtime_error("the reader was told to stop");
}

const char* read_saved_windows(const char* path, looptap_window_fn visit, void* user) {
  return base::failure_of([&] {
    formats::read_windows(path, [&](const formats::SavedWindow& saved) {
      const looptap_records records = formats::view_of(saved.records);
      stop_unless_zero(visit(user, &saved.window, &records));
    });
  });
}

const char* read_events(const char* path, looptap_trace_event_fn visit, void* user,
                        const char** header) {
  constexpr std::size_t most_store_bytes = 1 << 20;
  return base::failure_of([&] {
    std::optional<RecordStore> store;
    const nlohmann::json keys = formats::read_trace(path, [&](const formats::ParsedEvent& parsed) {
      if (!store || store->bytes() > most_store_bytes) store.emplace();
      const std::optional<looptap_record> record = formats::to_record(parsed.json, *store);
      const auto pid = parsed.json.find("pid");
      const bool has_pid = pid != parsed.json.end() && pid->is_number_integer();
      const std::string text(parsed.text);
      const looptap_trace_event event{sizeof(looptap_trace_event), text.c_str(),
                                      has_pid ? pid->get<std::int64_t>() : -1,
                                      record ? &*record : nullptr};
      stop_unless_zero(visit(user, &event));
    });
    *header = base::keep_text(keys.dump());
  });
}

}  // namespace

const looptap_files& files_table() {
  static constexpr looptap_files table{sizeof(looptap_files), fill_name,          uses_placeholder,
                                       matches_name,          read_saved_windows, read_events};
  return table;
}

}  // namespace looptap::registry
