#include "runtime/loop/stages.hpp"

namespace looptap::runtime {

Stages::Stages(EventBus& bus) : step_aborted(&bus.topic("batch_aborted")) {
  for (const char* event : {"metric", "batch_aborted", "batch_discarded"})
    bus.topic(event).needs_full_step = true;
  const auto stage = [&](const std::string& name, const std::string& before = "",
                         const std::string& after = "", const std::string& checkpoint = "") {
    const auto topic = [&](const std::string& event) {
      if (!event.empty()) bus.topic(event).needs_full_step = true;
      return event.empty() ? nullptr : &bus.topic(event);
    };
    return Stage{record::intern("event/" + name), topic(before), topic(after), topic(checkpoint)};
  };
  const auto around = [&](const std::string& name) {
    return stage(name, "before_" + name, "after_" + name);
  };
  const auto start_to_end = [&](const std::string& name, bool checkpoints = false) {
    return stage(name, name + "_start", name + "_end", checkpoints ? name + "_checkpoint" : "");
  };
  const auto run_wide = [](Stage wide) {
    for (EventBus::Topic* topic : {wide.before, wide.after, wide.checkpoint}) {
      if (topic == nullptr) continue;
      topic->is_run_wide = true;
      topic->needs_full_step = false;
    }
    return wide;
  };
  const auto holding_steps = [&](Stage held) {
    held.holds_steps = true;
    return run_wide(held);
  };

  epoch = holding_steps(start_to_end("epoch", true));
  eval_within_fit = stage("eval_all", "eval_before_all", "eval_after_all");
  eval_standalone = start_to_end("eval_standalone");
  steps_ = {start_to_end("batch", true), start_to_end("eval_batch"), start_to_end("predict_batch")};

  // In the order of Phase.
  phases_.fill({holding_steps(start_to_end("fit")), holding_steps(start_to_end("iteration", true)),
                run_wide(around("load")), around("dataloader"), around("train_batch"),
                around("forward"), around("loss"), around("backward"), around("optimizer_step"),
                start_to_end("eval"), start_to_end("predict")});

  using infer::Share;
  for (const auto& [phase, share] : {std::pair{Phase::data, Share::data},
                                     {Phase::forward, Share::forward},
                                     {Phase::loss, Share::forward},
                                     {Phase::backward, Share::backward},
                                     {Phase::optimizer, Share::optimizer},
                                     {Phase::eval, Share::eval},
                                     {Phase::predict, Share::inference}}) {
    for (auto& phases : phases_) phases.at(static_cast<std::size_t>(phase)).share = share;
  }

  // Outside training, the phases of a step get names of their own, and only forward has events.
  for (const auto& [mode, prefix] :
       {std::pair{Mode::eval, std::string("eval_")}, {Mode::predict, "predict_"}}) {
    auto& phases = phases_.at(static_cast<std::size_t>(mode));
    for (auto phase = static_cast<std::size_t>(Phase::data);
         phase <= static_cast<std::size_t>(Phase::optimizer); ++phase) {
      const std::string& name = phases.at(phase).span->name;
      phases.at(phase) = stage(prefix + name.substr(name.find('/') + 1));
    }
    phases.at(static_cast<std::size_t>(Phase::forward)) =
        stage(prefix + "forward", prefix + "before_forward", prefix + "after_forward");
  }
}

}  // namespace looptap::runtime
