// Saves modules' outputs and gradients for NumPy and `looptap diff`.
#include <fmt/format.h>

#include <looptap/plugin/files.hpp>

#include "debug/module_filter.hpp"
#include "support/debug/dumper.hpp"

namespace {

using looptap::Dumper;
using looptap::Event;

struct Dump : looptap::plugins::ModuleHook {
  std::string outdir = "{run_name}/dumps";
  std::optional<std::int64_t> buffer_steps;
  std::int64_t max_memory = std::int64_t{1} << 30;
  bool overwrite = false;

  static void describe(looptap::Spec<Dump>& spec) {
    spec.summary("Saves each module's outputs and gradients as dumps_{i}.npz.");
    spec.writes_files();
    describe_filter(spec);
    spec.option("outdir", &Dump::outdir, "Where the files go, under output_dir.");
    spec.option(
            "buffer_steps", &Dump::buffer_steps,
            "Steps in each file. If null, a file ends with its window, or at half of max_memory.")
        .min(1);
    spec.option("max_memory", &Dump::max_memory,
                "What may wait to be written. Past it, the loop waits.")
        .bytes()
        .min(1);
    spec.option("overwrite", &Dump::overwrite,
                "Replace an earlier run's files, whatever if_exists says.");
  }

  void check() override { folder_ = {host(), "outdir", outdir}; }

  void start() override {
    const looptap::RunInfo& run = host().run();
    const std::uint32_t if_exists =
        overwrite ? std::uint32_t{LOOPTAP_IF_EXISTS_OVERWRITE} : run.if_exists;
    const auto announce = [this, if_exists](const std::filesystem::path& file) {
      looptap::announce(host(), file, if_exists == LOOPTAP_IF_EXISTS_OVERWRITE);
    };
    dumper_ = std::make_unique<Dumper>(
        *tensors(), looptap::DumperOptions{folder_.for_this_rank(), buffer_steps, max_memory,
                                           if_exists, announce});
    on_modules(Dumper::moments,
               [this](const looptap::TensorEvent& event) { dumper_->see(event.abi()); });
    on("batch_start", [this](const Event& event) {
      training_step_ = event.position().batch;
      dumper_->begin_step(event.position().batch);
    });
    for (const char* end : {"batch_end", "batch_aborted", "batch_discarded"}) {
      on(end, [this](const Event&) {
        training_step_.reset();
        dumper_->end_step();
      });
    }
    on("eval_batch_start",
       [this](const Event&) { dumper_->begin_step(evaluation_steps_++, "eval/"); });
    on("eval_batch_end", [this](const Event&) {
      dumper_->end_step();
      if (training_step_) dumper_->begin_step(*training_step_);
    });
    on("window_close", [this](const Event&) {
      if (!buffer_steps) dumper_->end_file();
    });
  }

  void close() override {
    dumper_->flush();
    if (const std::int64_t files = dumper_->files_written(); files > 0) {
      host().info(fmt::format("wrote {} file{} in {}", files, files == 1 ? "" : "s",
                              folder_.for_this_rank().string()));
    } else {
      host().warning(
          "no module ran in its steps; does the program give its model to looptap's watch()?");
    }
  }

 private:
  looptap::RunPath folder_;
  std::unique_ptr<Dumper> dumper_;
  std::optional<std::int64_t> training_step_;
  std::int64_t evaluation_steps_ = 0;
};

}  // namespace

LOOPTAP_PLUGIN(Dump, "dump")
