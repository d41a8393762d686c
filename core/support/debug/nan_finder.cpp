#include "support/debug/nan_finder.hpp"

#include <fmt/format.h>

#include <looptap/plugin/text.hpp>
#include <utility>

#include "support/text/module_names.hpp"

namespace looptap {
namespace {

/// More than any step has. It limits memory in a loop that only runs forward passes.
constexpr std::size_t most_pending = 100'000;

std::string numbered(std::string_view noun, std::string_view index) {
  return index.empty() ? fmt::format("the {}", noun) : fmt::format("{} {}", noun, index);
}

}  // namespace

void NanFinder::begin_step(std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  step_ = step;
  ++pass_;
  has_seen_call_ = false;
}

void NanFinder::join_step(std::int64_t step) {
  begin_step(step);
  const std::scoped_lock lock(mutex_);
  has_seen_call_ = true;
}

void NanFinder::begin_again() {
  const std::scoped_lock lock(mutex_);
  has_seen_call_ = false;
  checks_again_ = true;
}

bool NanFinder::is_done() const {
  const std::scoped_lock lock(mutex_);
  return is_done_with_pass();
}

std::int64_t NanFinder::faulty_steps() const {
  const std::scoped_lock lock(mutex_);
  return faulty_steps_;
}

std::optional<Fault> NanFinder::see(const looptap_tensor_event& event) {
  const std::scoped_lock lock(mutex_);
  const bool is_first_call = !has_seen_call_ && !options_.is_filtered;
  if (event.moment == LOOPTAP_ON_OUTPUTS && std::string_view(event.type) != "tap")
    has_seen_call_ = true;
  const std::string_view caller =
      event.caller != nullptr && !options_.is_filtered ? event.caller : "";
  for (const looptap_named_tensor& each : std::span(event.tensors, event.tensor_count)) {
    const View place{step_,      event.moment, {},        event.path,
                     event.type, caller,       each.name, is_first_call};
    if (auto fault = check(place, each.tensor)) return fault;
  }
  return std::nullopt;
}

std::optional<Fault> NanFinder::see(std::span<const looptap_parameter> parameters,
                                    Subject subject) {
  const std::scoped_lock lock(mutex_);
  if (parameters.empty() || is_done_with_pass()) return std::nullopt;
  std::vector<const looptap_tensor*> tensors;
  std::vector<const char*> names;
  for (const looptap_parameter& parameter : parameters) {
    const auto* tensor = subject == Subject::gradients ? parameter.gradient : parameter.value;
    if (tensor == nullptr) continue;
    tensors.push_back(tensor);
    names.push_back(parameter.name);
  }
  std::vector<looptap_non_finite> counts(tensors.size());
  std::vector<looptap_tensor*> handles(tensors.size());
  const char* failure =
      table_.screen_non_finite(tensors.data(), tensors.size(), counts.data(), handles.data());
  std::vector<OwnedTensor> owned;
  owned.reserve(handles.size());
  for (looptap_tensor* handle : handles) owned.emplace_back(handle, table_.release);
  throw_if_failed(failure);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (auto fault = take({step_, 0, subject, "", "", "", names[i], false}, counts[i],
                          std::move(owned[i]), tensors[i]))
      return fault;
  }
  return std::nullopt;
}

std::optional<Fault> NanFinder::catch_up() {
  const std::scoped_lock lock(mutex_);
  return finish_pending();
}

std::optional<Fault> NanFinder::check(const View& place, const looptap_tensor* tensor) {
  if (is_done_with_pass()) return std::nullopt;
  looptap_non_finite counts{};
  looptap_tensor* handle = nullptr;
  throw_if_failed(table_.screen_non_finite(&tensor, 1, &counts, &handle));
  return take(place, counts, OwnedTensor(handle, table_.release), tensor);
}

std::optional<Fault> NanFinder::take(const View& place, const looptap_non_finite& counts,
                                     OwnedTensor owned, const looptap_tensor* tensor) {
  if (!owned) {
    if (counts.nan + counts.positive_infinity + counts.negative_infinity == 0) return std::nullopt;
    // If any are pending, one of those may be the cause.
    if (pending_.empty()) return judge(place, counts, tensor);
  }
  pending_.push_back(
      {{place.step, place.moment, place.subject, std::string(place.path), std::string(place.type),
        std::string(place.caller), std::string(place.name), place.is_first_call},
       counts,
       std::move(owned)});
  return pending_.size() < most_pending ? std::nullopt : finish_pending();
}

std::optional<Fault> NanFinder::finish_pending() {
  if (pending_.empty() || table_.is_capturing() != 0) return std::nullopt;
  const std::vector<Pending> pending = std::exchange(pending_, {});
  std::vector<const looptap_tensor*> handles;
  for (const Pending& each : pending) {
    if (each.handle) handles.push_back(each.handle.get());
  }
  std::vector<looptap_non_finite> counted(handles.size());
  throw_if_failed(table_.finish_counts(handles.data(), handles.size(), counted.data()));

  auto next = counted.begin();
  for (const auto& [at, counts, handle] : pending) {
    const View place{at.step, at.moment, at.subject, at.path,
                     at.type, at.caller, at.name,    at.is_first_call};
    if (auto fault = judge(place, handle ? *next++ : counts, nullptr)) return fault;
  }
  return std::nullopt;
}

bool NanFinder::is_usual_in_buffer(const View& place, const looptap_non_finite& counts) {
  if (counts.nan == 0 && counts.positive_infinity == 0) return true;  // at most a mask
  looptap_non_finite& usual = usual_in_buffers_[std::string(place.name)];
  const bool is_new = (counts.nan > 0 && usual.nan == 0) ||
                      (counts.positive_infinity > 0 && usual.positive_infinity == 0);
  usual.nan |= counts.nan;
  usual.positive_infinity |= counts.positive_infinity;
  return !is_new || place.subject == Subject::first_buffers;
}

std::optional<Fault> NanFinder::judge(const View& place, const looptap_non_finite& counts,
                                      const looptap_tensor* tensor) {
  if (place.moment == 0 && place.subject >= Subject::first_buffers &&
      is_usual_in_buffer(place, counts))
    return std::nullopt;
  // Models mask with -inf on the way forward. It is a fault only once it has turned into a NaN.
  const bool may_be_mask = place.moment == LOOPTAP_ON_INPUTS || place.moment == LOOPTAP_ON_OUTPUTS;
  if (place.moment == LOOPTAP_ON_INPUTS && counts.negative_infinity > 0) {
    masked_module_ = fmt::format("{} {}", place.step, module_label(place.path, place.type));
    masked_count_ = counts.negative_infinity;
  }
  const std::int64_t infinities =
      counts.positive_infinity + (may_be_mask ? 0 : counts.negative_infinity);
  if (counts.nan == 0 && (options_.allows_infinity || infinities == 0)) return std::nullopt;

  Fault fault = explain(place, counts);
  if (options_.review && !options_.review(fault, {place.moment, place.subject, place.name, tensor}))
    return std::nullopt;
  return count(std::move(fault));
}

std::optional<Fault> NanFinder::admit(Fault fault) {
  const std::scoped_lock lock(mutex_);
  if (is_done_with_pass()) return std::nullopt;
  return count(std::move(fault));
}

Fault NanFinder::count(Fault fault) {
  checks_again_ = false;
  const std::string place =
      fault.phase + fault.module + fault.tensor + fault.operator_name + fault.line;
  fault.is_news = faulty_pass_ < pass_ - 1 && reported_.insert(place).second;
  if (std::exchange(faulty_pass_, pass_) != pass_) ++faulty_steps_;
  return fault;
}

Fault NanFinder::explain(const View& place, const looptap_non_finite& counts) const {
  const std::string module = module_label(place.path, place.type);
  const std::string caller(place.caller);
  std::string cause;
  Fault fault{.step = place.step, .phase = "backward", .counts = at_least(counts)};
  const auto of_module = [&](std::string_view noun) {
    return fmt::format("{} of {}", numbered(noun, place.name), module);
  };
  if (place.moment == LOOPTAP_ON_INPUTS && place.is_first_call && caller.empty()) {
    fault.phase = "data";
    fault.tensor = of_module("input");
    cause = "It came with the data: no module had run before";
  } else if (place.moment == LOOPTAP_ON_INPUTS || place.type == "tap") {
    if (place.moment != LOOPTAP_ON_OUTPUT_GRADIENT) fault.phase = "forward";
    fault.module = caller;
    fault.tensor = place.type == "tap" ? module : of_module("input");
    cause = caller.empty() ? "It comes from the data, or from code between the hooked modules"
                           : "The code of " + caller + " made it";
  } else if (place.moment == LOOPTAP_ON_OUTPUTS) {
    fault.phase = "forward";
    fault.module = module;
    fault.tensor = of_module("output");
    cause = masked_module_ == fmt::format("{} {}", place.step, module)
                ? fmt::format("Its input held {}: is a whole row masked?",
                              show_counts({0, 0, masked_count_}, true))
                : "Its inputs were sound";
  } else if (place.moment == LOOPTAP_ON_OUTPUT_GRADIENT) {
    fault.module = caller;
    fault.tensor = "the gradient of " + of_module("output");
    cause = caller.empty() ? "The loss, or other code that uses this output, made it"
                           : "The code of " + caller + " made it";
  } else if (place.moment == LOOPTAP_ON_INPUT_GRADIENT) {
    fault.module = module;
    fault.tensor = "the gradient of " + of_module("input");
    cause = "The gradient that it was given was sound";
  } else if (place.moment == LOOPTAP_ON_LOSS) {
    fault.phase = "loss";
    fault.tensor = "the loss";
    cause = "No hooked module made it; check the targets and the loss function";
  } else if (place.subject == Subject::gradients) {
    fault.tensor = fmt::format("the gradient of the parameter {}", place.name);
    cause = "No gradient between the hooked modules had any";
  } else if (place.subject == Subject::buffers) {
    fault.phase = "buffer";
    fault.tensor = fmt::format("the buffer {}", place.name);
    cause = "It was sound before the step";
  } else if (place.subject == Subject::updated_weights) {
    fault.phase = "update";
    fault.tensor = fmt::format("the parameter {}", place.name);
    cause = "The update made it, from sound gradients";
  } else {
    fault.phase = "weights";
    fault.tensor = fmt::format("the parameter {}", place.name);
    cause = "It was so before the step";
  }
  fault.text = fmt::format("{} in {}. {}{}", show_counts(counts, place.moment != 0), fault.tensor,
                           cause, cause.ends_with('?') ? "" : ".");
  return fault;
}

}  // namespace looptap
