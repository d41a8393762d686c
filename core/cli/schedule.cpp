#include <nlohmann/json.hpp>

#include "cli/shared.hpp"
#include "runtime/ranks/identity.hpp"

namespace looptap::cli {
namespace {

char letter_for(registry::Instance& schedule, const Position& at) {
  std::uint32_t action = LOOPTAP_SKIP;
  if (const auto failure = schedule.call(schedule.functions().action, &at, &action)) {
    throw std::runtime_error(schedule.entry().title() + " failed: " + failure->message);
  }
  constexpr std::string_view letters = "-WA?S";
  return action < letters.size() ? letters[action] : '?';
}

/// A line for each epoch.
std::vector<std::string> simulate(const registry::Entry* entry, const ScheduleArgs& args,
                                  const looptap_run_info& run) {
  std::vector<std::string> lines(args.epochs, std::string(args.batches, '-'));
  if (entry == nullptr) return lines;
  const auto schedule = start_alone(*entry, run);
  Position at;
  at.epoch_length = args.batches;
  at.first_batch = args.resume_at;
  for (at.batch = args.resume_at; at.batch < args.epochs * args.batches; ++at.batch) {
    at.epoch = at.batch / args.batches;
    at.batch_in_epoch = at.batch % args.batches;
    at.batch_wct = args.step_seconds;
    at.epoch_wct = args.step_seconds * static_cast<double>(at.batch_in_epoch);
    at.total_wct = args.step_seconds * static_cast<double>(at.batch);
    lines[at.epoch][at.batch_in_epoch] = letter_for(*schedule, at);
  }
  schedule->call(schedule->functions().close);
  return lines;
}

}  // namespace

void schedule(const ConfigArgs& config, const ScheduleArgs& args, bool json) {
  if (args.epochs * args.batches > 1'000'000'000)
    throw ConfigError("that is too many steps to show");
  const registry::Plan plan = load_plan(config.file, config.options, registry::Purpose::tool);
  print_warnings(plan.warnings);
  const runtime::Identity identity(plan, 0);

  Json all;
  all["profiler"] = simulate(plan.schedule ? &*plan.schedule : nullptr, args, identity.info());
  for (const auto* entries : {&plan.handlers, &plan.callbacks}) {
    for (const registry::Entry& entry : *entries) {
      if (entry.schedule) all[entry.label] = simulate(entry.schedule.get(), args, identity.info());
    }
  }
  if (json) {
    print_json(all);
    return;
  }
  for (const auto& [owner, lines] : all.items()) {
    if (owner != "profiler") std::printf("\n%s has a schedule of its own:\n", owner.c_str());
    for (const Json& line : lines) std::puts(line.get<std::string>().c_str());
  }
}

}  // namespace looptap::cli
