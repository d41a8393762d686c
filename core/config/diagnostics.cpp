#include "config/diagnostics.hpp"

#include <algorithm>
#include <looptap/run/error.hpp>
#include <tuple>

#include "secrets/redact.hpp"

namespace looptap::config {

void Diagnostics::error(const Origin& origin, std::string message) {
  constexpr std::size_t max_errors = 200;
  // Aliases and experiments make the checks pass over one line many times.
  const bool known = std::ranges::any_of(errors_, [&](const Entry& entry) {
    return entry.message == message && entry.origin.str() == origin.str();
  });
  if (!known && errors_.size() < max_errors) errors_.push_back({origin, std::move(message)});
}

void Diagnostics::warning(const Origin& origin, const std::string& message) {
  std::string line = origin.str() + ": " + message;
  if (std::ranges::find(warnings_, line) == warnings_.end()) warnings_.push_back(std::move(line));
}

void Diagnostics::add(const Diagnostics& other) {
  for (const Entry& entry : other.errors_) error(entry.origin, entry.message);
}

std::vector<std::string> Diagnostics::take_errors_in(const std::string& source) {
  std::vector<std::string> messages;
  std::erase_if(errors_, [&](const Entry& entry) {
    const bool is_there = entry.origin.source && *entry.origin.source == source;
    if (is_there) messages.push_back(entry.message);
    return is_there;
  });
  return messages;
}

std::string Diagnostics::report() const {
  std::vector<Entry> sorted = errors_;
  std::ranges::stable_sort(sorted, {}, [](const Entry& entry) {
    const Origin& at = entry.origin;
    return std::tuple(at.source ? *at.source : std::string(), at.line, at.column);
  });
  std::string text;
  for (const Entry& entry : sorted) {
    text += (text.empty() ? "" : "\n") + secrets::redact(entry.origin.str()) + ": " +
            secrets::redact(entry.message);
  }
  return text;
}

void Diagnostics::throw_if_failed() const {
  if (failed()) throw ConfigError(report());
}

void Diagnostics::fatal(const Origin& origin, std::string message) {
  error(origin, std::move(message));
  throw ConfigError(report());
}

}  // namespace looptap::config
