// Sees the updates that the program's own code makes: writes to the tensors that a backward pass
// has just given gradients to, and new tensors that take their place.
#pragma once

#include <map>

#include "torch/tensors/weak_tensor.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class HandUpdates {
 public:
  /// `has_gradients` says that the program holds them already, as autograd::grad returns them.
  void see_backward(const std::vector<at::Tensor>& leaves, bool has_gradients);
  /// One of LibTorch's optimizers has made an update, of which any writes so far were a part.
  void see_step(const std::function<bool(const at::Tensor&)>& is_its_parameter);
  void see_gradient_read(const c10::TensorImpl& tensor);
  // Each returns whether it is part of an update.
  bool see_write(const at::TensorBase& tensor);
  bool see_new_leaf(const c10::TensorImpl& tensor);

  bool is_watching() const { return !leaves_.empty(); }
  /// Whether the program has read a gradient and not yet used it, so that an operator which records
  /// gradients is computing a new weight and is no forward pass.
  bool is_computing_weight() const { return is_computing_weight_; }
  bool has_update() const { return writes_ > 0; }
  /// Whether the update has had as many writes as the last one like it.
  bool is_complete() const { return writes_ > 0 && writes_ == expected_writes_; }
  /// The parameters that were written to; none if they were replaced.
  std::vector<at::Tensor> take_update();

 private:
  struct Leaf {
    WeakTensor tensor;
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // so that its address is not reused
    c10::DimVector shape;
    bool was_read = false;
    enum class State : std::uint8_t { waiting, written, replaced, updated } state = State::waiting;
  };
  /// The first leaf that an update writes to, or null, and the number of leaves.
  using Pattern = std::pair<const void*, std::size_t>;

  void count_write(const void* leaf);

  std::vector<Leaf> leaves_;
  std::unordered_map<const void*, std::size_t> by_tensor_;
  std::unordered_multimap<const void*, std::size_t> by_storage_;
  bool has_updated_ = false;  // since the last backward pass
  bool is_computing_weight_ = false;
  Pattern pattern_;
  std::int64_t writes_ = 0;
  std::int64_t expected_writes_ = 0;
  std::map<Pattern, std::int64_t> usual_writes_;
};

}  // namespace looptap::infer
