#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randperm.h>

#include <looptap/run/error.hpp>
#include <looptap/torch/batches.hpp>

namespace looptap {
namespace {

/// Has a generator of its own, so that shuffling leaves the program's random numbers alone.
at::Tensor shuffled_order(std::int64_t size, std::uint64_t seed, std::int64_t epoch) {
  constexpr std::uint64_t spread =
      0x9E3779B97F4A7C15;  // keeps the orders of neighbouring seeds apart
  auto generator =
      at::detail::createCPUGenerator(seed + (spread * static_cast<std::uint64_t>(epoch)));
  return at::randperm(size, generator, at::kLong);
}

}  // namespace

Batches tensor_batches(const at::Tensor& inputs, const at::Tensor& targets, std::int64_t batch_size,
                       std::optional<std::uint64_t> shuffle_seed) {
  if (batch_size < 1) throw Error("the batch size must be at least 1");
  const std::int64_t size = inputs.size(0);
  if (targets.defined() && targets.size(0) != size) {
    throw Error("there are " + std::to_string(size) + " inputs, but " +
                std::to_string(targets.size(0)) + " targets");
  }
  const std::int64_t count = (size + batch_size - 1) / batch_size;
  const auto fetch = [=, order = at::Tensor(), order_epoch = std::int64_t{-1}](
                         std::int64_t epoch, std::int64_t index) mutable -> std::optional<Batch> {
    if (index >= count) return std::nullopt;
    if (shuffle_seed && epoch != order_epoch) {
      order = shuffled_order(size, *shuffle_seed, epoch);
      order_epoch = epoch;
    }
    const std::int64_t begin = index * batch_size;
    const auto take = [&](const at::Tensor& all) {
      if (!all.defined()) return all;
      if (!shuffle_seed) return all.slice(0, begin, begin + batch_size);
      return all.index_select(0, order.slice(0, begin, begin + batch_size).to(all.device()));
    };
    return Batch{take(inputs), take(targets)};
  };
  return {count, fetch};
}

}  // namespace looptap
