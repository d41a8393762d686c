#include "debug/anatomy/samples.hpp"

#include <algorithm>

namespace looptap::anatomy {

bool Sample::is_zero() const {
  return std::ranges::all_of(values, [](double it) { return it == 0; });
}

std::int64_t Sample::digest() const {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(double));
  // So that a reader of JSON which has only doubles keeps it whole.
  return static_cast<std::int64_t>(std::hash<std::string_view>()(bytes) >> 11);
}

Sample Sample::likeliest() const {
  Sample places;
  for (std::size_t first = 0; first + columns <= values.size(); first += columns) {
    const auto row = std::span(values).subspan(first, columns);
    places.values.push_back(static_cast<double>(std::ranges::max_element(row) - row.begin()));
  }
  return places;
}

static double log_sum_exp(std::span<const double> row) {
  const double greatest = std::ranges::max(row);
  double sum = 0;
  for (const double value : row) sum += std::exp(value - greatest);
  return greatest + std::log(sum);
}

Values Sample::summary() const {
  std::vector<double> finite;
  std::ranges::copy_if(values, std::back_inserter(finite),
                       [](double it) { return std::isfinite(it); });
  if (finite.empty()) return {};
  std::ranges::sort(finite);
  Values all{.count = std::ssize(finite),
             .least = finite.front(),
             .greatest = finite.back(),
             .digest = digest()};
  const auto count = static_cast<double>(finite.size());
  for (auto run = finite.begin(); run != finite.end();) {
    const auto end = std::find_if(run, finite.end(), [&](double it) { return it != *run; });
    const double share = static_cast<double>(end - run) / count;
    if (share > all.commonest_share)
      std::tie(all.commonest, all.commonest_share) = std::pair(*run, share);
    all.mean += share * *run;
    run = end;
  }
  for (const double value : finite) all.deviation += std::pow(value - all.mean, 2) / count;
  all.deviation = std::sqrt(all.deviation);
  const double rows = static_cast<double>(values.size()) / static_cast<double>(columns);
  all.row_sum = all.mean * count / rows;
  for (std::size_t first = 0; first + columns <= values.size(); first += columns)
    all.row_log_sum_exp += log_sum_exp(std::span(values).subspan(first, columns)) / rows;
  return all;
}

const Sample* Samples::take(const looptap_tensor* tensor, std::size_t dimension, std::size_t rows,
                            std::size_t columns) {
  constexpr std::size_t most_values = 4'000'000;
  if (values_taken_ > most_values) return nullptr;
  const looptap_tensor_info info = TensorRef(table_, tensor).info();
  Sample& sample = all_.emplace_back();
  if (dimension < info.dimensions)
    sample.columns = std::clamp<std::size_t>(info.shape[dimension], 1, columns);
  values_taken_ += rows * sample.columns;
  looptap_sample* handle = nullptr;
  throw_if_failed(table_.sample(tensor, dimension, rows, columns, &handle));
  Pending pending{&sample, {handle, table_.release_sample}};
  if (info.is_on_accelerator != 0 || !read(pending, false)) pending_.push_back(std::move(pending));
  return &sample;
}

bool Samples::read(const Pending& pending, bool waits) const {
  std::optional<std::vector<double>> values;
  const looptap_values_fn keep = [](void* user, const double* first, std::size_t count) {
    static_cast<decltype(values)*>(user)->emplace(first, first + count);
    return 0;
  };
  throw_if_failed(table_.read_sample(pending.handle.get(), waits ? 1 : 0, keep, &values));
  if (values) pending.sample->values = std::move(*values);
  return values.has_value();
}

bool Samples::have_arrived(bool waits) {
  while (!pending_.empty() && read(pending_.front(), waits)) pending_.pop_front();
  return pending_.empty();
}

}  // namespace looptap::anatomy
