#include "registry/python/columns.hpp"

#include <cmath>
#include <cstring>

#include "support/text/json_values.hpp"

namespace looptap::registry::python {

Columns::Block Columns::encode(const looptap_records& records) {
  const std::size_t count = records.count;
  constexpr std::size_t bytes_per_row = (6 * 8) + (4 * 4) + 1;
  Block block{std::string(count * bytes_per_row, '\0'), {}};
  char* next = block.bytes.data();
  const auto add_column = [&](const auto& value_of) {
    for (std::size_t row = 0; row < count; ++row) {
      const auto value = value_of(*looptap_record_at(&records, row));
      std::memcpy(next, &value, sizeof(value));
      next += sizeof(value);
    }
  };
  // Within a block, most records share their texts' addresses.
  std::unordered_map<const char*, std::int32_t> by_address;
  const auto code_of = [&](const char* text) {
    const auto [known, is_new_address] = by_address.try_emplace(text);
    if (!is_new_address) return known->second;
    const auto [code, is_new] = codes_.try_emplace(text != nullptr ? text : "", codes_.size());
    if (is_new) block.new_texts.push_back(code->first);
    return known->second = code->second;
  };

  using Raw = looptap_record;
  for (const auto field :
       {&Raw::begin_ns, &Raw::duration_ns, &Raw::self_ns, &Raw::batch, &Raw::thread})
    add_column([&](const Raw& it) { return it.*field; });
  add_column([](const Raw& it) -> double {
    if (it.kind < LOOPTAP_COUNTER_RECORD || it.arg_count == 0) return NAN;
    const looptap_value& first = it.args->value;
    return first.type == LOOPTAP_FLOAT ? first.number : static_cast<double>(first.integer);
  });
  const std::array kinds{code_of("span"), code_of("instant"), code_of("counter"),
                         code_of("metric")};
  add_column([&](const Raw& it) { return kinds.at(it.kind - LOOPTAP_SPAN_RECORD); });
  for (const auto field : {&Raw::name, &Raw::category, &Raw::thread_name})
    add_column([&](const Raw& it) { return code_of(it.*field); });
  add_column([](const Raw& it) { return static_cast<std::uint8_t>(it.flags); });

  for (std::size_t row = 0; row < count; ++row) {
    const Raw& record = *looptap_record_at(&records, row);
    if (record.arg_count == 0) continue;
    block.bytes += nlohmann::json::array({rows_ + row, json_of({record.args, record.arg_count})})
                       .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) +
                   ",";
  }
  rows_ += count;
  return block;
}

}  // namespace looptap::registry::python
