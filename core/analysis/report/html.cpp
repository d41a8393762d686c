#include "analysis/report/html.hpp"

#include <map>

namespace looptap::analysis {

using nlohmann::json;

/// Escapes JSON, so that no text in it can end the <script> element that holds it.
static std::string as_script_data(const json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', false, json::error_handler_t::replace)) {
    c == '<' ? text.append("\\u003c") : text.append(1, c);
  }
  return text;
}

std::string html_page(const json& data, std::initializer_list<const char*> scripts) {
  static const std::map<std::string, std::string> files{
#include "report_page.inc"
  };
  std::string page = files.at("head.html") + "<style>\n" + files.at("style.css") +
                     "</style>\n<body>\n<main></main>\n" +
                     R"(<script id="data" type="application/json">)" + as_script_data(data) +
                     "</script>\n<script>\n";
  for (const char* script : scripts) page += files.at(script);
  return page + "</script>\n";
}

double brief(double value) {
  if (value == 0) return 0;
  const double scale = std::pow(10, 6 - std::floor(std::log10(std::abs(value))));
  return std::isfinite(scale) ? std::round(value * scale) / scale : value;
}

json points_of(const Series& series, double origin) {
  json points = json::array();
  for (const Series::Point& at : series.points())
    points.push_back({at.x - origin, brief(at.sum / at.count), brief(at.min), brief(at.max)});
  return points;
}

}  // namespace looptap::analysis
