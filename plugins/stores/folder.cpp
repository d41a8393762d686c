// Copies announced files into a folder, such as one on a network drive.
#include <algorithm>
#include <fstream>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/files/atomic_file.hpp>

namespace {

namespace fs = std::filesystem;

bool have_same_bytes(const fs::path& a, const fs::path& b) {
  std::ifstream first(a, std::ios::binary);
  std::ifstream second(b, std::ios::binary);
  using Bytes = std::istreambuf_iterator<char>;
  return std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

struct Folder : looptap::Store {
  std::string root;

  static void describe(looptap::Spec<Folder>& spec) {
    spec.summary("Copies announced files into a folder, under their artifact names.");
    spec.option("root", &Folder::root, "The folder; if relative, under output_dir.").required();
  }

  void check() override { path_ = {host(), "root", root}; }
  void start() override { looptap::AtomicFile::prepare_folder(path_.get()); }

  void put(const looptap::Artifact& artifact) override {
    const fs::path target = path_.get() / artifact.name;
    if (fs::exists(target) && fs::equivalent(target, artifact.path)) {
      throw looptap::Refusal("that is the file itself; choose another 'root'");
    }
    if (fs::exists(target) && artifact.overwrite == 0) {
      if (have_same_bytes(target, artifact.path)) return;
      throw looptap::Refusal(target.string() + " exists, with other contents");
    }
    looptap::AtomicFile copy(target.parent_path());
    copy.append(artifact.path);
    copy.publish_durably(target);  // the original may be removed next
  }

 private:
  looptap::RunPath path_;
};

}  // namespace

LOOPTAP_PLUGIN(Folder, "folder")
