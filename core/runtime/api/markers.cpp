#include "runtime/api/markers.hpp"

namespace looptap {
namespace {

using record::OpenSpan;
using runtime::MarkerState;

MarkerState& state_of(void* state) { return *static_cast<MarkerState*>(state); }

OpenSpan* begin(MarkerState& marker) {
  if (!marker.recorder->wants(marker.actions)) return nullptr;
  record::ThreadBuffer& buffer = marker.recorder->buffer();
  OpenSpan* span = buffer.begin(marker.label, marker.actions);
  if (span == nullptr) return nullptr;
  if (marker.instant_on_finish) {
    span->notes |= OpenSpan::flagged;
    span->add_flag(record::instant_at_end);
  }
  if (marker.instant_on_start) {
    buffer.point(LOOPTAP_INSTANT_RECORD, span->label, {}, marker.actions, span->begin);
  }
  return span;
}

void point(const MarkerState& marker, std::uint8_t kind, std::span<const looptap_arg> args) {
  if (!marker.recorder->wants(marker.actions)) return;
  marker.recorder->buffer().point(kind, marker.label, args, marker.actions);
}

}  // namespace

MarkerState& runtime::Markers::find(std::string_view name, const MarkerOptions* options) {
  const std::scoped_lock lock(mutex_);
  const bool is_full =
      markers_.size() >= record::max_labels || name_bytes_ >= record::max_label_bytes;
  if (is_full && !markers_.contains(name)) {
    if (overflow_.is_overflow) return overflow_;
    overflow_.recorder = &recorder_;
    overflow_.is_overflow = true;
    log_.write(LOOPTAP_LOG_WARNING,
               "the run has too many marker names, and new ones record nothing; for a name that "
               "changes, use run.span()");
    return overflow_;
  }
  const auto [entry, is_new] = markers_.try_emplace(std::string(name));
  MarkerState& marker = entry->second;
  if (!is_new && options == nullptr) return marker;

  const MarkerOptions& given = options != nullptr ? *options : MarkerOptions{};
  std::string categories;
  for (const std::string& category : given.categories) {
    categories += (categories.empty() ? "" : ",") + category;
  }
  marker.label = record::intern(name, categories);
  if (is_new) {
    marker.recorder = &recorder_;
    marker.name = name;
    name_bytes_ += name.size();
    for (const Action action : given.actions) marker.actions |= static_cast<std::uint8_t>(action);
    marker.instant_on_start = given.record_instant_on_start;
    marker.instant_on_finish = given.record_instant_on_finish;
  }
  return marker;
}

void Marker::start() {
  MarkerState& marker = state_of(state_);
  if (marker.is_overflow) return;
  if (marker.started.exchange(true)) {
    throw Error("marker '" + marker.name + "' is started already; finish it first");
  }
  marker.open = begin(marker);
}

void Marker::finish() {
  MarkerState& marker = state_of(state_);
  if (marker.is_overflow) return;
  if (OpenSpan* span = marker.open.exchange(nullptr)) record::Recorder::end(*span);
  if (!marker.started.exchange(false)) {
    throw Error("marker '" + marker.name + "' is not started, so it cannot finish");
  }
}

Span Marker::span() { return Span(begin(state_of(state_))); }

void Marker::instant() { point(state_of(state_), LOOPTAP_INSTANT_RECORD, {}); }

void Marker::counter(std::initializer_list<Arg> series) {
  if (!state_of(state_).recorder->wants()) return;
  point(state_of(state_), LOOPTAP_COUNTER_RECORD,
        std::vector<looptap_arg>(series.begin(), series.end()));
}

}  // namespace looptap
