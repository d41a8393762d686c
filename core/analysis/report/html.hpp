// Puts a page together from its data and the files in page/.
#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>

#include "analysis/run_folder/series.hpp"

namespace looptap::analysis {

/// One file that needs nothing else. The scripts find `data` in the element of that id.
std::string html_page(const nlohmann::json& data, std::initializer_list<const char*> scripts);

/// Rounds to seven digits, to keep the page small.
double brief(double value);
/// Each as [x, mean, min, max].
nlohmann::json points_of(const Series& series, double origin = 0);

}  // namespace looptap::analysis
