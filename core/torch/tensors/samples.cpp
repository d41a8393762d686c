#include "torch/tensors/samples.hpp"

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <c10/core/DynamicCast.h>

#include <cmath>

#include "torch/device/accelerator.hpp"
#include "torch/tensors/tensor_table.hpp"

struct looptap_sample {
  std::vector<double> values;
  at::Tensor on_its_way;  // from a device, in place of `values`
  looptap::device::OwnedEvent arrival;
};

namespace looptap {
namespace {

/// A view of a tensor's storage.
struct Grid {
  c10::DimVector sizes;
  c10::DimVector strides;
  std::int64_t offset = 0;

  void add(const at::Tensor& tensor, std::int64_t dimension, std::int64_t most) {
    const std::int64_t count = std::min(tensor.size(dimension), most);
    const std::int64_t step = tensor.size(dimension) / count;
    sizes.push_back(count);
    strides.push_back(step * tensor.stride(dimension));
    offset += step / 2 * tensor.stride(dimension);  // an image's edges say little
  }
};

Grid grid_of(const at::Tensor& tensor, std::int64_t dimension, double rows, std::int64_t columns) {
  c10::DimVector others;
  for (std::int64_t i = 0; i < tensor.dim(); ++i) {
    if (i != dimension) others.push_back(i);
  }
  // The short dimensions come first, and leave the rows that they cannot use to the long ones.
  std::ranges::stable_sort(others, {}, [&](std::int64_t it) { return tensor.size(it); });
  Grid grid;
  for (std::size_t i = 0; i < others.size(); ++i) {
    const double share = std::pow(rows, 1 / static_cast<double>(others.size() - i));
    grid.add(tensor, others[i], std::max<std::int64_t>(static_cast<std::int64_t>(share + 1e-6), 1));
    rows /= static_cast<double>(grid.sizes.back());
  }
  if (dimension < tensor.dim()) grid.add(tensor, dimension, columns);
  return grid;
}

void read_grid(const at::Tensor& tensor, const Grid& grid, std::size_t level, std::int64_t offset,
               std::vector<double>& values) {
  if (level == grid.sizes.size()) {
    const auto* first = static_cast<const char*>(tensor.const_data_ptr());
    values.push_back(c10::fetch_and_cast<double>(tensor.scalar_type(),
                                                 first + (offset * tensor.element_size())));
    return;
  }
  for (std::int64_t i = 0; i < grid.sizes[level]; ++i)
    read_grid(tensor, grid, level + 1, offset + (i * grid.strides[level]), values);
}

bool can_sample(const at::Tensor& tensor) {
  const bool is_number = tensor.is_floating_point() ? tensor.element_size() > 1
                                                    : isIntegralType(tensor.scalar_type(), true);
  return is_number && is_plain(tensor) && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         tensor.numel() > 0 && !tensor.is_neg() && !tensor._is_zerotensor() &&
         tensor.storage().nbytes() > 0;  // a sharded model frees its parameters' storage
}

}  // namespace

const char* begin_sample(const looptap_tensor* handle, std::size_t dimension, std::size_t rows,
                         std::size_t columns, looptap_sample** sample) {
  return guarded([&] {
    auto made = std::make_unique<looptap_sample>();
    const at::Tensor& tensor = from_handle(handle);
    if (rows > 0 && columns > 0 && can_sample(tensor)) {
      const Grid grid = grid_of(tensor, static_cast<std::int64_t>(dimension),
                                static_cast<double>(rows), static_cast<std::int64_t>(columns));
      if (tensor.is_cpu()) {
        read_grid(tensor, grid, 0, grid.offset, made->values);
      } else if (device::is_accelerator(tensor.device()) && !device::is_off_limits()) {
        const c10::Stream stream = at::accelerator::getCurrentStream(tensor.device().index());
        // A copy to memory that is not pinned would wait.
        made->on_its_way =
            at::empty(grid.sizes, at::TensorOptions(tensor.dtype()).pinned_memory(true));
        made->on_its_way.copy_(
            tensor.as_strided(grid.sizes, grid.strides, tensor.storage_offset() + grid.offset),
            true);
        made->arrival = device::make_event(stream.device_type());
        made->arrival->record(stream);
      }
    }
    *sample = made.release();
  });
}

const char* read_sample(looptap_sample* sample, int waits, looptap_values_fn use, void* user) {
  return guarded([&] {
    if (sample->arrival) {
      if (device::is_off_limits() || (waits == 0 && !sample->arrival->query())) return;
      if (!sample->arrival->query()) sample->arrival->synchronize();
      sample->arrival.reset();
      const at::Tensor copy = std::move(sample->on_its_way);
      read_grid(copy, {{copy.numel()}, {1}}, 0, 0, sample->values);
    }
    use(user, sample->values.data(), sample->values.size());
  });
}

void release_sample(looptap_sample* sample) { delete sample; }

}  // namespace looptap
