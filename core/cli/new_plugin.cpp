#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <looptap/plugin/files/atomic_file.hpp>
#include <map>
#include <nlohmann/json.hpp>

#include "base/installation.hpp"
#include "cli/commands.hpp"
#include "support/text/shell.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != text.npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string class_name(const std::string& name) {
  std::string result;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool starts_word = i == 0 || name[i - 1] == '_';
    if (name[i] != '_') result += starts_word ? static_cast<char>(std::toupper(name[i])) : name[i];
  }
  return result + "Plugin";
}

std::string fill_template(const std::string& file, const std::string& name) {
  static const std::map<std::string, std::string> templates{
#include "templates.inc"
  };
  return replace_all(replace_all(templates.at(file), "MyPlugin", class_name(name)), "my_plugin",
                     name);
}

std::string enabling_yaml(const std::string& name, const std::string& kind) {
  if (kind == "schedule") return fmt::format("profiler:\n  prof_schedule:\n    {}: {{}}", name);
  if (kind == "check") return fmt::format("checks:\n  plugins: [{}]", name);
  if (kind == "callback") return fmt::format("callbacks:\n  - {}: {{}}", name);
  return fmt::format("profiler:\n  prof_trace_handlers:\n    - {}: {{}}", name);
}

/// A run folder of 20 steps, whose loss goes from 2 to `last_loss`.
void write_sample_run(const fs::path& folder, double last_loss) {
  std::string metrics;
  for (int step = 0; step < 20; ++step) {
    metrics += fmt::format(R"({{"step":{},"name":"loss","value":{:.3f}}})", step,
                           2 + ((last_loss - 2) * step / 19)) +
               "\n";
  }
  write_atomically(folder / "metrics.jsonl", metrics);
  write_atomically(folder / "resolved_config.yaml",
                   "run_name: " + folder.filename().string() + "\n");
}

void write_in_python(const fs::path& folder, const std::string& name, const std::string& kind) {
  const fs::path source = folder / (name + ".py");
  const fs::path test = folder / ("test_" + name + ".py");
  const fs::path command = base::library_folder().parent_path() / "bin/looptap";
  write_atomically(source, fill_template(kind + ".py", name));
  write_atomically(test, replace_all(replace_all(fill_template("test.py.in", name), "TEST_FUNCTION",
                                                 fill_template(kind + "_test.py.in", name)),
                                     "LOOPTAP_COMMAND", nlohmann::json(command.string()).dump()));
  write_atomically(folder / "config.yaml",
                   "plugin_paths: [.]\n" + enabling_yaml(name, kind) + "\n");
  if (kind == "trace_handler")
    write_atomically(folder / "trace.json", fill_template("trace.json", name));
  fmt::print(R"(Wrote {}. It needs no build. Test it, and try it:

  python {}
  looptap run {} -- PROGRAM

To switch it on in another config:

plugin_paths: ['{}']
{}
)",
             path_word(source), path_word(test), path_word(folder / "config.yaml"),
             replace_all(fs::absolute(folder).string(), "'", "''"), enabling_yaml(name, kind));
}

}  // namespace

void new_plugin(const std::string& folder, const std::string& kind, const std::string& language) {
  fs::path path = fs::path(folder).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  const std::string name = path.filename().string();
  if (name.empty() || std::isalpha(static_cast<unsigned char>(name.front())) == 0 ||
      !std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) || c == '_'; })) {
    throw ConfigError(fmt::format(
        "'{}' cannot name a plugin; start with a letter, and use letters, digits and _", name));
  }
  if (fs::exists(path) && !(fs::is_directory(path) && fs::is_empty(path))) {
    throw ConfigError(path.string() + " exists already; choose another name");
  }
  if (kind == "check") {
    write_sample_run(path / "runs/wrong", 1.95);
    write_sample_run(path / "runs/right", 0.2);
  }
  if (language == "python") return write_in_python(path, name, kind);
  const fs::path prefix = base::library_folder().parent_path();
  const fs::path source = path / (name + ".cpp");
  write_atomically(source, fill_template(kind + ".cpp", name));
  const std::string tests =
      kind == "check" ? "\n" + fill_template("check_tests.cmake.in", name) : "";
  write_atomically(path / "CMakeLists.txt",
                   replace_all(fill_template("CMakeLists.txt.in", name) + tests, "LOOPTAP_PREFIX",
                               prefix.string()));

  const fs::path build = path / "build";
  fmt::print(R"(Wrote {source}. Build it with CMake:

  cmake -S {folder} -B {build} && cmake --build {build}

or without:

  mkdir -p {build} && c++ -std=c++17 -O2 -shared -fPIC -I {include} {source} -o {library}

Then switch it on in a config:

plugin_paths: ['{plugin_path}']
{yaml}
)",
             fmt::arg("source", path_word(source)), fmt::arg("folder", path_word(path)),
             fmt::arg("build", path_word(build)),
             fmt::arg("include", path_word(prefix / "include")),
             fmt::arg("library", path_word(build / (name + ".so"))),
             fmt::arg("plugin_path", replace_all(fs::absolute(build).string(), "'", "''")),
             fmt::arg("yaml", enabling_yaml(name, kind)));
  if (kind != "check") return;
  fmt::print(R"(
Test it on the run folders in {0}, or try it on any stored run:

  ctest --test-dir {1} --output-on-failure
  looptap report RUN_FOLDER --set plugin_paths={1} --set checks.plugins={2}
)",
             path_word(path / "runs"), path_word(build), name);
}

}  // namespace looptap::cli
