#include "runtime/host/host_functions.hpp"

#include <filesystem>
#include <looptap/plugin/json.hpp>

#include "base/failure_text.hpp"
#include "base/output_extension.hpp"
#include "formats/topics.hpp"
#include "registry/extensions.hpp"
#include "registry/files_extension.hpp"
#include "runtime/host/flight_extension.hpp"
#include "runtime/host/gpus_extension.hpp"
#include "runtime/host/stacks_extension.hpp"
#include "runtime/windows/handler_worker.hpp"

namespace looptap::runtime {
namespace {

using HostPointer = const looptap_host*;

const registry::HostTable& table_of(HostPointer host) {
  return *static_cast<const registry::HostTable*>(host);
}
record::Recorder& recorder_of(HostPointer host) { return services_of(host).recorder; }

const record::Label* label_of(const char* name, const char* category) {
  return record::intern(name, category != nullptr ? category : "");
}

/// A guard may throw at an event that a plugin emits, and no exception may cross the C interface.
template <class Body>
void without_throwing(EventBus& bus, const Body& body) {
  if (bus.on_loop_thread()) {
    bus.deferring(body);
  } else {
    body();
  }
}

int subscribe(HostPointer host, const char* event, looptap_event_fn function, void* user) {
  Listener* listener = context_of(host).listener;
  if (listener == nullptr) return 1;
  const auto handler = [host, listener, function, user](const looptap_event& happened) {
    const auto failure = registry::Instance::call_plugin(function, user, &happened);
    if (!failure) return;
    if (failure->is_disk_full && !listener->is_guard) {
      if (!std::exchange(listener->has_met_full_disk, true))
        services_of(host).log.write(LOOPTAP_LOG_ERROR, listener->name + ": " + failure->message);
      return;
    }
    throw Error(listener->is_guard ? listener->name + ": " + failure->message : failure->message);
  };
  services_of(host).bus.subscribe(*listener, event, handler);
  return 0;
}

int take_full_steps_only(HostPointer host) {
  Listener* listener = context_of(host).listener;
  const registry::Entry& entry = table_of(host).instance->entry();
  if (listener == nullptr) return 0;
  listener->takes_full_steps_only = entry.full_steps_only().value_or(true);
  return listener->takes_full_steps_only && entry.schedule == nullptr ? 1 : 0;
}

void emit(HostPointer host, const char* event, const looptap_arg* args, std::size_t count) {
  EventBus& bus = services_of(host).bus;
  without_throwing(bus, [&] { bus.publish(event, {args, count}); });
}

void announce_file(HostPointer host, const char* path, const char* artifact_name, int overwrite) {
  // At once, since the event waits for the loop, which may hang until it is killed.
  without_throwing(services_of(host).bus, [&] {
    services_of(host).pending_uploads.add_for_all(path, artifact_name, overwrite != 0);
  });
  const auto args = make_args(Arg{"path", path}, Arg{"artifact_name", artifact_name},
                              Arg{"overwrite", overwrite != 0});
  emit(host, "artifact", args.data(), args.size());
}

void remove_file(HostPointer host, const char* path) {
  const HostServices& run = services_of(host);
  run.bus.after_artifacts([held = &run.held_files, log = &run.log, file = std::string(path)] {
    held->when_free(file, [file, log] {
      std::error_code error;
      std::filesystem::remove(file, error);
      if (error) log->write(LOOPTAP_LOG_WARNING, "cannot remove " + file + ": " + error.message());
    });
  });
}

const char* record_fact(HostPointer host, const char* topic, const looptap_arg* values,
                        std::size_t count) {
  return base::failure_of([&] {
    formats::check_recorded_topic(topic);
    std::string fields = ",\"rank\":" + std::to_string(services_of(host).info.rank);
    for (const looptap_arg& value : std::span(values, count)) {
      if (const std::string name = value.name; name == "step" || name == "time" || name == "rank")
        throw std::invalid_argument("looptap adds '" + name + "' to a fact; choose another name");
      append_json_string(fields += ',', value.name);
      append_json_value(fields += ':', value.value);
    }
    services_of(host).metrics.record(topic, std::move(fields));
  });
}

void add_records(HostPointer /*host*/, const looptap_records* records) {
  const Recipients* recipients = HandlerWorker::closing_window();
  if (recipients == nullptr || records->count == 0 || recipients->handlers.empty()) return;
  const auto for_all = std::make_shared<RecordStore>();
  const auto allocations = std::make_shared<RecordStore>();
  for (std::size_t i = 0; i < records->count; ++i) {
    const looptap_record& record = *looptap_record_at(records, i);
    ((record.flags & LOOPTAP_RECORD_ALLOCATION) != 0 ? allocations : for_all)->add(record);
  }
  for (const auto& handler : recipients->handlers) {
    if (!for_all->records().empty()) handler->add(recipients->window, for_all);
    if (handler->wants_allocations && !allocations->records().empty())
      handler->add(recipients->window, allocations);
  }
}

void visit_parameters(HostPointer host, looptap_tensor_fn visit, void* user) {
  for (const looptap_parameter& each : services_of(host).tensors.watched().parameters()) {
    visit(user, each.name, each.value);
  }
}

int hook_tensors(HostPointer host, std::uint32_t moments, const char* filter_option,
                 looptap_tensor_event_fn function, void* user) {
  Listener* listener = context_of(host).listener;
  const registry::Entry& entry = table_of(host).instance->entry();
  const config::Node* filter =
      filter_option != nullptr ? entry.values.find(filter_option) : nullptr;
  if (listener == nullptr ||
      (filter_option != nullptr && (filter == nullptr || filter->is_scalar()))) {
    return 1;
  }
  auto hook = std::make_shared<bridge::TensorHook>();
  hook->moments = moments;
  hook->calls = context_of(host).calls;
  if (filter != nullptr) {
    for (const config::Node& pattern : filter->children) hook->patterns.push_back(pattern.text);
    hook->where = filter->origin.str() + ": '" + filter_option + "' of " + entry.title();
  }
  services_of(host).tensors.add(*listener, std::move(hook), function, user);
  return 0;
}

const looptap_tensors* tensors_table() {
  static const looptap_tensors table = [] {
    looptap_tensors whole = *bridge::program_libtorch()->tensors;
    whole.hook = hook_tensors;
    whole.choose_calls = [](HostPointer host, std::uint32_t kinds) {
      *context_of(host).calls = kinds;
    };
    whole.parameters = [](HostPointer host, std::size_t* count) {
      const auto all = services_of(host).tensors.watched().parameters();
      *count = all.size();
      return all.data();
    };
    whole.buffers = [](HostPointer host, std::size_t* count) {
      const auto all = services_of(host).tensors.watched().buffers();
      *count = all.size();
      return all.data();
    };
    return whole;
  }();
  return &table;
}

const void* extension(HostPointer host, const char* id) {
  static constexpr looptap_trace_source trace_source{
      sizeof(looptap_trace_source),
      [](HostPointer h) {
        return context_of(h).lane != nullptr ? context_of(h).lane->now_ns() : 0;
      },
      add_records,
      [](HostPointer h) {
        const Lane* lane = context_of(h).lane;
        const bool is_wanted =
            lane != nullptr &&
            std::ranges::any_of(lane->handlers(), &HandlerQueue::wants_allocations);
        return is_wanted ? 1 : 0;
      }};
  static constexpr looptap_libtorch libtorch{sizeof(looptap_libtorch), visit_parameters};
  if (std::string_view(id) == LOOPTAP_FILES) return &registry::files_table();
  if (std::string_view(id) == LOOPTAP_GPUS) return &gpus_table();
  if (std::string_view(id) == LOOPTAP_STACKS) return &stacks_table();
  if (std::string_view(id) == LOOPTAP_FLIGHT) return &flight_table();
  if (std::string_view(id) == LOOPTAP_OUTPUT) return &base::output_table();
  if (registry::depends_on_program(id)) {
    if (!registry::extension_problem(id).empty()) return nullptr;
    if (std::string_view(id) == LOOPTAP_TENSORS) return tensors_table();
    if (std::string_view(id) == LOOPTAP_STATE) return &state_table();
    if (std::string_view(id) == LOOPTAP_MEMORY) return bridge::program_libtorch()->memory;
    if (std::string_view(id) == LOOPTAP_OPERATORS) return bridge::program_libtorch()->operators;
    if (std::string_view(id) == LOOPTAP_SETTINGS) return bridge::program_libtorch()->settings;
    return &libtorch;
  }
  const bool is_source = table_of(host).instance->entry().plugin->is_trace_source();
  return is_source && std::string_view(id) == LOOPTAP_TRACE_SOURCE ? &trace_source : nullptr;
}

void connect_recorder(looptap_host& table) {
  table.is_recording = [](HostPointer host) { return recorder_of(host).wants() ? 1 : 0; };
  table.begin_span = [](HostPointer host, const char* name, const char* category) -> void* {
    record::Recorder& recorder = recorder_of(host);
    return recorder.wants() ? recorder.buffer().begin(label_of(name, category)) : nullptr;
  };
  table.end_span = [](HostPointer, void* span) {
    if (span != nullptr) record::Recorder::end(*static_cast<record::OpenSpan*>(span));
  };
  table.instant = [](HostPointer host, const char* name, const char* category) {
    record::Recorder& recorder = recorder_of(host);
    if (recorder.wants()) recorder.buffer().point(LOOPTAP_INSTANT_RECORD, label_of(name, category));
  };
  table.counter = [](HostPointer host, const char* name, const char* category,
                     const looptap_arg* series, std::size_t count) {
    record::Recorder& recorder = recorder_of(host);
    if (!recorder.wants()) return;
    recorder.buffer().point(LOOPTAP_COUNTER_RECORD, label_of(name, category), {series, count});
  };
}

PluginContext& connect(registry::Instance& instance, const HostServices& services) {
  registry::HostTable& table = instance.host();
  instance.log = {services.owner, &services.log};
  table.run = &services.info;
  table.context = std::make_shared<PluginContext>(PluginContext{services});
  table.extension = extension;
  table.subscribe = subscribe;
  table.emit = emit;
  table.log_metric = [](HostPointer host, const char* name, double value) {
    without_throwing(services_of(host).bus, [&] { services_of(host).metrics.log(name, value); });
  };
  table.request_stop = [](HostPointer host, const char* reason) {
    services_of(host).stop.make(table_of(host).instance->entry().title(), reason);
  };
  table.record = record_fact;
  table.take_full_steps_only = take_full_steps_only;
  table.request_full_step = [](HostPointer host, std::int64_t batch) {
    base::failure_of([&] { services_of(host).step_requests.add(batch); });
  };
  table.announce_file = announce_file;
  table.remove_file = remove_file;
  connect_recorder(table);
  return context_of(&table);
}

}  // namespace

PluginContext& context_of(HostPointer host) {
  return *static_cast<PluginContext*>(table_of(host).context.get());
}

std::shared_ptr<registry::Instance> start_plugin(const registry::Entry& entry,
                                                 const HostServices& services, Listener* listener,
                                                 config::Diagnostics& diagnostics) {
  std::shared_ptr<registry::Instance> instance = registry::Instance::create(entry, diagnostics);
  if (!instance) return nullptr;
  PluginContext& context = connect(*instance, services);
  context.listener = listener;
  const auto failure = instance->call(instance->functions().start);
  context.listener = nullptr;
  if (failure) instance->report(*failure, diagnostics);
  return failure ? nullptr : instance;
}

}  // namespace looptap::runtime
