#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "cli/job.hpp"
#include "cli/shared.hpp"
#include "support/text/text.hpp"

namespace looptap::cli {
namespace {

using Reply = nlohmann::json;

std::string plain(const Reply& value) {
  return printable(value.is_string()         ? value.get<std::string>()
                   : value.is_number_float() ? fmt::format("{:.6g}", value.get<double>())
                                             : value.dump());
}

/// ", in backward, inside allreduce"
std::string place_in_words(const Reply& status) {
  const std::string share = status.value("share", "other");
  std::string text = share == "other" ? "" : ", in " + printable(share);
  const Reply threads = status.value("open_spans", Reply::array());
  for (const Reply& thread : threads) {
    std::string spans;
    for (const Reply& span : thread.at("spans"))
      spans += (spans.empty() ? "" : " > ") + plain(span);
    text += ", inside " + spans + (threads.size() > 1 ? " on " + plain(thread.at("thread")) : "");
  }
  return text.empty() ? ", outside every span and phase" : text;
}

std::string pace_of(const Reply& status) {
  const std::string state = status.at("state");
  const std::string step =
      fmt::format("step {}, epoch {}", plain(status.at("step")), plain(status.at("epoch")));
  if (state == "dead") return "dead: it left without closing its run, at or after " + step;
  if (state != "running") return "ended at " + step;
  const double idle = status.at("seconds_since_step");
  const double rate = status.at("steps_per_second");
  const bool is_stuck = idle > 5 && (rate == 0 || idle * rate > 3);
  return fmt::format(
      "running: {}, {:.4g} steps/s{}", step, rate,
      is_stuck ? fmt::format(", but none for {:.0f} s{}", idle, place_in_words(status)) : "");
}

void print_status(const std::vector<Reply>& ranks) {
  std::int64_t records = 0;
  std::int64_t windows = 0;
  for (const Reply& status : ranks) {
    fmt::print("{}{}\n", ranks.size() > 1 ? fmt::format("rank {}: ", plain(status.at("rank"))) : "",
               pace_of(status));
    records += status.at("dropped_records").get<std::int64_t>();
    windows += status.at("dropped_windows").get<std::int64_t>();
  }
  const Reply& first = ranks.front();
  for (const auto& [name, value] : first.at("metrics").items())
    fmt::print("metric    {} = {}\n", printable(name), plain(value));
  fmt::print("schedule  {}\n",
             first.at("schedule").is_null() ? "none" : plain(first.at("schedule")));
  for (const Reply& plugin : first.at("plugins")) {
    fmt::print("plugin    {}{}\n", plain(plugin.at("name")),
               plugin.at("schedule").is_null() ? "" : ", on " + plain(plugin.at("schedule")));
  }
  fmt::print("dropped   {} records, {} windows\n", records, windows);
  for (const Reply& status : ranks) {
    for (const Reply& gap : status.value("gaps", Reply::array()))
      fmt::print("gap       {}\n", plain(gap));
  }
}

/// A step that no rank will have passed by the time that it sees the request.
std::int64_t step_for_all(const std::vector<Reply>& ranks) {
  constexpr double seconds_to_hear = 1.5;
  std::int64_t step = 0;
  for (const Reply& status : ranks) {
    const double ahead = std::ceil(seconds_to_hear * status.at("steps_per_second").get<double>());
    step = std::max(step,
                    status.at("step").get<std::int64_t>() + static_cast<std::int64_t>(ahead) + 2);
  }
  return step;
}

void print_replies(const std::vector<Reply>& replies, const CtlArgs& args, bool json) {
  for (const Reply& reply : replies) {
    if (!reply.value("warning", "").empty())
      base::log(LOOPTAP_LOG_WARNING, reply.at("warning").get<std::string>());
    if (reply.value("steps", args.steps) < args.steps) {
      base::log(LOOPTAP_LOG_WARNING,
                fmt::format("the run ended after {} of the steps", plain(reply.at("steps"))));
    }
    if (!json)
      fmt::print("{}\n", reply.contains("path") ? reply.at("path").get<std::string>()
                                                : "set, from step " + plain(reply.at("step")));
  }
  if (json) print_json(replies);
}

/// For a command that the job does not know: which plugin has it, or what was meant.
std::string advice_on_command(const std::string& name) {
  std::vector<std::string> names{"status", "capture", "set"};
  for (const registry::Plugin* plugin : installed_plugins({})) {
    for (const registry::Command& command : plugin->commands) {
      if (command.name == name) return "the job has no " + plugin->name + " that is switched on";
      names.push_back(command.name);
    }
  }
  return suggest(name, names);
}

void ask_plugin(Job& job, const CtlArgs& args, bool json) {
  std::vector<Reply> answers;
  try {
    answers = job.ask({{"command", args.command}, {"words", args.words}});
  } catch (const ConfigError& error) {
    throw ConfigError(error.what() + ("; " + advice_on_command(args.command)));
  }
  for (Reply& reply : answers) {
    Reply values = reply.at("answer");
    for (const auto& [name, value] : values.items()) {
      // As it is, so that a path can be passed on and a plugin's text keeps its lines.
      const std::string text = value.is_string() ? value.get<std::string>() : plain(value);
      if (!json) fmt::print("{}{}\n", values.size() > 1 ? name + ": " : "", text);
    }
    values["rank"] = reply.at("rank");
    reply = std::move(values);
  }
  if (json) print_json(answers);
}

}  // namespace

std::string plugin_commands_help() {
  std::string text = "Commands that plugins add:";
  for (const registry::Plugin* plugin : installed_plugins({})) {
    for (const registry::Command& command : plugin->commands)
      text += fmt::format("\n{}: {} Needs {}.", command.name, command.help, plugin->name);
  }
  return text;
}

bool ctl(const CtlArgs& args, bool json) {
  Job job(args.folder, std::chrono::duration<double>(args.timeout));
  if (args.command == "status") {
    const std::vector<Reply> ranks = job.fresh_statuses();
    json ? print_json(ranks) : print_status(ranks);
    return std::ranges::none_of(ranks,
                                [](const Reply& status) { return status.at("state") == "dead"; });
  }
  if (args.command != "set" && args.command != "capture") {
    ask_plugin(job, args, json);
    return true;
  }
  job.wait_for_turn();
  Reply request{{"command", args.command}};
  if (args.command == "set") request["assignments"] = args.words;
  if (args.command == "capture") {
    request.update({{"steps", args.steps}, {"operators", args.operators}});
    if (const std::vector<Reply> ranks = job.fresh_statuses(); ranks.front().at("world_size") > 1) {
      request["first_step"] = step_for_all(ranks);
    }
  }
  print_replies(job.ask(request), args, json);
  return true;
}

}  // namespace looptap::cli
