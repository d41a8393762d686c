// The parameters as they were before a step, to measure the step's update.
#pragma once

#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/tensors.hpp>
#include <map>

namespace looptap::plugins {

/// Its copies take no more memory than the largest parameter does, or 4 MiB. The rest wait in a
/// temporary file.
class ParameterSnapshot {
 public:
  /// Of those that are trained. `folder` is for the temporary file.
  ParameterSnapshot(const Parameters& parameters, const std::filesystem::path& folder);

  struct Update {
    std::string name;
    const looptap_tensor* value;
    double norm = 0;  // of the change
  };
  /// Leaves out a parameter that is new, or has another shape now.
  std::vector<Update> updates(const Parameters& parameters, const looptap_tensors& table) const;

 private:
  struct Saved {
    std::vector<std::int64_t> shape;
    OwnedTensor copy{nullptr, nullptr};  // null if it is in the file
    std::uint64_t offset = 0;
    bool is_double = false;  // in the file; float holds every narrower type exactly
  };

  template <class Stored>
  void write_out(const TensorRef& tensor);
  template <class Stored>
  double distance_from_file(const TensorRef& tensor, std::uint64_t offset) const;

  std::map<std::string, Saved> saved_;
  std::unique_ptr<AtomicFile> file_;  // never published
};

}  // namespace looptap::plugins
