// Judges a value by its name: `hub_token` holds a secret, and `max_tokens` does not.
// All of it is safe in a signal handler.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/text/ascii.hpp"

namespace looptap::secrets {

/// How strongly a name says that its value is a secret. The weaker the hint, the more the value
/// must look like one.
enum class Hint : std::uint8_t {
  none,
  remote,   // token_embedding
  maybe,    // key
  likely,   // hub_token
  certain,  // password
};

/// Goes by the name's words, after its last dot. `around` is the hint of the block that holds it.
Hint hint_of(std::string_view name, Hint around = Hint::none) noexcept;

bool is_secret(Hint hint, std::string_view value) noexcept;

/// True for what is no secret under any name: a switch, a small number, a path or a placeholder.
bool is_ordinary(std::string_view value) noexcept;

/// Whether `list`, whose words each have a space on both sides, has `word` in any letter case.
bool is_among(std::string_view word, std::string_view list) noexcept;

}  // namespace looptap::secrets
