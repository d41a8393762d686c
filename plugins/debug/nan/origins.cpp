#include "debug/nan/origins.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <looptap/plugin/tensors.hpp>
#include <span>

namespace looptap::plugins {
namespace {

/// "aten::acos at model.cpp:21", or as much of that as is known.
std::string show_call(const looptap_origin& origin) {
  std::string call = *origin.operator_name != '\0' ? origin.operator_name : "an operator";
  if (*origin.line != '\0') return call + " at " + origin.line;
  const std::string function = origin.function;
  return function.empty() ? call : call + " in " + function + (function.ends_with(')') ? "" : "()");
}

/// The same with its module, as the subject of a sentence.
std::string show_subject(const looptap_origin& origin) {
  return show_call(origin) + (*origin.module != '\0' ? fmt::format(", in {},", origin.module) : "");
}

std::string show_inputs(const looptap_origin& origin) {
  if (const looptap_origin* mask = origin.earlier) {
    const bool is_softmax = std::string_view(origin.operator_name).ends_with("softmax");
    return fmt::format(" Its input held {} from {}{}", show_counts(mask->counts), show_call(*mask),
                       is_softmax ? ": is a whole row masked?" : ".");
  }
  std::vector<std::string> ranges;
  for (const looptap_input& input : std::span(origin.inputs, origin.input_count)) {
    if (std::isnan(input.least)) return "";
    ranges.push_back(fmt::format("from {:.3g} to {:.3g}", input.least, input.greatest));
  }
  if (ranges.empty()) return "";
  if (ranges.size() == 1 && origin.inputs->least == origin.inputs->greatest)
    return fmt::format(" Its input was {:.3g}.", origin.inputs->least);
  return fmt::format(" Its {} ranged {}.", ranges.size() == 1 ? "input" : "inputs",
                     fmt::join(ranges, ", and "));
}

void explain_gradient(const looptap_origin& origin, Fault& fault) {
  const bool knows_call = *origin.operator_name != '\0' || *origin.function != '\0';
  const std::string subject = show_subject(origin);
  fault.phase = "backward";
  fault.text =
      fmt::format("{}{} made {}.", origin.node,
                  knows_call ? ", of " + subject + (subject.ends_with(',') ? "" : ",") : "",
                  show_counts(origin.counts));
  if (origin.input_count == 0) {
    fault.text += " Or a hook did, which the program has registered on that result.";
  } else if (origin.earlier != nullptr) {
    fault.text += fmt::format(
        " Going forward, {} had made {}. Masking a result does not mask its gradient: mask the "
        "input instead.",
        show_call(*origin.earlier), show_counts(origin.earlier->counts));
  } else {
    fault.text += " The gradient that it was given was sound.";
  }
}

void explain_write(const looptap_origin& origin, Fault& fault) {
  const std::string written = show_counts(origin.counts);
  const std::string held = show_counts(origin.reached) + " in " + origin.tensor;
  fault.phase = fault.tensor.starts_with("the buffer") ? "buffer" : "update";
  fault.counts = origin.reached;
  if (origin.is_inexact != 0) {
    fault.text = fmt::format(
        "{}. They came in a light step, from step {} to {}, which saw no write{}.", held,
        origin.first_batch, origin.batch,
        *origin.operator_name != '\0' ? "; in full steps, " + show_call(origin) + " writes there"
                                      : "");
  } else if (!written.empty()) {
    fault.text = fmt::format("{} wrote {} to {}.", show_subject(origin), written, origin.tensor);
  } else if (*origin.operator_name != '\0' || *origin.function != '\0') {
    fault.text = fmt::format("{}, which {} wrote last.", held, show_call(origin));
  } else {
    fault.text = held + ". No operator was seen to write there.";
  }
}

}  // namespace

Fault Origins::explain(const looptap_origin& origin) const {
  Fault fault{.step = origin.batch,
              .phase = "forward",
              .module = origin.module,
              .tensor = origin.tensor,
              .operator_name = origin.operator_name,
              .node = origin.node,
              .line = origin.line,
              .counts = at_least(origin.counts)};
  const std::string counts = show_counts(origin.counts);
  if (origin.kind == LOOPTAP_ORIGIN_GRADIENT) {
    explain_gradient(origin, fault);
    fault.text += " It reached " + fault.tensor + ".";
    if (origin.is_inexact != 0)
      fault.text +=
          " The step was light, and no full one has shown that node's line. The next steps are "
          "full.";
  } else if (origin.kind == LOOPTAP_ORIGIN_WRITE) {
    explain_write(origin, fault);
  } else if (origin.kind != LOOPTAP_ORIGIN_RESULT && origin.earlier != nullptr) {
    fault.text =
        fmt::format("{} was given {}. Earlier in the step, {} had made {}.", show_subject(origin),
                    counts, show_subject(*origin.earlier), show_counts(origin.earlier->counts));
  } else if (origin.kind == LOOPTAP_ORIGIN_DATA) {
    fault.phase = "data";
    fault.text = fmt::format(
        "{} was given {} that came with the data{}.", show_subject(origin), counts,
        traces_operators_ ? ""
                          : ", or from code without gradients, which 'operators: true' checks");
  } else if (origin.kind == LOOPTAP_ORIGIN_INPUT) {
    fault.text =
        fmt::format("{} was given {} whose making was not seen.", show_subject(origin), counts);
  } else {
    fault.text = fmt::format("{} made {}.{}", show_subject(origin), counts, show_inputs(origin));
    const bool is_state = !fault.tensor.empty() && fault.tensor != "the loss";
    if (is_state) fault.text += " It reached " + fault.tensor + ".";
    if (fault.node.empty() && fault.module.empty()) fault.phase = "data";
    if (is_state) fault.phase = fault.tensor.starts_with("the buffer") ? "buffer" : "update";
  }
  return fault;
}

std::optional<TracedFault> Origins::find(std::uint32_t of, const looptap_tensor* tensor) const {
  std::optional<TracedFault> found;
  auto take = [&](const looptap_origin& origin) {
    found = {explain(origin), origin.kind, origin.reached, origin.is_scaled != 0};
  };
  const looptap_origin_fn call = [](void* user, const looptap_origin* origin) {
    (*static_cast<decltype(take)*>(user))(*origin);
  };
  throw_if_failed(table_.find_origin(of, tensor, call, &take));
  return found;
}

}  // namespace looptap::plugins
