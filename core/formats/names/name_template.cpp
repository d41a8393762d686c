#include "formats/names/name_template.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <locale>
#include <looptap/plugin/files/names.hpp>
#include <stdexcept>

#include "base/classic_locale.hpp"
#include "support/text/text.hpp"

namespace looptap::formats {
namespace {

std::string escape_pattern(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("\\*?[]()+@!|").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

void check_known(const std::string& name, const Placeholders& allowed) {
  if (allowed.contains(name)) return;
  std::vector<std::string> names;
  for (const auto& entry : allowed) names.push_back(entry.first);
  throw std::invalid_argument(
      fmt::format("there is no placeholder {{{}}} here; {}", name, suggest(name, names)));
}

/// A width such as {batch:999999999} would make a name of a gigabyte.
bool has_huge_number(std::string_view format) {
  int digits = 0;
  return std::ranges::any_of(format, [&](char c) {
    digits = is_digit(c) ? digits + 1 : 0;
    return digits > 3;
  });
}

}  // namespace

NameTemplate::NameTemplate(std::string_view text, const Placeholders& allowed) : parts_(1) {
  while (!text.empty()) {
    const char first = text.front();
    if ((first != '{' && first != '}') || text.starts_with("{{") || text.starts_with("}}")) {
      parts_.back().literal += first;
      text.remove_prefix(first == '{' || first == '}' ? 2 : 1);
      continue;
    }
    const std::size_t close = text.find_first_of("{}", 1);
    if (first == '}' || close == text.npos || text[close] == '{') {
      throw std::invalid_argument("a brace has no partner; write {{ or }} for a literal one");
    }
    const std::string_view field = text.substr(1, close - 1);
    Part& part = parts_.back();
    part.placeholder = field.substr(0, field.find(':'));
    part.format = field.substr(part.placeholder.size());
    check_known(part.placeholder, allowed);
    try {
      if (has_huge_number(part.format)) throw fmt::format_error("it is too wide");
      fill_part(part, allowed);
    } catch (const fmt::format_error& error) {
      throw std::invalid_argument(fmt::format("cannot format {{{}}}: {}", field, error.what()));
    }
    parts_.emplace_back();
    text.remove_prefix(close + 1);
  }
}

std::string NameTemplate::fill_part(const Part& part, const Placeholders& values) {
  if (part.placeholder.empty()) return "";
  return std::visit(
      [&](const auto& value) {
        return fmt::format(std::locale::classic(), fmt::runtime("{" + part.format + "}"), value);
      },
      values.at(part.placeholder));
}

std::string NameTemplate::fill(const Placeholders& values) const {
  std::string name;
  for (const Part& part : parts_) name += part.literal + fill_part(part, values);
  return name;
}

bool NameTemplate::uses(std::string_view placeholder) const {
  return std::ranges::find(parts_, placeholder, &Part::placeholder) != parts_.end();
}

bool NameTemplate::matches(const std::string& name, const Placeholders& fixed) const {
  std::string pattern;
  for (const Part& part : parts_) {
    pattern += escape_pattern(part.literal);
    if (part.placeholder.empty() || fixed.contains(part.placeholder)) {
      pattern += escape_pattern(fill_part(part, fixed));
    } else {
      pattern += part.placeholder.ends_with("_wct") ? "+([-0-9.e ])" : "+([0-9 ])";
    }
  }
  pattern.insert(detail::extension_start(pattern), "?(_+([0-9]))");
  const base::ClassicLocale classic;
  return fnmatch(pattern.c_str(), name.c_str(), FNM_EXTMATCH | FNM_PATHNAME) == 0;
}

}  // namespace looptap::formats
