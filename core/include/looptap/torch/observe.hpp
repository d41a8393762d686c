// How a module's forward reports to the hooks. Only IndexedTensor and Tensors are for direct use.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <atomic>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <vector>

namespace c10 {
struct IValue;
}
namespace torch::nn {
class Module;
}

namespace looptap {

struct IndexedTensor {
  /// Empty for a lone output. Otherwise its place among the tuples, lists and maps: "1.0".
  std::string index;
  at::Tensor tensor;
};
/// Undefined tensors and other values are left out, and the rest keep their places.
using Tensors = std::vector<IndexedTensor>;

namespace hooks {
class Attachment;
struct ModuleNode;
}  // namespace hooks

namespace detail {

void flatten_value(const c10::IValue& value, const std::string& index, Tensors& out);

template <class T>
void flatten(const T& value, const std::string& index, Tensors& out) {
  const auto part = [&](const auto& item, const std::string& place) {
    flatten(item, index.empty() ? place : index + "." + place, out);
  };
  if constexpr (std::is_same_v<T, at::Tensor>) {
    if (value.defined()) out.push_back({index, value});
  } else if constexpr (std::is_same_v<T, c10::IValue>) {
    flatten_value(value, index, out);
  } else if constexpr (requires { value.has_value(), *value; }) {
    if (value.has_value()) flatten(*value, index, out);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    int place = 0;
    std::apply([&](const auto&... items) { (part(items, std::to_string(place++)), ...); }, value);
  } else if constexpr (requires { std::string(value.begin()->first), value.begin()->second; }) {
    for (const auto& [key, item] : value) part(item, std::string(key));
  } else if constexpr (requires { value.batch_sizes(), value.data(); }) {  // a PackedSequence
    part(value.data(), "0");
  } else if constexpr (requires { value.output, value.loss; }) {  // AdaptiveLogSoftmaxWithLoss's
    flatten(std::tie(value.output, value.loss), index, out);
  } else if constexpr (requires {
                         requires std::is_class_v<typename T::value_type>;
                         requires !std::is_same_v<typename T::value_type, T>;  // as in a JSON value

                         value.begin();
                       }) {
    int place = 0;
    for (const typename T::value_type& item : value) part(item, std::to_string(place++));
  }
}

/// How many sets of hooks the process has. While it is 0, a forward pays for nothing but this load.
extern std::atomic<int> hook_count;

/// One call of a module. If it is destroyed before leave(), the call has failed.
class ObservedCall {
 public:
  /// If a subclass calls its built-in base's forward, that does not count as a second call.
  ObservedCall(const void* module, bool is_built_in);
  /// For a module of a Python script.
  ObservedCall(const void* module, bool (*is_training)(const void*));
  ObservedCall(const ObservedCall&) = delete;
  ObservedCall& operator=(const ObservedCall&) = delete;
  ~ObservedCall();

  bool is_wanted() const { return !observers_.empty(); }
  bool needs_inputs() const { return needs_inputs_; }
  void enter(const Tensors& inputs);
  void leave(const Tensors& outputs);

  /// In a light step, a call without gradients is wanted after all if its outputs are spoilt.
  bool is_screened() const { return is_spoilt_ != nullptr; }
  bool becomes_wanted(const at::Tensor& output);
  template <class Result>
  bool becomes_wanted(const Result& result) {
    Tensors outputs;
    flatten(result, "", outputs);
    return becomes_wanted(outputs);
  }
  bool becomes_wanted(const Tensors& outputs);

 private:
  struct Observer {
    std::shared_ptr<hooks::Attachment> attachment;
    const hooks::ModuleNode* node;
  };
  void find_observers();
  void end_forward() const;

  c10::SmallVector<Observer, 3> observers_;
  const void* module_;
  const void* outer_module_;
  bool (*is_spoilt_)(const at::Tensor&) = nullptr;
  bool is_built_in_;
  bool is_followed_ = false;  // by the loop's inference
  std::size_t entered_ = 0;
  bool needs_inputs_ = false;
};

template <bool is_built_in = true, class Body, class... Args>
decltype(auto) observe(const torch::nn::Module& module, const Body& body, const Args&... args) {
  ObservedCall call(&module, is_built_in);
  const auto enter = [&] {
    Tensors inputs;
    if (call.needs_inputs()) flatten(std::tie(args...), "", inputs);
    call.enter(inputs);
  };
  if (!call.is_wanted() && !call.is_screened()) return body();
  const bool has_entered = call.is_wanted();
  if (has_entered) enter();
  Tensors outputs;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    call.leave(outputs);
  } else {
    decltype(auto) result = body();
    if (!has_entered && !call.becomes_wanted(result)) return result;
    if (!has_entered) enter();
    flatten(result, "", outputs);
    call.leave(outputs);
    return result;
  }
}

/// The module whose forward LOOPTAP_FORWARD is calling again on this thread.
inline constinit thread_local const torch::nn::Module* reentering = nullptr;

inline bool should_reenter(const torch::nn::Module& module) {
  if (reentering != &module) return hook_count.load(std::memory_order_relaxed) != 0;
  reentering = nullptr;
  return false;
}

template <class Body, class... Args>
decltype(auto) reenter(const torch::nn::Module& module, const Body& body, const Args&... args) {
  const auto marked = [&]() -> decltype(auto) {
    reentering = &module;
    return body();
  };
  return observe<false>(module, marked, args...);
}

}  // namespace detail
}  // namespace looptap
