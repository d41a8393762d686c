#pragma once

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <looptap/plugin/text.hpp>  // IWYU pragma: export

namespace looptap::plugins {

// In the classic locale, whatever the program has made its global one.
inline std::string trim(std::string_view text) {
  return boost::algorithm::trim_copy(std::string(text), std::locale::classic());
}
inline std::string lower(std::string_view text) {
  return boost::algorithm::to_lower_copy(std::string(text), std::locale::classic());
}

}  // namespace looptap::plugins
