#include "cli/libtorch/building.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <future>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/process.hpp>
#include <looptap/run/error.hpp>
#include <set>
#include <sstream>

#include "base/log.hpp"
#include "registry/catalog.hpp"
#include "support/system/cgroup.hpp"
#include "support/system/proc.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// Writes a file for each line of units.txt that the binding needs, which includes that unit's
/// sources.
std::vector<fs::path> write_units(Binding binding, const fs::path& work) {
  const fs::path root = source_folder() / "core/torch";
  std::ifstream table(root / "units.txt");
  if (!table)
    throw std::runtime_error("this looptap lacks its sources, in " + root.string() +
                             "; install it again");
  std::vector<fs::path> units;
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::string user;
    words >> user;
    if (user != "all" && user != (binding == Binding::preload ? "preload" : "inspect")) continue;
    std::string text;
    for (std::string folder; words >> folder;) {
      for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(root / folder), {})) {
        if (file.extension() == ".cpp")
          text += fmt::format("#include \"torch/{}/{}\"\n", folder, file.filename().string());
      }
    }
    write_atomically(units.emplace_back(work / fmt::format("unit{}.cpp", units.size())), text);
  }
  return units;
}

Words compile_flags(const LibTorch& libtorch) {
  const fs::path sources = source_folder();
  return {"-std=c++20",
          "-O2",
          "-DNDEBUG",
          "-w",
          "-fPIC",
          "-fno-plt",
          "-fvisibility=hidden",
          "-fvisibility-inlines-hidden",
          "-I",
          base::library_folder().parent_path() / "include",
          "-iquote",
          sources / "core",
          "-I",
          libtorch.headers,
          "-I",
          libtorch.headers / "torch/csrc/api/include"};
}

Words link_flags(const LibTorch& libtorch, Binding binding) {
  const fs::path folder = libtorch.library.parent_path();
  Words flags{core_library(), libtorch.library, "-L",       folder,
              "-lc10",        "-ldl",           "-pthread", "-Wl,--allow-shlib-undefined"};
  for (const fs::path& place : {folder, base::library_folder()})
    flags.insert(flags.end(), {"-Xlinker", "-rpath", "-Xlinker", place});
  if (binding == Binding::preload) flags.emplace_back("-shared");
  // A CUDA build registers its devices in libtorch.so's dependencies.
  if (binding == Binding::inspect)
    flags.insert(flags.end(), {"-Wl,--disable-new-dtags", "-Wl,--no-as-needed", "-ltorch"});
  return flags;
}

void run_compiler(const Compiler& compiler, std::initializer_list<Words> parts,
                  const fs::path& log) {
  Words command = compiler.command;
  for (const Words& part : parts) command.insert(command.end(), part.begin(), part.end());
  const ProgramResult result = run_program(command, {"LC_ALL=C"});
  if (result.succeeded) return;
  write_atomically(log, result.errors);
  const auto room = Cgroup().memory_room();
  const std::size_t error = std::min(result.errors.find("error"), result.errors.size());
  const std::size_t start = result.errors.rfind('\n', error) + 1;
  throw ConfigError(fmt::format(
      "{} could not build looptap for this LibTorch: {}\nAll that it said is in {}. Check that the "
      "headers belong to the library, and that 2 GB of memory are free{}; or name another compiler "
      "in CXX",
      compiler.version, result.errors.substr(start, result.errors.find('\n', error) - start),
      log.string(),
      room ? fmt::format(" (this container has {:.1f} GB left)", room->free / 1e9) : ""));
}

std::size_t parallel_jobs() {
  constexpr double bytes_for_job = 2e9;
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  const Cgroup cgroup;
  double jobs = CPU_COUNT(&cores);
  if (const auto kib = read_field("/proc/meminfo", "MemAvailable:"))
    jobs = std::min(jobs, *kib * 1024 / bytes_for_job);
  if (const auto room = cgroup.memory_room()) jobs = std::min(jobs, room->free / bytes_for_job);
  if (const auto quota = cgroup.cpu_quota()) jobs = std::min(jobs, std::ceil(quota->cores));
  return static_cast<std::size_t>(std::max(jobs, 1.0));
}

/// Compiles each of `units` to its name with ".o", and keeps in the list those that are not done.
void compile(const Compiler& compiler, const Words& flags, std::vector<fs::path>& units,
             std::size_t job_count, const fs::path& log, const std::function<double()>& seconds) {
  std::atomic<std::size_t> next = 0;
  std::atomic<std::size_t> done = 0;
  const auto compile_some = [&] {
    try {
      for (std::size_t i = 0; (i = next++) < units.size(); ++done) {
        run_compiler(compiler, {flags, {"-c", units[i], "-o", units[i].string() + ".o"}}, log);
        units[i].clear();
      }
    } catch (const std::exception&) {
      next = units.size();
      throw;
    }
  };
  std::vector<std::future<void>> jobs(job_count);
  for (std::future<void>& job : jobs) job = std::async(std::launch::async, compile_some);
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  for (const std::future<void>& job : jobs) {
    while (job.wait_for(std::chrono::seconds(1)) != std::future_status::ready) {
      if (is_terminal)
        fmt::print(stderr, "looptap: compiled {} of {} files, {:.0f} s\r", done.load(),
                   units.size(), seconds());
    }
  }
  if (is_terminal) fmt::print(stderr, "\x1b[K");
  std::erase(units, fs::path());
  for (std::future<void>& job : jobs) job.get();
}

}  // namespace

fs::path source_folder() { return base::library_folder().parent_path() / "share/looptap/src"; }

fs::path core_library() { return base::library_folder() / LOOPTAP_CORE_LIBRARY; }

void build_binding(const LibTorch& libtorch, const Compiler& compiler, Binding binding,
                   const fs::path& file) {
  base::log(
      LOOPTAP_LOG_INFO,
      fmt::format(
          "building the part for LibTorch {} with {}. This takes a minute or two, and only once",
          libtorch.version, compiler.version));
  const auto began = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  };
  const fs::path work = file.string() + ".work";
  const fs::path log = file.string() + ".log";
  std::vector<fs::path> units = write_units(binding, work);
  Words objects;
  for (const fs::path& unit : units) objects.push_back(unit.string() + ".o");

  const std::size_t jobs = std::min(parallel_jobs(), units.size());
  try {
    compile(compiler, compile_flags(libtorch), units, jobs, log, seconds);
  } catch (const ConfigError&) {
    if (jobs == 1) throw;
    base::log(LOOPTAP_LOG_INFO,
              "a compiler failed, perhaps for lack of memory; trying one file at a time");
    fs::remove(log);
    compile(compiler, compile_flags(libtorch), units, 1, log, seconds);
  }

  // Statics start in the order of linking, and the last unit's make the run.
  run_compiler(compiler, {objects, link_flags(libtorch, binding), {"-o", work / "linked"}}, log);
  fs::rename(work / "linked", file);
  fs::remove_all(work);
  base::log(LOOPTAP_LOG_INFO, fmt::format("built {} in {:.0f} s", file.string(), seconds()));
}

}  // namespace looptap::cli
