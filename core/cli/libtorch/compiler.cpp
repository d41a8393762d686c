#include "cli/libtorch/compiler.hpp"

#include <iterator>
#include <looptap/plugin/process.hpp>
#include <sstream>

#include "cli/libtorch/program.hpp"
#include "config/document.hpp"

namespace looptap::cli {

std::optional<Compiler> find_compiler() {
  std::istringstream words(config::environment("CXX"));
  const std::vector<std::string> given(std::istream_iterator<std::string>(words), {});
  using Commands = std::vector<std::vector<std::string>>;
  for (std::vector<std::string> command :
       given.empty() ? Commands{{"c++"}, {"g++"}, {"clang++"}} : Commands{given}) {
    if (find_on_path(command.front()).empty()) continue;
    Compiler compiler{command, ""};
    command.emplace_back("--version");
    const std::string output = run_program(command, {"LC_ALL=C"}).output;
    compiler.version = output.substr(0, output.find('\n'));
    return compiler;
  }
  return std::nullopt;
}

std::string compiler_problem(const std::optional<Compiler>& compiler) {
  constexpr const char* fix =
      ". Install g++ 11 or later, or name one in CXX; or fill the cache on another machine, with "
      "`looptap doctor --build`";
  constexpr std::string_view probe = R"(
#include <version>
#if !defined(_GLIBCXX_RELEASE) || _GLIBCXX_RELEASE < 11 || __cpp_lib_ranges < 201911
#error
#endif
)";
  if (!compiler) {
    const std::string given = config::environment("CXX");
    return (given.empty() ? "there is no C++ compiler on the PATH"
                          : "CXX is " + given + ", which is not there") +
           fix;
  }
  std::vector<std::string> command = compiler->command;
  command.insert(command.end(), {"-std=c++20", "-fsyntax-only", "-x", "c++", "-"});
  if (run_program(command, {}, probe).succeeded) return "";
  return compiler->command.front() + " (" + compiler->version + ") lacks C++20 with libstdc++ 11" +
         fix;
}

}  // namespace looptap::cli
