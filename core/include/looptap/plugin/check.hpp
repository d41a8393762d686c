// Write a check: a plugin whose rules judge the facts of a run, outside the training process.
//
//   struct HighLoss : looptap::Rule {
//     static void describe(looptap::Spec<HighLoss>& spec) {
//       spec.summary("A loss is above 100.");
//       spec.rule("high_loss", looptap::Severity::warning).needs("losses");
//     }
//     void judge() override {
//       bool is_high = false;
//       read("losses", [&](const looptap::Fact& loss) { is_high |= loss["value"].number() > 100;
//       }); if (is_high) report({"the loss went above 100"});
//     }
//   };
//   LOOPTAP_CHECK_PLUGIN("mine", "The rules of our team.", HighLoss)
#pragma once

#include <exception>
#include <looptap/plugin.hpp>
#include <looptap/plugin/fact.hpp>

namespace looptap {

struct Finding {
  std::string text;  ///< what is wrong, where, and the evidence; without a capital or a full stop
  std::string advice{};                ///< what to do, in whole sentences
  std::optional<Severity> severity{};  ///< by default, the rule's
  double cost_seconds = 0;             ///< orders the findings of one severity
  std::string variety{};               ///< lets other rules name only some of this rule's findings
  bool is_about_machine = false;       ///< then it does not change the verdict
  bool waits_for_end = false;          ///< then a running job does not log it
};

/// Judges a run. If judge() throws, hangs or crashes, the report names the rule and goes on.
class Rule : public detail::Plugin {
 public:
  virtual void judge() = 0;

 protected:
  /// Calls `use` with each fact of a topic, in order.
  void read(const char* topic, const std::function<void(const Fact&)>& use) const {
    struct Reading {
      const std::function<void(const Fact&)>& use;
      std::exception_ptr failure;
    } reading{use, nullptr};
    const looptap_fact_fn pass_on = [](void* user, const looptap_value* fact) {
      try {
        static_cast<Reading*>(user)->use(Fact(*fact));
        return 0;
      } catch (...) {
        static_cast<Reading*>(user)->failure = std::current_exception();
        return 1;
      }
    };
    const char* failure = judging_->read(judging_, topic, pass_on, &reading);
    if (reading.failure) std::rethrow_exception(reading.failure);
    throw_if_failed(failure);
  }

  /// The evidence goes into the report's JSON. Its "step" marks the page's charts, and its "module"
  /// lets a config ignore the finding for that module.
  void report(const Finding& finding, std::initializer_list<Arg> evidence = {}) const {
    const std::vector<looptap_arg> raw(evidence.begin(), evidence.end());
    report(finding, raw.data(), raw.size());
  }
  void report(const Finding& finding, const looptap_arg* evidence, std::size_t count) const {
    std::uint32_t flags = finding.is_about_machine ? LOOPTAP_ABOUT_MACHINE : 0;
    if (finding.waits_for_end) flags |= LOOPTAP_WAITS_FOR_END;
    const looptap_finding raw{sizeof(looptap_finding),
                              finding.severity ? static_cast<std::uint32_t>(*finding.severity) : 0,
                              flags,
                              finding.text.c_str(),
                              finding.advice.c_str(),
                              finding.variety.c_str(),
                              finding.cost_seconds,
                              evidence,
                              count};
    judging_->report(judging_, &raw);
  }

  /// Says that the facts do not suffice for the rule to pass, and how to get them.
  void not_seen(const std::string& why) const { judging_->not_seen(judging_, why.c_str()); }
  /// For a rule whose one finding may be about several modules, and should leave these out.
  bool is_ignored(const std::string& module) const {
    return judging_->is_ignored(judging_, module.c_str()) != 0;
  }

 private:
  template <class P>
  friend class detail::Exported;
  const looptap_judging* judging_ = nullptr;
};

namespace detail {

/// `Tag` is a type of the plugin's own. Without it, the dynamic linker would share these statics
/// between two plugins with classes of the same name.
template <class Tag, class R>
const looptap_descriptor* export_rule() {
  static const Exported<R>* const exported = new Exported<R>(
      "",
      [](const looptap_host* host, void** rule) -> int { return exported->create(host, rule); });
  return exported->descriptor();
}

template <class Tag, class... Rules>
const looptap_descriptor* export_check(const char* name, const char* summary) {
  static const looptap_descriptor* const rules[] = {export_rule<Tag, Rules>()..., nullptr};
  static const looptap_descriptor check = [&] {
    looptap_descriptor declared{};
    declared.size = sizeof(declared);
    declared.abi_version = LOOPTAP_ABI_VERSION;
    declared.kind = LOOPTAP_CHECK;
    declared.name = name;
    declared.summary = summary;
    declared.rules = rules;
    return declared;
  }();
  return &check;
}

}  // namespace detail

}  // namespace looptap

/// Exports the rules' classes as the check `name`. Use it once in a shared object, outside any
/// namespace.
#define LOOPTAP_CHECK_PLUGIN(name, summary, ...)                                         \
  namespace {                                                                            \
  struct LooptapCheckTag;                                                                \
  }                                                                                      \
  extern "C" const looptap_descriptor* looptap_plugin() {                                \
    return ::looptap::detail::export_check<LooptapCheckTag, __VA_ARGS__>(name, summary); \
  }
