#include "runtime/windows/decoder.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace looptap::runtime {
namespace {

looptap_arg decode_arg(const record::Raw& raw) {
  looptap_arg arg{raw.label->name.c_str(), {}};
  arg.value.type = raw.tag.flags;
  if (arg.value.type == LOOPTAP_FLOAT) {
    arg.value.number = std::bit_cast<double>(raw.begin);
  } else {
    arg.value.integer = static_cast<std::int64_t>(raw.begin);
  }
  return arg;
}

}  // namespace

void Decoder::begin_window(const WindowOpen& open) {
  clock_ = open.clock;
  actions_.assign({{0, open.action}});
}

std::uint8_t Decoder::action_at(record::Tick tick) const {
  if (tick >= actions_.back().tick) return actions_.back().action;
  return std::prev(std::ranges::upper_bound(actions_, tick, {}, &ActionChange::tick))->action;
}

void Decoder::set_times(const record::Raw& raw, record::Tick until, looptap_record& record) const {
  // Each level stays a little further from the window's edges, so that clipped spans still nest
  // for a reader who rounds their times.
  const std::int64_t inset = std::int64_t{2} * raw.tag.depth;
  record.begin_ns = std::max(clock_.to_ns(raw.begin), clock_.ns + inset);
  std::int64_t end_ns = clock_.to_ns(raw.end);
  if (until != never) end_ns = std::min(end_ns, clock_.to_ns(until) - inset);
  record.duration_ns = std::max<std::int64_t>(0, end_ns - record.begin_ns);
  record.self_ns = record.duration_ns -
                   std::clamp<std::int64_t>(clock_.length_ns(raw.children), 0, record.duration_ns);
  if (raw.tag.kind == LOOPTAP_SPAN_RECORD && (raw.begin < clock_.tick || raw.end > until)) {
    record.flags |= LOOPTAP_RECORD_CLIPPED;
  }
}

std::span<const looptap_record> Decoder::decode(const Batch& batch) {
  const record::Slice& slice = batch.slice;
  records_.clear();
  args_.clear();
  args_.reserve(slice.records.size());  // records point into it
  std::size_t first_arg = 0;
  for (const record::Raw& raw : slice.records) {
    if (raw.tag.kind == record::arg_kind) {
      args_.push_back(decode_arg(raw));
      continue;
    }
    const std::size_t args_from = std::exchange(first_arg, args_.size());
    const std::uint8_t action = action_at(raw.begin);
    if (!batch.includes(raw, clock_.tick) || (raw.tag.actions & action) == 0) continue;

    looptap_record& record = records_.emplace_back();
    record.kind = raw.tag.kind;
    record.flags = raw.tag.flags | (action == LOOPTAP_WARMUP ? LOOPTAP_RECORD_WARMUP : 0);
    record.name = raw.label->name.c_str();
    record.category = raw.label->category.c_str();
    record.batch = raw.batch;
    record.thread = slice.thread;
    record.thread_name = slice.thread_name->name.c_str();
    record.args = args_.data() + args_from;
    record.arg_count = args_.size() - args_from;
    set_times(raw, batch.until, record);
  }
  return records_;
}

}  // namespace looptap::runtime
