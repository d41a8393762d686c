// Uploads announced files to S3, or to any service that is compatible with it.
#include <looptap/plugin.hpp>
#include <looptap/plugin/files/names.hpp>

#include "stores/s3/s3_client.hpp"

namespace {

using namespace looptap;
using namespace looptap::plugins;

constexpr std::string_view s3_prefix = "s3://";

struct S3 : looptap::Store {
  std::optional<std::string> root;
  std::int64_t part_size = 16 << 20;

  static void describe(looptap::Spec<S3>& spec) {
    spec.summary(
        "Uploads announced files to an S3-compatible service, with the standard AWS_ variables.");
    spec.scheme("s3");
    spec.option("root", &S3::root,
                "Where plain artifact names go, as s3://bucket/prefix. If null, it takes only "
                "s3:// names.");
    spec.option("part_size", &S3::part_size, "Larger files go up in parts of this size.")
        .bytes()
        .min(5 << 20)
        .max(1 << 30);
  }

  void check() override {
    if (!root) return;
    if (!root->ends_with('/')) *root += '/';
    if (!root->starts_with(s3_prefix) ||
        !looptap::detail::artifact_name_problem(*root + "file").empty()) {
      throw looptap::OptionError("root", "write it as s3://bucket or s3://bucket/prefix");
    }
  }

  void start() override { client_ = std::make_unique<S3Client>(S3Account::find(), part_size); }

  void put(const looptap::Artifact& artifact) override {
    const std::string name = artifact.name;
    if (!root && !name.starts_with(s3_prefix)) return;
    const std::string path =
        std::filesystem::path((name.starts_with(s3_prefix) ? name : root.value_or("") + name)
                                  .substr(s3_prefix.size()))
            .lexically_normal();
    const std::size_t slash = path.find('/');
    if (slash == path.npos) throw looptap::Refusal("write it as s3://bucket/key");
    client_->upload(artifact.path, path.substr(0, slash), path.substr(slash + 1),
                    artifact.overwrite != 0);
  }

 private:
  std::unique_ptr<S3Client> client_;
};

}  // namespace

LOOPTAP_PLUGIN(S3, "s3")
