// One use of LibTorch's profiler, through LOOPTAP_OPERATORS. abi.h has each function's contract.
#pragma once

#include <filesystem>
#include <looptap/plugin/tensors.hpp>
#include <unordered_map>

namespace looptap::plugins {

class OperatorProfile {
 public:
  /// By each operator's "External id".
  using Flops = std::unordered_map<std::int64_t, std::int64_t>;

  OperatorProfile(const looptap_operators& table, const looptap_profile_options& options)
      : table_(&table), handle_(nullptr, table.release) {
    looptap_profile* prepared = nullptr;
    throw_if_failed(table.prepare(&options, &prepared));
    handle_.reset(prepared);
  }

  bool is_started() const { return is_started_; }
  void start() {
    throw_if_failed(table_->start(handle_.get()));
    is_started_ = true;
  }
  bool is_full() const { return (table_->state(handle_.get()) & LOOPTAP_PROFILE_IS_FULL) != 0; }
  bool has_dropped_gpu() const {
    return (table_->state(handle_.get()) & LOOPTAP_PROFILE_DROPPED_GPU) != 0;
  }
  void stop() { throw_if_failed(table_->stop(handle_.get(), &event_count_)); }

  std::size_t event_count() const { return event_count_; }
  Flops save(const std::filesystem::path& file) const {
    Flops flops;
    const auto add = [](void* all, std::int64_t id, std::int64_t count) {
      static_cast<Flops*>(all)->emplace(id, count);
    };
    throw_if_failed(table_->save(handle_.get(), file.c_str(), add, &flops));
    return flops;
  }

 private:
  const looptap_operators* table_;
  std::unique_ptr<looptap_profile, void (*)(looptap_profile*)> handle_;
  bool is_started_ = false;
  std::size_t event_count_ = 0;
};

}  // namespace looptap::plugins
