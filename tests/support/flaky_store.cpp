// A user's store, which is down until a file appears, and refuses some names.
#include <filesystem>
#include <looptap/plugin.hpp>

namespace {

namespace fs = std::filesystem;

struct FlakyStore : looptap::Store {
  std::string up_when = ".";
  std::string refuses = "nothing";

  static void describe(looptap::Spec<FlakyStore>& spec) {
    spec.summary("Copies files into stored/.");
    spec.option("up_when", &FlakyStore::up_when, "A file.");
    spec.option("refuses", &FlakyStore::refuses, "A part of a name.");
  }

  void put(const looptap::Artifact& artifact) override {
    if (!fs::exists(up_when)) throw std::runtime_error("it is down");
    if (std::string(artifact.name).find(refuses) != std::string::npos)
      throw looptap::Refusal("not that one");
    const fs::path target = fs::path("stored") / artifact.name;
    fs::create_directories(target.parent_path());
    fs::copy_file(artifact.path, target, fs::copy_options::overwrite_existing);
  }
};

}  // namespace

LOOPTAP_PLUGIN(FlakyStore, "flaky_store")
