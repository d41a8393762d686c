#include "debug/health/gradient_log.hpp"

#include <cmath>
#include <limits>

namespace looptap::plugins {

static std::size_t units_of(const std::vector<std::int64_t>& shape) {
  return shape.empty() ? 1 : static_cast<std::size_t>(shape.front());
}

GradientLog::Entry* GradientLog::entry_for(const char* name, std::string_view optimizer,
                                           std::int64_t step) {
  constexpr std::size_t most_parameters = 20'000;
  if (const auto known = by_name_.find(name); known != by_name_.end()) return known->second;
  if (entries_.size() >= most_parameters) return nullptr;
  Entry& entry = entries_.emplace_back(
      Entry{{.name = name, .optimizer = std::string(optimizer), .first_step = step}});
  return by_name_[entry.health.name] = &entry;
}

void GradientLog::retire(const std::string& model) {
  models_.insert(model);
  std::erase_if(by_name_, [&](const auto& each) {
    const std::string_view first = each.first.substr(0, each.first.find('.'));
    // The parameters of the model without a name have no prefix.
    return model.empty() ? !models_.contains(first) && !first.starts_with("optimizer")
                         : first == model;
  });
}

/// An optimizer leaves a parameter without a gradient alone. So one that has changed has had a
/// gradient in a light step.
bool GradientLog::has_changed(Entry& entry, const looptap_parameter& parameter) const {
  const looptap_statistics now = TensorRef(*tensors_, parameter.value).statistics();
  if (!entry.first_values) entry.first_values = now;
  return now.mean != entry.first_values->mean || now.norm != entry.first_values->norm;
}

bool GradientLog::add(const Parameters& group, std::string_view optimizer, std::int64_t step,
                      bool is_forced) {
  std::vector<Sample> samples;
  bool is_any_due = false;
  has_suspect_ = false;
  for (const looptap_parameter& parameter : group) {
    Entry* entry = entry_for(parameter.name, optimizer, step);
    if (entry == nullptr) continue;
    entry->health.is_shard = parameter.is_shard != 0;
    const std::int64_t updates = ++entry->health.updates;
    // By all updates, so that a group's parameters are sampled together.
    const bool follows_gap = step > std::exchange(entry->last_step, step) + 1;
    const bool is_due =
        is_forced || updates >= entry->next_sample ||
        (follows_gap &&
         step >= entry->sampled_at + gap_after(entry->sampled_at - entry->health.first_step));
    if (is_due) {
      entry->next_sample = updates + gap_after(std::max(updates, step - entry->health.first_step));
      entry->sampled_at = step;
      is_any_due = true;
    }
    if (parameter.gradient == nullptr) {
      if (is_due && entry->health.updates_with_gradient == 0 &&
          (follows_gap || !entry->first_values) && has_changed(*entry, parameter))
        entry->health.updates_with_gradient = 1;
      has_suspect_ |= entry->health.updates_with_gradient == 0 && updates < 16;
      continue;
    }
    ++entry->health.updates_with_gradient;
    if (is_due) samples.push_back({entry, &parameter, group.ref(parameter.value).shape()});
  }
  has_suspect_ = has_suspect_ && ++steps_for_suspects_ <= 2000;
  is_any_due = is_any_due || has_suspect_;
  if (samples.empty()) return is_any_due;
  sample(samples, step);
  const auto has_gradient = [&](const Sample& each) {
    return each.entry->health.last_nonzero_step == step;
  };
  is_layer_dying_ = std::ranges::any_of(samples, has_gradient) &&
                    std::ranges::any_of(samples, [&](const Sample& each) {
                      const ParameterHealth& health = each.entry->health;
                      return health.is_weight() && !has_gradient(each) && health.recent_size() > 0;
                    });
  for (const Sample& each : is_layer_dying_ ? samples : std::vector<Sample>())
    each.entry->next_sample = 0;
  return is_any_due;
}

void GradientLog::sample(std::vector<Sample>& samples, std::int64_t step) {
  // One call for all, which on an accelerator is one wait.
  std::vector<const looptap_tensor*> handles;
  std::size_t count = 0;
  for (const Sample& each : samples) {
    handles.push_back(each.parameter->gradient);
    if (each.entry->samples == 0) handles.push_back(each.parameter->value);
    count += units_of(each.shape) * (each.entry->samples == 0 ? 2 : 1);
  }
  std::vector<double> all(count);
  throw_if_failed(tensors_->greatest_magnitudes(handles.data(), handles.size(), 0, all.data()));
  std::span<const double> rest = all;
  for (const Sample& each : samples) {
    const std::size_t units = units_of(each.shape);
    const bool has_values = each.entry->samples == 0;
    for (const double size : rest.subspan(units, has_values ? units : 0)) {
      if (std::isfinite(size)) each.entry->health.size = std::max(each.entry->health.size, size);
    }
    note_sizes(each, rest.first(units), step);
    rest = rest.subspan(units * (has_values ? 2 : 1));
  }
  for (std::size_t i = 0; i < samples.size(); ++i) {
    Entry& entry = *samples[i].entry;
    entry.health.dead_units =
        entry.is_mostly_zero ? count_dead(entry, std::span(samples).subspan(i + 1)) : 0;
  }
}

void GradientLog::note_sizes(const Sample& sample, std::span<const double> sizes,
                             std::int64_t step) const {
  // The `nan` hook is there for these.
  if (sizes.empty() || !std::ranges::all_of(sizes, [](double it) { return std::isfinite(it); }))
    return;
  Entry& entry = *sample.entry;
  ParameterHealth& health = entry.health;
  const double size = std::ranges::max(sizes);
  health.dimensions = std::ssize(sample.shape);
  health.units = std::ssize(sizes);
  health.last_step = step;
  health.denormal_units = std::ranges::count_if(
      sizes, [](double it) { return it > 0 && it < std::numeric_limits<float>::min(); });
  if (size > 0) health.last_nonzero_step = step;
  if (entry.samples++ < 3) health.first_size = std::max(health.first_size, size);
  if (size > health.peak_size) std::tie(health.peak_size, health.peak_step) = std::pair(size, step);
  if (health.is_sampled()) health.recent_sizes.erase(health.recent_sizes.begin());
  health.recent_sizes.push_back(size);

  // A loss of exactly zero says nothing about single units.
  if (!health.is_weight() || size == 0) return;
  entry.zero_runs.resize(sizes.size());
  for (std::size_t unit = 0; unit < sizes.size(); ++unit) {
    std::uint8_t& run = entry.zero_runs[unit];
    run = sizes[unit] > 0 ? 0 : std::min<std::uint8_t>(run + 1, ParameterHealth::recent_samples);
  }
  const bool is_mostly_zero = 2 * std::ranges::count(sizes, 0.0) >= health.units;
  if (!std::exchange(entry.is_mostly_zero, is_mostly_zero)) health.dead_by_step = step;
}

/// An embedding's unused rows and a head's unused outputs have no gradient either. But a dead unit
/// gives 0, so the weights that read it in a later layer have none too.
std::int64_t GradientLog::count_dead(const Entry& layer, std::span<const Sample> later) const {
  constexpr std::int64_t fewest_units = 8;
  constexpr int most_readers = 3;
  const std::size_t units = layer.zero_runs.size();
  const auto idle = std::ranges::count(layer.zero_runs, ParameterHealth::recent_samples);
  if (layer.health.units < fewest_units || 2 * idle < layer.health.units) return 0;
  int readers = 0;
  for (const Sample& reader : later) {
    if (reader.shape.size() < 2 || reader.shape[1] % layer.health.units != 0) continue;
    if (++readers > most_readers) break;
    const std::vector<double> inputs =
        sizes_along(reader.parameter->gradient, 1, static_cast<std::size_t>(reader.shape[1]));
    const std::size_t per_unit = inputs.size() / units;  // more than 1 after a flatten
    std::int64_t dead = 0;
    for (std::size_t unit = 0; unit < units && per_unit > 0; ++unit) {
      if (layer.zero_runs[unit] == ParameterHealth::recent_samples &&
          std::ranges::max(std::span(inputs).subspan(unit * per_unit, per_unit)) == 0)
        ++dead;
    }
    if (dead == idle) return dead;
  }
  return 0;
}

std::vector<double> GradientLog::sizes_along(const looptap_tensor* tensor, std::size_t dimension,
                                             std::size_t count) const {
  std::vector<double> sizes(count);
  throw_if_failed(tensors_->greatest_magnitudes(&tensor, 1, dimension, sizes.data()));
  return sizes;
}

std::vector<ParameterHealth> GradientLog::parameters() const {
  std::vector<ParameterHealth> all(entries_.size());
  std::ranges::transform(entries_, all.begin(), &Entry::health);
  return all;
}

}  // namespace looptap::plugins
