#include "registry/python/proxy.hpp"

#include <looptap/plugin/fact.hpp>
#include <looptap/plugin/files/window_files.hpp>

#include "base/failure_text.hpp"
#include "bridge/interpreter.hpp"
#include "registry/instance.hpp"
#include "registry/python/channel.hpp"
#include "registry/python/columns.hpp"
#include "support/text/json_values.hpp"

namespace looptap::registry::python {
namespace {

using nlohmann::json;

/// In the order of Timestamp's fields.
json timestamp_of(const looptap_position& at) {
  return {at.epoch, at.batch, at.batch_in_epoch, at.sample, at.token, at.total_wct, at.batch_wct};
}

bool is_of_steps(std::string_view event) {
  return event == "*" || event == "metric" || event.starts_with("batch_") ||
         ((event.starts_with("before_") || event.starts_with("after_")) &&
          !event.ends_with("_loop") && !event.ends_with("_load") && event != "before_checkpoint");
}

class Proxy {
 public:
  explicit Proxy(const looptap_host* host)
      : host_(host),
        declared_(*static_cast<const HostTable*>(host)->instance->entry().plugin->python) {
    for (const json& each : declared_.facts.at("options")) {
      const std::string name = each.at("name");
      options_[name] = json_of(*host->option(host, name.c_str()));
    }
    if (declared_.facts.at("writes_files") == true) {
      const json& artifact = options_.at("artifact_name");
      files_.emplace(
          host_, WindowFileOptions{
                     options_.at("folder"), options_.at("filename"),
                     artifact.is_null() ? std::nullopt : std::optional(artifact.get<std::string>()),
                     options_.at("overwrite"), options_.at("num_traces_to_keep")});
    }
    // Every validation makes an instance, and importing the plugin's libraries takes time.
    if (declared_.facts.at("has_check") == true) connect();
  }

  const looptap_host* host() const { return host_.abi(); }

  void start() {
    if (files_) files_->start();
    connect();
    const json events = declared_.facts.value("events", json::array());
    const bool hears_metrics =
        std::ranges::any_of(events, [](const std::string& it) { return is_of_steps(it); });
    const RunInfo& run = host_.run();
    call("start", {{"hears_metrics", hears_metrics},
                   {"run",
                    {{"name", run.name},
                     {"folder", run.folder},
                     {"rank", run.rank},
                     {"world_size", run.world_size},
                     {"language", run.language}}}});
    if (declared_.facts.value("full_steps_only", false)) host()->take_full_steps_only(host());
    if (hears_metrics) subscribe<&Proxy::note_metric>("metric");
    for (const json& event : events) subscribe<&Proxy::deliver>(event);
  }

  void close() {
    if (channel_) call("close", {{"metrics", std::exchange(new_metrics_, json::object())}});
    channel_.reset();
    if (files_) files_->close();
  }

  void action(const looptap_position* position, std::uint32_t* action) {
    const json chosen = call("action", {{"timestamp", timestamp_of(*position)}});
    *action = chosen.is_null() ? std::uint32_t{LOOPTAP_SKIP} : chosen.get<std::uint32_t>();
  }

  void open_window(const looptap_window* /*window*/) {
    columns_ = {};
    left_out_ = 0;
    call("open_window", json::object());
  }

  void add_records(const looptap_records* given) {
    constexpr std::size_t most_in_window = 5'000'000;  // they take 100 bytes each
    looptap_records records = *given;
    records.count = std::min(records.count, most_in_window - columns_.rows());
    left_out_ += static_cast<std::int64_t>(given->count - records.count);
    if (records.count == 0) return;
    const Columns::Block block = columns_.encode(records);
    call("add_records", {{"count", records.count}, {"texts", block.new_texts}}, block.bytes);
  }

  void close_window(const looptap_window* window) {
    if (window->active_steps == 0) return;
    if (left_out_ > 0) {
      host_.warning("a window has lost its last " + std::to_string(left_out_) +
                    " records, since Python gets all at once; record fewer steps in each");
    }
    std::optional<AtomicFile> file;
    if (files_) file.emplace(files_->folder());
    call("close_window",
         {{"counts",
           {window->index, window->first_batch, window->active_steps, window->dropped + left_out_}},
          {"timestamp", timestamp_of(*window->position)},
          {"file", file ? file->temporary_path().string() : ""}});
    if (file && files_) files_->publish(*file, *window);
  }

  void judge(const looptap_judging* judging) {
    judging_ = judging;
    connect();
    call("judge", json::object());
  }

 private:
  void connect() {
    if (channel_) return;
    const std::uint32_t kind = declared_.descriptor.kind;
    channel_ = std::make_unique<Channel>((kind == LOOPTAP_SCHEDULE || kind == LOOPTAP_CALLBACK) &&
                                         bridge::interpreter() != nullptr);
    call("create", {{"file", declared_.file.string()},
                    {"rule", kind == LOOPTAP_RULE ? declared_.descriptor.name : ""},
                    {"options", options_}});
  }

  template <auto method>
  void subscribe(const std::string& event) {
    const looptap_event_fn pass_on = [](void* self, const looptap_event* happened) {
      auto& proxy = *static_cast<Proxy*>(self);
      return detail::call_guarded(proxy.host(), [&] { (proxy.*method)(*happened); });
    };
    host()->subscribe(host(), event.c_str(), pass_on, this);
  }

  void note_metric(const looptap_event& event) {
    const json args = json_of({event.args, event.arg_count});
    new_metrics_[args.value("name", "")] = args.value("value", json());
  }

  void deliver(const looptap_event& event) {
    // What a callback logs from its `metric` method must not come back to it for ever.
    if (is_acting_) return;
    call("event", {{"name", event.name},
                   {"timestamp", timestamp_of(*event.position)},
                   {"args", json_of({event.args, event.arg_count})},
                   {"metrics", std::exchange(new_metrics_, json::object())}});
  }

  std::string read(const std::string& topic) const {
    std::string list = "[";
    const looptap_fact_fn add = [](void* all, const looptap_value* fact) {
      auto& text = *static_cast<std::string*>(all);
      (text += text.size() > 1 ? "," : "") +=
          json_of(*fact).dump(-1, ' ', false, json::error_handler_t::replace);
      return 0;
    };
    throw_if_failed(judging_->read(judging_, topic.c_str(), add, &list));
    return list + "]";
  }

  json call(const char* method, json arguments, std::string_view block = {}) {
    json reply;
    try {
      reply = channel_->call(method, std::move(arguments), block,
                             [this](const std::string& topic) { return read(topic); });
    } catch (const std::exception&) {
      channel_.reset();
      throw;
    }
    is_acting_ = true;
    const char* refusal = base::failure_of([&] {
      for (const json& each : reply.value("actions", json::array())) act(each);
    });
    is_acting_ = false;
    throw_if_failed(refusal);
    if (reply.contains("error")) fail(reply.at("error"));
    return reply.value("result", json());
  }

  [[noreturn]] void fail(const json& error) const {
    const std::string message = error.at("message");
    if (const std::string option = error.value("option", ""); !option.empty())
      throw OptionError(option.c_str(), message);
    if (error.value("is_disk_full", false))
      throw std::system_error(ENOSPC, std::generic_category(), message);
    if (error.contains("traceback") && judging_ == nullptr) host_.error(error.at("traceback"));
    throw std::runtime_error(message);
  }

  /// Does what Plugin._tell was asked for.
  void act(const json& action) const {
    const std::string name = action.at(0);
    const std::string text =
        action.at(1).is_string() ? action[1].get<std::string>() : action[1].dump();
    const ValueTree last(action.back());
    if (name == "info") host_.info(text);
    if (name == "warning") host_.warning(text);
    if (name == "stop") host_.request_stop(text);
    if (name == "announce") announce(host_, text, true);
    if (name == "metric") host_.log_metric(text, Fact(last.root()).number());
    if (name == "record")
      throw_if_failed(host()->record(host(), text.c_str(), last.root().fields, last.root().count));
    if (judging_ == nullptr) return;
    if (name == "not_seen") judging_->not_seen(judging_, text.c_str());
    if (name != "report") return;
    const std::string advice = action.at(2);
    const looptap_finding finding{sizeof(looptap_finding),
                                  severity_of(action.at(3)),
                                  action.at(4) == true ? std::uint32_t{LOOPTAP_WAITS_FOR_END} : 0,
                                  text.c_str(),
                                  advice.c_str(),
                                  "",
                                  0,
                                  last.root().fields,
                                  last.root().count};
    judging_->report(judging_, &finding);
  }

  Host host_;
  const Declared& declared_;
  json options_ = json::object();
  std::unique_ptr<Channel> channel_;  // null until it is needed, and once its process is gone
  json new_metrics_ = json::object();
  bool is_acting_ = false;
  std::optional<WindowFiles> files_;
  Columns columns_;
  std::int64_t left_out_ = 0;
  const looptap_judging* judging_ = nullptr;
};

template <auto method, class... Args>
int pass_on(void* self, Args... args) {
  auto& proxy = *static_cast<Proxy*>(self);
  return detail::call_guarded(proxy.host(), [&] { (proxy.*method)(args...); });
}

}  // namespace

std::uint32_t severity_of(const json& word) {
  return word == "error"     ? LOOPTAP_SEVERITY_ERROR
         : word == "warning" ? LOOPTAP_SEVERITY_WARNING
         : word == "note"    ? LOOPTAP_SEVERITY_NOTE
                             : 0;
}

void bind_proxy(looptap_descriptor& descriptor) {
  descriptor.create = [](const looptap_host* host, void** instance) {
    return detail::call_guarded(host, [&] { *instance = new Proxy(host); });
  };
  descriptor.destroy = [](void* self) { delete static_cast<Proxy*>(self); };
  descriptor.start = pass_on<&Proxy::start>;
  descriptor.close = pass_on<&Proxy::close>;
  descriptor.action = pass_on<&Proxy::action>;
  descriptor.on_window_open = pass_on<&Proxy::open_window>;
  descriptor.on_records = pass_on<&Proxy::add_records>;
  descriptor.on_window_close = pass_on<&Proxy::close_window>;
  descriptor.judge = pass_on<&Proxy::judge>;
}

}  // namespace looptap::registry::python
