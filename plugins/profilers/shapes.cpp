// Notes the shapes that pass through each module, for the report's tree of modules.
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/text.hpp>
#include <mutex>
#include <nlohmann/json.hpp>

#include "support/text/module_names.hpp"

namespace {

using nlohmann::json;

json shapes_of(const looptap::NamedTensors& tensors) {
  json shapes = json::array();
  for (const auto& [name, tensor] : tensors) {
    try {
      shapes.push_back(tensors.ref(tensor).shape());
    } catch (const std::runtime_error&) {
      continue;  // a nested tensor has no one shape
    }
  }
  return shapes;
}

struct Shapes : looptap::Callback {
  static void describe(looptap::Spec<Shapes>& spec) {
    spec.summary("Notes the shapes of each module's inputs and outputs, for the report.");
    spec.writes_files();
    spec.first_rank_only();
    spec.default_schedule("cyclic: {skip_first: 1, warmup: 0, active: 1, per: run}");
  }

  void start() override {
    on_tensors(LOOPTAP_ON_OUTPUTS, [this](const looptap::TensorEvent& event) {
      if (event.call() > 0 || event.type() == "tap") return;
      json shapes{{"inputs", shapes_of(event.inputs())}, {"outputs", shapes_of(event.tensors())}};
      const std::scoped_lock lock(mutex_);
      modules_[looptap::module_label(event.path(), event.type())] = std::move(shapes);
    });
    on("batch_start", [this](const looptap::Event& event) { begin(event.position().batch); });
    on("batch_end", [this](const looptap::Event&) { save(); });
  }

 private:
  /// Steps count from 0 again once a program that has only called a model begins to train.
  void begin(std::int64_t step) {
    const std::scoped_lock lock(mutex_);
    if (step <= std::exchange(step_, step)) modules_.clear();
  }

  void save() {
    const looptap::RunInfo& run = host().run();
    const std::scoped_lock lock(mutex_);
    if (modules_ == saved_) return;
    const json whole{{"version", 1},
                     {"started", static_cast<double>(run.start_ns) / 1e9},
                     {"modules", saved_ = modules_}};
    looptap::write_atomically(
        std::filesystem::path(run.folder) / ("shapes" + looptap::rank_suffix(run.rank) + ".json"),
        whole.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
  }

  std::mutex mutex_;
  json modules_ = json::object();
  std::int64_t step_ = -1;
  json saved_ = json::object();
};

}  // namespace

LOOPTAP_PLUGIN(Shapes, "shapes")
