#include "cli/python.hpp"

#include <unistd.h>

#include <fstream>
#include <looptap/plugin/process.hpp>

#include "cli/libtorch/program.hpp"
#include "cli/preload.hpp"
#include "registry/catalog.hpp"
#include "registry/python/channel.hpp"
#include "runtime/ranks/identity.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;

bool has_extension() { return fs::exists(base::library_folder() / "looptap/python.so"); }

bool is_interpreter(const fs::path& program) {
  const std::string name = program.filename();
  return name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == name.npos;
}

/// What a script's first lines say runs it, or "" if it is no script.
std::string runner_of(const fs::path& script) {
  std::ifstream stream(script);
  std::string head(512, '\0');
  head.resize(stream.read(head.data(), std::ssize(head)).gcount());
  if (!head.starts_with("#!")) return "";
  // If Python's path is long or has a space, pip names it in the second line.
  const std::size_t end = head.find('\n');
  const bool is_pips = head.compare(end + 1, 7, "'''exec") == 0;
  return head.substr(0, is_pips ? head.find('\n', end + 1) : end);
}

}  // namespace

bool is_python(const fs::path& program) {
  return is_interpreter(program) || runner_of(program).find("python") != std::string::npos;
}

void choose_interpreter(std::vector<std::string>& command) {
  const fs::path script = command.front();
  const bool can_run =
      access(find_on_path(script).c_str(), X_OK) == 0 && !runner_of(script).empty();
  if (script.extension() == ".py" && fs::is_regular_file(script) && !can_run)
    command.insert(command.begin(), registry::python::chosen_interpreter());
  // Plugins should find the script's libraries. A launcher lies beside the Python that runs it.
  const fs::path program = find_on_path(command.front());
  const fs::path python = is_interpreter(program) ? program : program.parent_path() / "python3";
  if (is_python(program) && access(python.c_str(), X_OK) == 0)
    setenv("LOOPTAP_INTERPRETER", python.c_str(), 0);
}

void require_observable(const std::vector<std::string>& python_command) {
  if (!has_extension()) {
    throw ConfigError(
        "this looptap was built without Python's headers, and cannot observe a script; install "
        "them (python3-dev) and build it again, or install its wheel");
  }
  if (!is_interpreter(python_command.front())) return;
  for (auto word = python_command.begin() + 1;
       word < python_command.end() && word->starts_with('-') && !word->starts_with("--"); ++word) {
    // The letters after one of these four are its value.
    const std::size_t valued = word->find_first_of("cmWX");
    if (const std::size_t at = word->find_first_of("IES"); at < valued) {
      throw ConfigError(std::string("with -") + (*word)[at] +
                        ", Python does not load the sitecustomize through which looptap sees a "
                        "script; leave that option out, or make a looptap.Run in the script");
    }
    if (valued == word->npos) continue;
    if ((*word)[valued] == 'c' || (*word)[valued] == 'm') break;
    if (valued + 1 == word->size() && word + 1 != python_command.end()) ++word;
  }
}

void observe_python(const registry::Plan& plan) {
  if (!has_extension()) return;
  put_first("PYTHONPATH", base::library_folder().parent_path() / "share/looptap/python/boot");
  setenv("LOOPTAP_PYTHON", std::to_string(getpid()).c_str(), 1);
  setenv("LOOPTAP_LAUNCH", runtime::unique_name().c_str(), 1);
  // The script draws its first weights long before its run begins.
  plan.seed ? setenv("LOOPTAP_SEED", std::to_string(*plan.seed).c_str(), 1)
            : unsetenv("LOOPTAP_SEED");
}

fs::path torch_of(const fs::path& python) {
  if (!is_interpreter(python))
    throw ConfigError(python.string() + " is a script; examine the Python that runs it");
  const ProgramResult found = run_program(
      {python, "-c",
       "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], "
       "end='')"});
  if (!found.succeeded) throw ConfigError(python.string() + " has no torch; install it there");
  return found.output;
}

}  // namespace looptap::cli
