#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <looptap/torch/watch.hpp>
#include <unordered_set>

namespace looptap {
namespace {

using Parameters = std::vector<std::pair<std::string, at::Tensor>>;

class WatchList final : public detail::Watched {
 public:
  static WatchList& of(Run& run) {
    std::unique_ptr<Watched>& watched = detail::watched_by(run);
    if (!watched) watched = std::make_unique<WatchList>();
    return static_cast<WatchList&>(*watched);
  }

  void add(const std::string& name, std::function<Parameters()> list) {
    if (!name.empty()) std::erase_if(items_, [&](const Item& item) { return item.name == name; });
    items_.push_back({name, std::move(list)});
  }

  void visit_parameters(looptap_tensor_fn visit, void* user) const override {
    std::unordered_set<const void*> seen;
    for (const Item& item : items_) {
      for (const auto& [name, tensor] : item.list()) {
        if (!tensor.defined() || !seen.insert(tensor.unsafeGetTensorImpl()).second) continue;
        const char* dot = item.name.empty() || name.empty() ? "" : ".";
        visit(user, (item.name + dot + name).c_str(), &tensor);
      }
    }
  }

 private:
  struct Item {
    std::string name;
    std::function<Parameters()> list;
  };
  std::vector<Item> items_;
};

}  // namespace

// The run usually outlives what it watches, and plugins may look at the end of the run. So these
// hold on to tensors, and not to an object that may be gone by then.

void watch(Run& run, torch::nn::Module& module, const std::string& name) {
  WatchList::of(run).add(
      name, [alive = module.weak_from_this(), at_first = module.named_parameters().pairs()] {
        const std::shared_ptr<torch::nn::Module> current = alive.lock();
        return current ? current->named_parameters().pairs() : at_first;
      });
}

void watch(Run& run, torch::optim::Optimizer& optimizer, const std::string& name) {
  Parameters parameters;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      parameters.emplace_back(std::to_string(parameters.size()), tensor);
    }
  }
  WatchList::of(run).add(name, [parameters] { return parameters; });
}

void watch(Run& run, const at::Tensor& tensor, const std::string& name) {
  WatchList::of(run).add(name, [tensor] { return Parameters{{"", tensor}}; });
}

void backward(Run& run, const at::Tensor& loss, const at::Tensor& gradient,
              std::optional<bool> retain_graph, bool create_graph) {
  Scope scope = run.phase(Phase::backward);
  loss.backward(gradient, retain_graph, create_graph);
  scope.end();
}

}  // namespace looptap
