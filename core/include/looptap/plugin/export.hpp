// Turns a plugin class into the C descriptor of abi.h.
#pragma once

#include <looptap/plugin/kinds.hpp>
#include <looptap/plugin/redaction.hpp>
#include <looptap/plugin/spec.hpp>
#include <type_traits>
#include <vector>

namespace looptap::detail {

template <class P>
class Exported {
 public:
  Exported(const char* name, int (*create)(const looptap_host*, void**)) noexcept {
    descriptor_.size = sizeof(descriptor_);
    descriptor_.abi_version = LOOPTAP_ABI_VERSION;
    descriptor_.name = name;
    descriptor_.create = create;
    bind_functions();
    try {
      describe();
    } catch (const std::exception& error) {
      broken_ = error.what();  // there is no host to tell before create
    }
  }

  const looptap_descriptor* descriptor() const { return &descriptor_; }

  int create(const looptap_host* host, void** instance) const {
    output = static_cast<const looptap_output*>(host->extension(host, LOOPTAP_OUTPUT));
    P* plugin = nullptr;
    const int status = call_guarded(host, [&] {
      if (broken_) throw std::runtime_error(*broken_);
      plugin = new P();
      base(plugin).host_ = host;
      base(plugin).spec_ = &spec_;
      if constexpr (std::is_base_of_v<SpeedUp, P>) {
        if (spec_.exactness_ == 0) throw std::logic_error("describe() must call spec.speed_up()");
        static_cast<SpeedUp*>(plugin)->name_ = descriptor_.name;
      }
      for (const OptionSpec& option : spec_.options_) {
        option.assign_(*plugin, *host->option(host, option.name_.c_str()));
      }
      base(plugin).check();
    });
    if (status == 0) {
      *instance = plugin;
    } else {
      delete plugin;
    }
    return status;
  }

 private:
  static Plugin& base(void* instance) { return *static_cast<P*>(instance); }

  template <class Kind, class Body>
  static int call(void* instance, const Body& body) {
    Kind& plugin = *static_cast<P*>(instance);
    return call_guarded(base(instance).host_, [&] { body(plugin); });
  }

  void describe() {
    const P defaults{};
    spec_.defaults_ = &defaults;
    if constexpr (std::is_base_of_v<TraceSource, P>) spec_.needs(LOOPTAP_TRACE_SOURCE);
    P::describe(spec_);
    spec_.defaults_ = nullptr;

    for (OptionSpec& option : spec_.options_) options_.push_back(option.finish());
    options_.push_back(nullptr);
    for (const auto& command : spec_.commands_) commands_.push_back(&command.declared);
    commands_.push_back(nullptr);
    descriptor_.commands = commands_.data();
    extensions_ = null_terminated(spec_.extensions_);
    schemes_ = null_terminated(spec_.schemes_);
    descriptor_.schemes = schemes_.data();
    if (!spec_.default_schedule_.empty())
      descriptor_.default_schedule = spec_.default_schedule_.c_str();
    if constexpr (std::is_base_of_v<Rule, P>) {
      descriptor_.name = spec_.rule_.id_;
      descriptor_.rule = spec_.rule_.finish();
    }
    descriptor_.flags = spec_.flags_;
    descriptor_.exactness = spec_.exactness_;
    descriptor_.guard_option = spec_.guard_option_;
    descriptor_.summary = spec_.summary_.c_str();
    descriptor_.options = options_.data();
    descriptor_.extensions = extensions_.data();
  }

  void bind_functions() {
    descriptor_.start = [](void* self) { return call<Plugin>(self, [](auto& p) { p.start(); }); };
    descriptor_.close = [](void* self) { return call<Plugin>(self, [](auto& p) { p.close(); }); };
    descriptor_.destroy = [](void* self) { delete static_cast<P*>(self); };
    descriptor_.on_request = [](void* self, const looptap_request* request) {
      return call<P>(self, [&](P& plugin) {
        for (const auto& command : static_cast<const Spec<P>*>(base(self).spec_)->commands_) {
          if (command.name == request->command) (plugin.*command.method)(CommandRequest(*request));
        }
      });
    };
    if constexpr (std::is_base_of_v<Schedule, P>) {
      descriptor_.kind = LOOPTAP_SCHEDULE;
      descriptor_.action = [](void* self, const Position* position, std::uint32_t* action) {
        return call<Schedule>(
            self, [&](auto& p) { *action = static_cast<std::uint32_t>(p.action(*position)); });
      };
      descriptor_.skips_until = [](void* self, const Position* position, std::int64_t* batch,
                                   double* total_wct) {
        return call<Schedule>(self, [&](auto& p) {
          const Schedule::Horizon horizon = p.skips_until(*position);
          *batch = horizon.batch;
          *total_wct = horizon.total_wct;
        });
      };
    } else if constexpr (std::is_base_of_v<Store, P>) {
      descriptor_.kind = LOOPTAP_STORE;
      descriptor_.put = [](void* self, const Artifact* artifact, int* is_final) {
        return call<Store>(self, [&](auto& p) {
          try {
            p.put(*artifact);
          } catch (const Refusal&) {
            *is_final = 1;
            throw;
          }
        });
      };
    } else if constexpr (std::is_base_of_v<Rule, P>) {
      descriptor_.kind = LOOPTAP_RULE;
      descriptor_.judge = [](void* self, const looptap_judging* judging) {
        return call<Rule>(self, [&](auto& rule) {
          rule.judging_ = judging;
          rule.judge();
        });
      };
    } else if constexpr (std::is_base_of_v<Callback, P>) {
      descriptor_.kind = LOOPTAP_CALLBACK;
    } else {
      static_assert(std::is_base_of_v<TraceHandler, P>,
                    "a plugin derives from looptap::Schedule, TraceHandler, Callback or Store");
      descriptor_.kind = LOOPTAP_TRACE_HANDLER;
    }
    if constexpr (std::is_base_of_v<RecordConsumer, P>) {
      using Inherited = decltype(&TraceSource::on_records);
      descriptor_.on_window_open = [](void* self, const Window* window) {
        return call<RecordConsumer>(self, [&](auto& p) { p.on_window_open(*window); });
      };
      descriptor_.on_records = [](void* self, const looptap_records* records) {
        return call<RecordConsumer>(self, [&](auto& p) { p.on_records(Records(*records)); });
      };
      if (std::is_same_v<decltype(&P::on_records), Inherited>) descriptor_.on_records = nullptr;
      descriptor_.on_window_close = [](void* self, const Window* window) {
        return call<RecordConsumer>(self, [&](auto& p) { p.on_window_close(*window); });
      };
    }
  }

  looptap_descriptor descriptor_{};
  Spec<P> spec_;
  std::vector<const looptap_option*> options_;
  std::vector<const looptap_command*> commands_;
  std::vector<const char*> extensions_;
  std::vector<const char*> schemes_;
  std::optional<std::string> broken_;
};

}  // namespace looptap::detail

/// Exports `Type` as the plugin `name`. Use it once in a shared object, outside any namespace.
// The state lives in this function and not in the template, whose statics the dynamic linker would
// share between two plugins with classes of the same name. It is never freed, as the host may use
// it while the process exits.
#define LOOPTAP_PLUGIN(Type, name)                                       \
  extern "C" const looptap_descriptor* looptap_plugin() {                \
    static const ::looptap::detail::Exported<Type>* const exported =     \
        new ::looptap::detail::Exported<Type>(                           \
            name, [](const looptap_host* host, void** instance) -> int { \
              return exported->create(host, instance);                   \
            });                                                          \
    return exported->descriptor();                                       \
  }
