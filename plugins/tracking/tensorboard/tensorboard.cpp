// Writes metrics, and statistics of the watched parameters, for TensorBoard.
#include <looptap/plugin/files.hpp>
#include <map>
#include <memory>
#include <utility>

#include "tracking/tensorboard/event_writer.hpp"
#include "tracking/tensorboard/parameter_snapshot.hpp"

namespace {

using looptap::Event;
using namespace looptap;
using namespace looptap::plugins;
using Handles = std::vector<const looptap_tensor*>;

bool is_due(std::int64_t every, std::int64_t step) { return every > 0 && step % every == 0; }

struct TensorBoard : looptap::Callback {
  std::string folder = "{run_name}/tensorboard";
  std::int64_t metrics_every = 1;
  std::int64_t parameters_every = 100;
  std::int64_t gradients_every = 100;
  std::int64_t updates_every = 100;
  std::int64_t histograms_every = 1000;
  bool overwrite = false;

  static void describe(looptap::Spec<TensorBoard>& spec) {
    spec.summary("Writes metrics, and statistics of the watched parameters, for TensorBoard.");
    spec.writes_files();
    spec.first_rank_only();
    spec.option("folder", &TensorBoard::folder, "Where the event files go, under output_dir.");
    const auto interval = [&](const char* name, std::int64_t TensorBoard::* member,
                              const std::string& what) {
      spec.option(name, member, "Steps between " + what + "; 0 for none.").min(0);
    };
    interval("metrics_every", &TensorBoard::metrics_every,
             "the metrics that are logged inside steps");
    interval("parameters_every", &TensorBoard::parameters_every,
             "the parameters' means and deviations");
    interval("gradients_every", &TensorBoard::gradients_every,
             "the gradients' means, deviations and norms");
    interval("updates_every", &TensorBoard::updates_every,
             "the ratios of each update's norm to its parameter's");
    interval("histograms_every", &TensorBoard::histograms_every, "the parameters' histograms");
    spec.option("overwrite", &TensorBoard::overwrite,
                "Replace an earlier run's files, whatever if_exists says.");
  }

  void check() override { path_ = {host(), "folder", folder}; }

  void start() override {
    const looptap::RunInfo& run = host().run();
    writer_ = std::make_unique<EventWriter>(
        run.rank == 0 ? path_.get() : path_.for_this_rank(),
        overwrite ? std::uint32_t{LOOPTAP_IF_EXISTS_OVERWRITE} : run.if_exists);
    on("before_loop", [this](const Event&) { is_ready_ = true; });
    on("metric", [this](const Event& event) { add_metric(event); });
    on("batch_start", [this](const Event& event) { begin_step(event.position()); });
    on("after_backward", [this](const Event&) { measure_gradients(); });
    on("batch_end", [this](const Event&) { end_step(); });
    on("batch_aborted", [this](const Event&) { is_in_step_ = false; });
    on("after_load", [this](const Event& event) {
      step_ = std::max<std::int64_t>(event.position().batch - 1, 0);
    });
    on("before_checkpoint", [this](const Event&) { writer_->flush(); });  // no gap after a crash
    on_tensors(LOOPTAP_ON_LOGGED_TENSOR, [this](const looptap::TensorEvent& event) {
      for (const auto& [name, tensor] : event.tensors()) {
        writer_->histogram(name, step_, Histogram(event.tensors().ref(tensor)));
      }
    });
  }

  void close() override {
    writer_->close();
    if (!writer_->has_written()) return;
    announce(host(), writer_->path(), true);
    host().detail("wrote " + writer_->path().parent_path().string());
  }

 private:
  /// Call it only once the run has resumed, if it does. A start at step 0 makes readers drop all
  /// the earlier steps.
  void mark_start(const looptap::Position& at) {
    if (std::exchange(first_step_, at.first_batch) != at.first_batch)
      writer_->start_at(at.first_batch);
  }

  void add_metric(const Event& event) {
    const auto step = static_cast<std::int64_t>(event.args().number("step").value_or(0));
    const std::string_view name = event.args().text("name").value_or("");
    // Metrics logged between steps, such as an evaluation's, are rare, so all are kept.
    if (metrics_every == 0 || (is_in_step_ && !is_due(metrics_every, step))) return;
    if (is_ready_) mark_start(event.position());
    writer_->scalar("loss_tracking/" + std::string(name), step,
                    event.args().number("value").value_or(0));
  }

  void begin_step(const looptap::Position& at) {
    step_ = at.batch;
    is_in_step_ = true;
    mark_start(at);
    gradients_.clear();
    before_update_.reset();
    if (is_due(updates_every, step_) && tensors() != nullptr)
      before_update_.emplace(parameters(), writer_->path().parent_path());
  }

  void end_step() {
    if (gradients_.empty()) measure_gradients();  // the loop does not use looptap::backward
    is_in_step_ = false;
    for (const auto& [name, measured] : gradients_) {
      writer_->scalar("parameter_gradient_mean/" + name, step_, measured.mean);
      writer_->scalar("parameter_gradient_std/" + name, step_, measured.deviation);
      writer_->scalar("parameter_gradient_norm/" + name, step_, measured.norm);
    }
    if (is_due(parameters_every, step_)) add_parameters();
    add_updates();
    if (is_due(histograms_every, step_)) add_histograms();
  }

  std::vector<looptap_statistics> measure(const Handles& handles) const {
    std::vector<looptap_statistics> measured(handles.size());
    if (handles.empty()) return measured;
    looptap::throw_if_failed(
        tensors()->statistics(handles.data(), nullptr, handles.size(), measured.data()));
    return measured;
  }

  /// A later backward pass of the step replaces what it touches.
  void measure_gradients() {
    if (!is_in_step_ || !is_due(gradients_every, step_)) return;
    Handles handles;
    std::vector<const char*> names;
    for (const looptap_parameter& each : parameters()) {
      if (each.gradient == nullptr) continue;
      handles.push_back(each.gradient);
      names.push_back(each.name);
    }
    const std::vector<looptap_statistics> measured = measure(handles);
    for (std::size_t i = 0; i < names.size(); ++i) gradients_[names[i]] = measured[i];
  }

  void add_parameters() {
    const looptap::Parameters all = parameters();
    Handles handles;
    for (const looptap_parameter& each : all) handles.push_back(each.value);
    const std::vector<looptap_statistics> measured = measure(handles);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::string name = all.begin()[i].name;
      writer_->scalar("parameter_value_mean/" + name, step_, measured[i].mean);
      writer_->scalar("parameter_value_std/" + name, step_, measured[i].deviation);
    }
  }

  void add_updates() {
    if (!before_update_) return;
    const std::vector<ParameterSnapshot::Update> updates =
        before_update_->updates(parameters(), *tensors());
    before_update_.reset();
    Handles handles;
    for (const auto& update : updates) handles.push_back(update.value);
    const std::vector<looptap_statistics> sizes = measure(handles);
    for (std::size_t i = 0; i < updates.size(); ++i) {
      writer_->scalar("parameter_gradient_update/" + updates[i].name, step_,
                      updates[i].norm / (sizes[i].norm + 1e-7));
    }
  }

  void add_histograms() {
    const looptap::Parameters all = parameters();
    for (const looptap_parameter& each : all) {
      if (all.ref(each.value).info().requires_grad == 0) continue;
      writer_->histogram(std::string("parameter_histogram/") + each.name, step_,
                         Histogram(all.ref(each.value)));
    }
  }

  looptap::RunPath path_;
  std::unique_ptr<EventWriter> writer_;
  std::int64_t step_ = 0;
  std::int64_t first_step_ = -1;
  bool is_ready_ = false;
  bool is_in_step_ = false;
  std::map<std::string, looptap_statistics> gradients_;
  std::optional<ParameterSnapshot> before_update_;
};

}  // namespace

LOOPTAP_PLUGIN(TensorBoard, "tensorboard")
