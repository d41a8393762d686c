#include "tracking/tensorboard/parameter_snapshot.hpp"

#include <cmath>

namespace looptap::plugins {

template <class Stored>
void ParameterSnapshot::write_out(const TensorRef& tensor) {
  std::vector<Stored> block;
  tensor.read_values([&](const double* values, std::size_t count) {
    block.assign(values, values + count);
    file_->write({reinterpret_cast<const char*>(block.data()), count * sizeof(Stored)});
  });
}

template <class Stored>
double ParameterSnapshot::distance_from_file(const TensorRef& tensor, std::uint64_t offset) const {
  std::vector<Stored> before;
  double squares = 0;
  tensor.read_values([&](const double* now, std::size_t count) {
    before.resize(count);
    char* next = reinterpret_cast<char*>(before.data());
    const std::uint64_t end = offset + (count * sizeof(Stored));
    file_->read_back(offset, end,
                     [&](std::string_view bytes) { next += bytes.copy(next, bytes.size()); });
    offset = end;
    for (std::size_t i = 0; i < count; ++i) squares += (now[i] - before[i]) * (now[i] - before[i]);
  });
  return std::sqrt(squares);
}

ParameterSnapshot::ParameterSnapshot(const Parameters& parameters,
                                     const std::filesystem::path& folder) {
  std::size_t room = 4 << 20;
  for (const looptap_parameter& each : parameters)
    room = std::max(room, parameters.ref(each.value).info().host_bytes);
  for (const looptap_parameter& each : parameters) {
    const TensorRef tensor = parameters.ref(each.value);
    const looptap_tensor_info info = tensor.info();
    if (info.requires_grad == 0) continue;
    Saved& saved = saved_[each.name];
    saved.shape = tensor.shape();
    // The file holds plain real numbers, so it cannot take a complex or a sparse parameter.
    const std::string_view type = info.host_dtype;
    if (info.host_bytes <= room || type.starts_with("<c") || tensor.sparse_entries().values) {
      saved.copy = tensor.clone();
      room -= std::min(room, info.host_bytes);
      continue;
    }
    if (!file_) file_ = std::make_unique<AtomicFile>(folder);
    saved.offset = file_->size();
    saved.is_double = type == "<f8";
    saved.is_double ? write_out<double>(tensor) : write_out<float>(tensor);
  }
}

std::vector<ParameterSnapshot::Update> ParameterSnapshot::updates(
    const Parameters& parameters, const looptap_tensors& table) const {
  std::vector<Update> from_file;
  std::vector<Update> all;
  std::vector<const looptap_tensor*> now;
  std::vector<const looptap_tensor*> before;
  for (const looptap_parameter& each : parameters) {
    const TensorRef tensor = parameters.ref(each.value);
    const auto found = saved_.find(each.name);
    if (found == saved_.end() || found->second.shape != tensor.shape()) continue;
    const Saved& saved = found->second;
    if (saved.copy) {
      all.push_back({each.name, each.value});
      now.push_back(each.value);
      before.push_back(saved.copy.get());
    } else {
      from_file.push_back({each.name, each.value,
                           saved.is_double ? distance_from_file<double>(tensor, saved.offset)
                                           : distance_from_file<float>(tensor, saved.offset)});
    }
  }
  std::vector<looptap_statistics> changes(all.size());
  throw_if_failed(table.statistics(now.data(), before.data(), now.size(), changes.data()));
  for (std::size_t i = 0; i < all.size(); ++i) all[i].norm = changes[i].norm;
  all.insert(all.end(), from_file.begin(), from_file.end());
  return all;
}

}  // namespace looptap::plugins
