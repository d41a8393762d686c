// A rule's description of itself: the one source of `looptap explain`, its docs and its selection.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <vector>

namespace looptap {

enum class Severity : std::uint32_t {
  error = LOOPTAP_SEVERITY_ERROR,      ///< the run or its result is lost
  warning = LOOPTAP_SEVERITY_WARNING,  ///< something is wrong
  note = LOOPTAP_SEVERITY_NOTE,        ///< it can be true of a sound run too
};

namespace detail {
template <class P>
class Exported;
}

/// It keeps the pointers that it is given, so pass string literals.
class RuleSpec {
 public:
  /// By default, the check's name. "training" makes the verdict depend on the rule.
  RuleSpec& group(const char* name) { return set(rule_.group, name); }
  /// When it reports, and why that matters.
  RuleSpec& explanation(const char* text) { return set(rule_.explanation, text); }
  /// A loop that it finds fault with.
  RuleSpec& wrong(const char* code) { return set(rule_.wrong, code); }
  /// That loop, mended.
  RuleSpec& right(const char* code) { return set(rule_.right, code); }

  /// Without the topic, the rule is not seen. Selecting the rule switches the `recorder` on.
  RuleSpec& needs(const char* topic, const char* recorder = "") {
    needs_.push_back({topic, recorder});
    return *this;
  }

  // Each of these takes a rule's id, or "id/variety" for only some of its findings.

  /// That rule's finding is then told as a part of this one's.
  RuleSpec& causes(const char* id) { return relate(id, LOOPTAP_CAUSES); }
  /// Like causes(), if the two findings' steps are close.
  RuleSpec& causes_nearby(const char* id) { return relate(id, LOOPTAP_CAUSES_NEARBY); }
  /// Like causes(), if that rule's finding has the later step.
  RuleSpec& causes_later(const char* id) { return relate(id, LOOPTAP_CAUSES_LATER); }
  /// That rule's finding adds nothing to this one's, and is dropped unless it is the graver one.
  RuleSpec& supersedes(const char* id) { return relate(id, LOOPTAP_SUPERSEDES); }

 private:
  template <class P>
  friend class Spec;
  template <class P>
  friend class detail::Exported;

  RuleSpec& set(const char*& field, const char* text) {
    field = text;
    return *this;
  }
  RuleSpec& relate(const char* id, std::uint32_t relation) {
    effects_.push_back({id, relation});
    return *this;
  }
  const looptap_rule* finish() {
    rule_.needs = needs_.data();
    rule_.need_count = needs_.size();
    rule_.effects = effects_.data();
    rule_.effect_count = effects_.size();
    return &rule_;
  }

  const char* id_ = "";
  looptap_rule rule_{sizeof(looptap_rule), 0, "", "", "", "", nullptr, 0, nullptr, 0};
  std::vector<looptap_need> needs_;
  std::vector<looptap_effect> effects_;
};

}  // namespace looptap
