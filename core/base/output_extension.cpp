#include "base/output_extension.hpp"

#include <looptap/plugin/redaction.hpp>

#include "base/standard_error.hpp"
#include "secrets/known.hpp"
#include "secrets/names.hpp"
#include "secrets/redact.hpp"

namespace looptap::base {

// The core's own files are redacted as a plugin's are.
[[gnu::constructor]] static void connect_own_files() { detail::output = &output_table(); }

const looptap_output& output_table() {
  using namespace secrets;
  static constexpr looptap_output table{
      sizeof(looptap_output),
      [](const char* text, std::size_t size, std::uint32_t form, looptap_text_fn take, void* user) {
        const std::string result = form == LOOPTAP_JSON_TEXT
                                       ? redact_json({text, size})
                                       : redact({text, size}, form == LOOPTAP_SOURCE_CODE);
        take(user, result.data(), result.size());
      },
      [](const char* name, const char* value) { return is_secret(hint_of(name), value) ? 1 : 0; },
      [](const char* value) { withhold(value); },
      [](const char* text, std::size_t size) { write_to_standard_error({text, size}); }};
  return table;
}

}  // namespace looptap::base
