#include <looptap/plugin/traces/record_store.hpp>

#include <algorithm>
#include <array>
#include <tuple>

namespace looptap::formats {

looptap_record& RecordStore::add(const looptap_record& record) {
  looptap_record& copy = records_.emplace_back(record);
  for (const char** text : {&copy.name, &copy.category, &copy.thread_name}) {
    *text = keep(*text != nullptr ? *text : "");
  }
  copy.args = keep(std::span(record.args, record.arg_count));
  return copy;
}

const char* RecordStore::keep(std::string_view text) {
  if (const auto found = strings_.find(text); found != strings_.end()) return found->data();
  const std::span<char> copy = allocate<char>(text.size() + 1);
  *std::ranges::copy(text, copy.begin()).out = '\0';
  strings_.emplace(copy.data(), text.size());
  return copy.data();
}

const looptap_arg* RecordStore::keep(std::span<const looptap_arg> args) {
  if (args.empty()) return nullptr;
  const std::span<looptap_arg> copy = allocate<looptap_arg>(args.size());
  std::ranges::transform(args, copy.begin(), [&](const looptap_arg& arg) {
    return looptap_arg{keep(arg.name), keep(arg.value)};
  });
  return copy.data();
}

looptap_value RecordStore::keep(looptap_value value) {
  if (value.type == LOOPTAP_TEXT) value.text = keep(value.text);
  if (value.type == LOOPTAP_LIST) {
    const std::span<looptap_value> copy = allocate<looptap_value>(value.count);
    for (std::size_t i = 0; i < copy.size(); ++i) copy[i] = keep(value.items[i]);
    value.items = copy.data();
  }
  return value;
}

looptap_records view_of(std::span<const looptap_record> records) {
  return {sizeof(looptap_records), sizeof(looptap_record), records.data(), records.size()};
}

bool comes_before(const looptap_record& a, const looptap_record& b) {
  return std::tie(a.thread, a.begin_ns, b.duration_ns) <
         std::tie(b.thread, b.begin_ns, a.duration_ns);
}

bool nests(const looptap_record& record) {
  return record.kind == LOOPTAP_SPAN_RECORD && (record.flags & LOOPTAP_RECORD_OVERLAPPING) == 0;
}

void sort_and_set_self_times(std::span<looptap_record> records) {
  std::ranges::stable_sort(records, comes_before);
  std::array<std::vector<looptap_record*>, 2> stacks;  // operators count apart
  for (looptap_record& record : records) {
    record.self_ns = record.duration_ns;
    if (!nests(record)) continue;
    auto& open = stacks.at((record.flags & LOOPTAP_RECORD_OPERATOR) != 0 ? 1 : 0);
    while (!open.empty() && (open.back()->thread != record.thread ||
                             open.back()->begin_ns + open.back()->duration_ns <= record.begin_ns)) {
      open.pop_back();
    }
    if (!open.empty()) {
      open.back()->self_ns = std::max<std::int64_t>(0, open.back()->self_ns - record.duration_ns);
    }
    open.push_back(&record);
  }
}

}  // namespace looptap::formats
