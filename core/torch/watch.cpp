#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <looptap/torch/watch.hpp>
#include <unordered_set>

#include "module_spans.hpp"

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

  void time_modules(const Run& run, torch::nn::Module& model, const std::string& name) {
    if (std::ranges::any_of(spans_, [&](const auto& s) { return s->tree().find(&model); })) return;
    try {
      spans_.push_back(std::make_shared<hooks::ModuleSpans>(run, model, name));
    } catch (const Error& error) {
      throw Error(error.what() + std::string("; or set profiler.module_spans: false"));
    }
    const auto added = spans_.back();
    // A part that was watched before its whole would be timed twice, and a dead model for nothing.
    std::erase_if(spans_, [&](const auto& other) {
      const torch::nn::Module* root = other->tree().root();
      const bool is_needless =
          other != added && (added->tree().find(root) || !other->tree().find(root));
      if (is_needless) other->detach();
      return is_needless;
    });
    added->attach();
  }

  void end_step() override {
    for (const auto& spans : spans_) spans->end_step();
  }

  std::string close() override {
    std::string note;
    for (const auto& spans : std::exchange(spans_, {})) {
      spans->detach();
      const std::string report = spans->report();
      note += (note.empty() || report.empty() ? "" : "\n") + report;
    }
    return note;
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
  std::vector<std::shared_ptr<hooks::ModuleSpans>> spans_;
};

}  // namespace

// The run usually outlives what it watches, and plugins may look at the end of the run. So these
// hold on to tensors, and not to an object that may be gone by then.

void watch(Run& run, torch::nn::Module& module, const std::string& name) {
  if (detail::wants_module_spans(run)) WatchList::of(run).time_modules(run, module, name);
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
