#include "torch/infer/hand_updates.hpp"

#include <algorithm>

#include "torch/tensors/plain.hpp"

namespace looptap::infer {

void HandUpdates::see_backward(const std::vector<at::Tensor>& leaves, bool has_gradients) {
  is_computing_weight_ = false;
  if (leaves_.empty() && leaves.empty()) return;
  // Gradients add up until an update uses them.
  const bool starts_again = std::exchange(has_updated_, false);
  for (const at::Tensor& leaf : leaves) by_tensor_.erase(leaf.unsafeGetTensorImpl());
  std::erase_if(leaves_, [&](const Leaf& leaf) {
    return starts_again || leaf.tensor.is_gone() || !by_tensor_.contains(leaf.tensor.address());
  });
  for (const at::Tensor& leaf : leaves) {
    if (!leaf.has_storage()) continue;
    leaves_.push_back({{"", leaf},
                       leaf.storage().getWeakStorageImpl(),
                       c10::DimVector(leaf.sizes()),
                       has_gradients});
  }
  is_computing_weight_ = has_gradients;
  by_tensor_.clear();
  by_storage_.clear();
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    by_tensor_.emplace(leaves_[i].tensor.address(), i);
    by_storage_.emplace(leaves_[i].storage._unsafe_get_target(), i);
  }
}

void HandUpdates::see_step(const std::function<bool(const at::Tensor&)>& is_its_parameter) {
  has_updated_ = true;
  is_computing_weight_ = false;
  for (Leaf& leaf : leaves_) {
    if (is_its_parameter(leaf.tensor.lock())) leaf.state = Leaf::State::updated;
  }
  if (std::ranges::count(leaves_, Leaf::State::written, &Leaf::state) == 0) writes_ = 0;
}

void HandUpdates::see_gradient_read(const c10::TensorImpl& tensor) {
  const auto found = by_tensor_.find(&tensor);
  if (found == by_tensor_.end() || leaves_[found->second].state != Leaf::State::waiting) return;
  leaves_[found->second].was_read = true;
  is_computing_weight_ = !has_updated_;
}

void HandUpdates::count_write(const void* leaf) {
  if (writes_++ > 0) return;
  pattern_ = {leaf, leaves_.size()};
  const auto usual = usual_writes_.find(pattern_);
  expected_writes_ = usual != usual_writes_.end() ? usual->second : 0;
}

bool HandUpdates::see_write(const at::TensorBase& tensor) {
  bool is_update = false;
  for (auto [at, end] = by_storage_.equal_range(storage_of(tensor)); at != end; ++at) {
    Leaf& leaf = leaves_[at->second];
    // After an update, a write that has not looked at the gradient is clipping or the like.
    if (leaf.state == Leaf::State::updated || (has_updated_ && !leaf.was_read)) continue;
    leaf.state = Leaf::State::written;
    if (!std::exchange(is_update, true)) count_write(leaf.tensor.address());
  }
  is_computing_weight_ = is_computing_weight_ && !is_update;
  return is_update;
}

bool HandUpdates::see_new_leaf(const c10::TensorImpl& tensor) {
  if (has_updated_ || by_tensor_.contains(&tensor)) return false;
  const auto awaits_successor = [](const Leaf& leaf) {
    return leaf.was_read && leaf.state == Leaf::State::waiting;
  };
  const auto old = std::ranges::find_if(leaves_, [&](const Leaf& leaf) {
    return awaits_successor(leaf) && tensor.sizes() == c10::IntArrayRef(leaf.shape);
  });
  if (old == leaves_.end()) return false;
  old->state = Leaf::State::replaced;
  count_write(nullptr);
  is_computing_weight_ = std::ranges::any_of(leaves_, awaits_successor);
  return true;
}

std::vector<at::Tensor> HandUpdates::take_update() {
  constexpr std::size_t most_patterns = 1000;
  if (usual_writes_.size() >= most_patterns) usual_writes_.clear();
  usual_writes_[pattern_] = std::exchange(writes_, 0);
  has_updated_ = true;
  is_computing_weight_ = false;
  std::vector<at::Tensor> written;
  for (Leaf& leaf : leaves_) {
    if (leaf.state == Leaf::State::written && !leaf.tensor.is_gone())
      written.push_back(leaf.tensor.lock());
    if (leaf.state != Leaf::State::waiting) leaf.state = Leaf::State::updated;
  }
  return written;
}

}  // namespace looptap::infer
