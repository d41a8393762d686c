// The program's tensors, for a plugin that links no LibTorch. abi.h has each function's contract.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace looptap {

/// For the host functions of abi.h that return NULL, or else why they failed.
inline void throw_if_failed(const char* failure) {
  if (failure != nullptr) throw std::runtime_error(failure);
}

/// A handle that a function of looptap_tensors has given out.
using OwnedTensor = std::unique_ptr<looptap_tensor, void (*)(looptap_tensor*)>;

/// Both are null unless the tensor is sparse.
struct SparseEntries {
  OwnedTensor indices;
  OwnedTensor values;
};

/// Valid only during the call that it was passed to.
class TensorRef {
 public:
  TensorRef(const looptap_tensors& table, const looptap_tensor* handle)
      : table_(&table), handle_(handle) {}

  looptap_tensor_info info() const {
    looptap_tensor_info info;
    throw_if_failed(table_->describe(handle_, &info));
    return info;
  }
  std::vector<std::int64_t> shape() const {
    const looptap_tensor_info described = info();
    return {described.shape, described.shape + described.dimensions};
  }
  /// All its elements, in row-major order.
  std::vector<double> values() const {
    std::vector<double> all(static_cast<std::size_t>(info().elements));
    throw_if_failed(table_->copy_to_host(handle_, 1, all.data()));
    return all;
  }
  /// The stored elements, a block at a time. Unlike values(), it needs little memory.
  void read_values(const std::function<void(const double*, std::size_t)>& use) const {
    std::exception_ptr thrown;
    auto pass_on = [&](const double* values, std::size_t count) {
      try {
        use(values, count);
      } catch (...) {
        thrown = std::current_exception();
      }
      return thrown ? 1 : 0;
    };
    const looptap_values_fn call = [](void* user, const double* values, std::size_t count) {
      return (*static_cast<decltype(pass_on)*>(user))(values, count);
    };
    throw_if_failed(table_->read_values(handle_, call, &pass_on));
    if (thrown) std::rethrow_exception(thrown);
  }
  SparseEntries sparse_entries() const {
    looptap_tensor* indices = nullptr;
    looptap_tensor* values = nullptr;
    throw_if_failed(table_->sparse_entries(handle_, &indices, &values));
    return {{indices, table_->release}, {values, table_->release}};
  }
  looptap_statistics statistics() const {
    looptap_statistics result{};
    throw_if_failed(table_->statistics(&handle_, nullptr, 1, &result));
    return result;
  }
  std::string text() const {
    const char* printed = "";
    throw_if_failed(table_->print(handle_, &printed));
    return printed;
  }
  /// A copy to keep, on the same device.
  OwnedTensor clone() const {
    looptap_tensor* copy = nullptr;
    throw_if_failed(table_->clone(handle_, &copy));
    return {copy, table_->release};
  }

  const looptap_tensor* abi() const { return handle_; }

 private:
  const looptap_tensors* table_;
  const looptap_tensor* handle_;
};

namespace detail {

template <class Item>
class TensorList {
 public:
  TensorList(const looptap_tensors* table, const Item* items, std::size_t count)
      : table_(table), items_(items), count_(count) {}

  const Item* begin() const { return items_; }
  const Item* end() const { return items_ + count_; }
  std::size_t size() const { return count_; }
  /// For a handle among the items: `list.ref(item.tensor).shape()`.
  TensorRef ref(const looptap_tensor* handle) const { return {*table_, handle}; }

 protected:
  const looptap_tensors* table_;
  const Item* items_;
  std::size_t count_;
};

}  // namespace detail

using NamedTensors = detail::TensorList<looptap_named_tensor>;

class Parameters : public detail::TensorList<looptap_parameter> {
 public:
  /// Empty if `table` is null, as in a program without LibTorch.
  Parameters(const looptap_tensors* table, const looptap_host* host)
      : TensorList(table, nullptr, 0) {
    if (table != nullptr) items_ = table->parameters(host, &count_);
  }
  using TensorList::TensorList;
};

/// The tensors of one module call, as a hook receives them. Valid during the call only.
class TensorEvent {
 public:
  TensorEvent(const looptap_tensors& table, const looptap_tensor_event& event)
      : table_(&table), event_(&event) {}

  /// One of the LOOPTAP_ON_ values.
  std::uint32_t moment() const { return event_->moment; }
  std::string_view path() const { return event_->path; }
  std::string_view type() const { return event_->type; }
  std::int64_t call() const { return event_->call; }
  NamedTensors tensors() const { return {table_, event_->tensors, event_->tensor_count}; }
  NamedTensors inputs() const { return {table_, event_->inputs, event_->input_count}; }
  /// With LOOPTAP_ON_UPDATE.
  Parameters parameters() const { return {table_, event_->parameters, event_->parameter_count}; }
  double learning_rate() const { return event_->learning_rate; }
  /// With LOOPTAP_ON_CALL.
  const looptap_call& program_call() const { return *event_->program_call; }

  const looptap_tensor_event& abi() const { return *event_; }

 private:
  const looptap_tensors* table_;
  const looptap_tensor_event* event_;
};

}  // namespace looptap
