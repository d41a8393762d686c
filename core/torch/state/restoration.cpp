#include "torch/state/restoration.hpp"

#include <ATen/core/grad_mode.h>

#include <looptap/run/error.hpp>
#include <unordered_set>

#include "support/text/module_names.hpp"
#include "torch/state/sparse.hpp"

namespace looptap::state {

/// A step that is inferred may begin after a weight was used. Autograd would then refuse the
/// backward pass if it saw the weight change.
static void copy_weights(const at::Tensor& target, const at::Tensor& source) {
  copy_in_any_layout(is_sparse(target) ? target : target.variable_data(), source);
}

Tensors tensors_of(const c10::IValue& dict) {
  Tensors tensors;
  for (const auto& entry : dict.toGenericDict())
    tensors.push_back({entry.key().toStringRef(), entry.value().toTensor()});
  return tensors;
}

c10::IValue entry_of(const c10::IValue& dict, const c10::IValue& key) {
  if (!dict.isGenericDict()) return {};
  const Dict entries = dict.toGenericDict();
  const auto found = entries.find(key);
  return found != entries.end() ? found->value() : c10::IValue();
}

bool Restoration::fits(const c10::IValue& saved, const at::Tensor& ours, const std::string& what) {
  if (!saved.isTensor()) {
    refuse("the file lacks " + what);
  } else if (saved.toTensor().sizes() != ours.sizes()) {
    refuse(c10::str(what, " has the shape ", saved.toTensor().sizes(), " in the file, and ",
                    ours.sizes(), " here"));
  } else {
    return true;
  }
  return false;
}

void Restoration::plan_tensors(const c10::IValue& saved, const Tensors& ours,
                               const std::string& owner) {
  const auto what = [&](const std::string& name) {
    return "the tensor '" + join_path(owner, name) + "'";
  };
  std::unordered_set<std::string> names;
  for (const auto& [name, tensor] : ours) {
    names.insert(name);
    const c10::IValue value = entry_of(saved, name);
    if (fits(value, tensor, what(name)))
      plan([tensor = tensor, value] { copy_weights(tensor, loaded(value.toTensor())); });
  }
  if (!saved.isGenericDict()) return;
  for (const auto& entry : saved.toGenericDict()) {
    const std::string name =
        entry.key().isString() ? entry.key().toStringRef() : c10::str(entry.key());
    if (!names.contains(name)) refuse("the file has " + what(name) + ", and the program has not");
  }
}

void Restoration::apply(const std::filesystem::path& file) const {
  constexpr std::size_t most = 12;
  if (!problems_.empty()) {
    std::string text = file.string() + " does not fit this program, and nothing was changed:";
    for (std::size_t i = 0; i < std::min(most, problems_.size()); ++i)
      text += "\n  " + problems_[i];
    throw Error(problems_.size() > most
                    ? c10::str(text, "\n  and ", problems_.size() - most, " more")
                    : text);
  }
  const at::NoGradGuard no_grad;
  for (const auto& change : changes_) change();
}

}  // namespace looptap::state
