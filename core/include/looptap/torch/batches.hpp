// Data for the Trainer.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

namespace looptap {

/// Samples lie along the first dimension.
struct Batch {
  at::Tensor input{};
  at::Tensor target{};  ///< may be undefined, for prediction
};

struct Batches {
  /// Batches in an epoch, or 0 if only `fetch` can tell.
  std::int64_t count = 0;
  /// Called with rising indices, from 0 or from where a run resumes. Return std::nullopt to end the
  /// epoch.
  std::function<std::optional<Batch>(std::int64_t epoch, std::int64_t index)> fetch{};
  /// Set by loader_batches. A resumed run then fetches the last batch that it had trained on once
  /// more, so that the loader draws the same order.
  bool is_from_loader = false;
};

/// Slices tensors into batches; the last may be short. With a seed, each epoch has its own order,
/// which depends on nothing but the seed and the epoch.
Batches tensor_batches(const at::Tensor& inputs, const at::Tensor& targets, std::int64_t batch_size,
                       std::optional<std::uint64_t> shuffle_seed = std::nullopt);

/// Reads a torch::data loader of stacked examples, which must outlive the result.
template <class Loader>
Batches loader_batches(Loader& loader, std::int64_t count = 0) {
  struct Cursor {
    std::optional<decltype(loader.begin())> at;
    std::int64_t epoch = -1;
    std::int64_t index = 0;
  };
  const auto fetch = [&loader, cursor = std::make_shared<Cursor>()](
                         std::int64_t epoch, std::int64_t index) -> std::optional<Batch> {
    auto& at = cursor->at;
    if (!at || epoch != cursor->epoch || index <= cursor->index) {
      // A loader refuses to begin again while its workers have batches in flight.
      while (at && *at != loader.end()) ++*at;
      *cursor = {loader.begin(), epoch, 0};
    }
    for (; cursor->index < index && *at != loader.end(); ++cursor->index) ++*at;
    if (*at == loader.end()) return std::nullopt;
    return Batch{(*at)->data, (*at)->target};
  };
  return {count, fetch, true};
}

}  // namespace looptap
