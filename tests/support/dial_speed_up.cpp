// A speed-up that only adds its name to $DIALS. Tests copy it, and the copy's name is the plugin's.
#include <dlfcn.h>

#include <filesystem>
#include <looptap/plugin.hpp>

namespace {

const std::string& name() {
  static const std::string of_file = [] {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&name), &library);
    return std::filesystem::path(library.dli_fname).stem().string();
  }();
  return of_file;
}

struct Dial : looptap::SpeedUp {
  std::string level;

  static void describe(looptap::Spec<Dial>& spec) {
    using looptap::Exactness;
    spec.speed_up(name() == "exact"    ? Exactness::same_bits
                  : name() == "coarse" ? Exactness::lower_precision
                                       : Exactness::rounding);
    spec.option("level", &Dial::level, "");
  }

  void switch_on() override {
    const char* before = std::getenv("DIALS");
    setenv("DIALS", ((before != nullptr ? before : "") + name() + level).c_str(), 1);
    if (name() == "breaks") on("batch_end", [](const looptap::Event&) { std::abort(); });
  }
  std::string obstacle() override { return name() == "moot" ? "it is not the day" : ""; }
  std::vector<looptap::Candidate> candidates() override {
    if (name() == "levels") return {{"{level: '1'}"}, {"{level: '2'}"}, {"{level: '3'}"}};
    return {{.in_code = "turn(" + name() + ");"}};
  }
};

}  // namespace

LOOPTAP_PLUGIN(Dial, name().c_str())
