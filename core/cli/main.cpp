// The command line of `looptap`.
#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "cli/commands.hpp"

namespace {

namespace cli = looptap::cli;

constexpr int failure = 1;
constexpr int wrong_usage = 2;

struct Arguments {
  cli::ConfigArgs config;
  cli::ScheduleArgs schedule;
  cli::CtlArgs ctl;
  cli::CompareArgs compare;
  cli::SweepArgs sweep;
  cli::TuneArgs tune;
  cli::WatchArgs watch;
  cli::DiffArgs diff;
  cli::InspectArgs inspect;
  looptap::registry::CheckChoices checks;
  std::string name;
  std::string kind = "trace_handler";
  std::string language = "c++";
  std::string output;
  std::vector<std::string> rest;
  bool json = false;
  bool children = false;
  bool builds = false;
  std::size_t words_after_dashes = 0;
  int status = 0;
};

/// CLI11's own ranges let NaN through.
CLI::Validator finite_number() {
  const auto problem = [](const std::string& text) {
    return std::isfinite(std::strtod(text.c_str(), nullptr)) ? "" : text + " is no finite number";
  };
  return {problem, ""};
}

void add_overrides(CLI::App& command, cli::ConfigArgs& config, bool takes_experiment = true) {
  command.add_option("--set", config.options.set, "Override a key; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  if (takes_experiment) {
    command
        .add_option("--experiment", config.options.experiment,
                    "Apply this entry of experiments:; may be repeated")
        ->join('+');
  }
  command.add_option("--section", config.options.section, "The config's key inside a larger file");
}

void add_config_options(CLI::App& command, cli::ConfigArgs& config, bool required = true) {
  if (required) {
    command.add_option("CONFIG", config.file, "A YAML file")->required();
  } else {
    command.add_option("--config", config.file, "Also look in this file's plugin_paths");
  }
  add_overrides(command, config);
}

void add_gate(CLI::App& command, Arguments& args) {
  command.add_option("--fail-on", args.checks.fail_on, "Exit with 1 if a finding is this grave")
      ->transform(CLI::IsMember({"warning", "error"}, CLI::ignore_case));
}

/// CLI11 takes the first word for CONFIG, even if it comes after `--`.
void separate_program(Arguments& args, const std::string& command) {
  std::string& first = args.config.file;
  const bool is_after_dashes = args.words_after_dashes > args.rest.size();
  const std::filesystem::path extension = std::filesystem::path(first).extension();
  const bool is_config = extension == ".yaml" || extension == ".yml" || extension == ".json";
  if (first.empty() || (is_config && args.rest.empty()))
    throw looptap::ConfigError("give the PROGRAM to run, as in `looptap " + command +
                               " -- ./trainer`");
  if (!is_config && (is_after_dashes || args.rest.empty()))
    args.rest.insert(args.rest.begin(), std::exchange(first, ""));
}

void run_program(Arguments& args) {
  separate_program(args, "run");
  if (!args.checks.fail_on.empty())
    args.config.options.set.push_back("checks.fail_on=" + args.checks.fail_on);
  cli::run(args.config, args.rest, args.children);
}

void add_config_commands(CLI::App& app, Arguments& args) {
  CLI::App& validate = *app.add_subcommand("validate", "Check a config and all its experiments");
  add_config_options(validate, args.config);
  validate.add_flag("--json", args.json, "Print it resolved, with defaults filled in");
  validate.callback([&] { cli::validate(args.config, args.json); });

  CLI::App& schedule = *app.add_subcommand(
      "schedule", "Show what each batch will do: - skip, W warm up, A record, S record and save");
  add_config_options(schedule, args.config);
  const CLI::Range count(1, 100'000'000);
  schedule.add_option("--batches", args.schedule.batches, "Batches in an epoch")
      ->required()
      ->check(count);
  schedule.add_option("--epochs", args.schedule.epochs, "Epochs to show, a line each")
      ->check(count);
  schedule.add_option("--resume-at", args.schedule.resume_at, "As if resumed at this step")
      ->check(CLI::NonNegativeNumber);
  schedule
      .add_option("--step-seconds", args.schedule.step_seconds, "For schedules that go by time")
      ->check(finite_number())
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  schedule.add_flag("--json", args.json, "Print JSON");
  schedule.callback([&] { cli::schedule(args.config, args.schedule, args.json); });

  CLI::App& run = *app.add_subcommand(
      "run", "Run a program under a config, whether or not it has heard of looptap");
  run.add_option("CONFIG", args.config.file, "A YAML file; by default, the built-in checkup");
  add_overrides(run, args.config);
  add_gate(run, args);
  run.add_flag("--children", args.children,
               "Observe the processes that PROGRAM starts, as a script or a launcher does");
  run.add_option("PROGRAM", args.rest, "After --, the program and its arguments");
  run.callback([&] { run_program(args); });

  CLI::App& doctor =
      *app.add_subcommand("doctor", "Say what looptap finds here, and what stands in its way");
  doctor.add_option("PROGRAM", args.name,
                    "A program to observe, a Python, or the folder of a LibTorch");
  doctor
      .add_flag("--build", args.builds,
                "Fill the cache for its LibTorch now, as for nodes with no compiler")
      ->needs("PROGRAM");
  doctor.add_flag("--json", args.json, "Print JSON");
  doctor.callback(
      [&] { args.status = cli::doctor(args.name, args.builds, args.json) ? 0 : failure; });

  CLI::App& init = *app.add_subcommand("init", "Write out the built-in config, to start from");
  init.add_option("FILE", args.output, "By default, looptap.yaml");
  init.callback([&] { cli::init(args.output.empty() ? "looptap.yaml" : args.output); });
}

void add_compare_options(CLI::App& command, Arguments& args) {
  // CLI11 would refuse the sign of "5%".
  const auto without_sign = [](std::string text) {
    if (text.ends_with('%')) text.pop_back();
    return text;
  };
  const auto add_limit = [&](const char* name, std::optional<double>& limit, const char* help) {
    command.add_option(name, limit, help)
        ->type_name("PERCENT")
        ->transform(without_sign)
        ->check(finite_number())
        ->check(CLI::NonNegativeNumber);
  };
  add_limit(
      "--fail-if-slower", args.compare.fail_if_slower,
      "Exit with 1 if a run's step is slower than the first's by more than this, beyond doubt");
  add_limit("--fail-if-larger", args.compare.fail_if_larger, "Likewise for the peak of memory");
  command.add_option("-o,--output", args.compare.output,
                     "The page to write; by default, comparison.html");
  command.add_flag("--json", args.json, "Print JSON");
}

void add_experiment_commands(CLI::App& app, Arguments& args) {
  CLI::App& sweep =
      *app.add_subcommand("sweep", "Run a program under each experiment, and compare them");
  sweep.add_option("CONFIG", args.config.file, "A YAML file")->required();
  add_overrides(sweep, args.config, false);
  sweep
      .add_option("--experiments,--experiment", args.sweep.experiments,
                  "Only these, in this order, as in default,a,a+b; default is the config itself")
      ->delimiter(',')
      ->allow_extra_args(false);
  sweep.add_flag("--children", args.sweep.children, "As for `looptap run`");
  add_compare_options(sweep, args);
  sweep.add_option("PROGRAM", args.sweep.command, "After --, the program and its arguments")
      ->required();
  sweep.callback([&] {
    args.status = cli::sweep(args.config, args.sweep, args.compare, args.json) ? 0 : failure;
  });

  CLI::App& compare =
      *app.add_subcommand("compare", "Set runs side by side, each against the first");
  compare.add_option("RUN_FOLDER", args.rest, "Any number")
      ->required()
      ->check(CLI::ExistingDirectory);
  add_compare_options(compare, args);
  compare.callback(
      [&] { args.status = cli::compare(args.rest, args.compare, args.json) ? 0 : failure; });
}

void add_tune_command(CLI::App& app, Arguments& args) {
  CLI::App& tune = *app.add_subcommand(
      "tune", "Try speed-ups on a program in short trials, and write those that pay as a config");
  tune.add_option("CONFIG", args.config.file, "A YAML file, which the result inherits");
  tune.add_option("-o,--output", args.tune.output, "The config to write")->capture_default_str();
  tune.add_flag("--exact", args.tune.is_exact, "Try only what keeps the results bit-identical");
  tune.add_flag("--lower-precision", args.tune.allows_lower_precision, "Try bfloat16 and TF32 too")
      ->excludes("--exact");
  tune.add_option("--seconds", args.tune.seconds, "How long each trial times the steps")
      ->check(finite_number())
      ->check(CLI::Range(0.01, 1e5))
      ->capture_default_str();
  tune.add_flag("--children", args.tune.children, "As for `looptap run`");
  tune.add_flag("--json", args.json, "Print JSON");
  tune.add_option("PROGRAM", args.rest, "After --, the program and its arguments");
  tune.callback([&] {
    separate_program(args, "tune");
    args.tune.config = args.config.file;
    args.tune.command = args.rest;
    cli::tune(args.tune, args.json);
  });
}

void add_plugin_commands(CLI::App& app, Arguments& args) {
  CLI::App& plugins = *app.add_subcommand("plugins", "List the plugins, or one's options");
  plugins.add_option("NAME", args.name, "A plugin");
  add_config_options(plugins, args.config, false);
  plugins.add_flag("--json", args.json, "Print JSON");
  plugins.callback([&] { cli::plugins(args.config, args.name, args.json); });

  CLI::App& explain = *app.add_subcommand("explain", "List the rules, or explain one");
  explain.add_option("ID", args.name, "A rule, or a group of them");
  add_config_options(explain, args.config, false);
  explain.add_flag("--json", args.json, "Print JSON");
  explain.callback([&] { cli::explain(args.config, args.name, args.json); });

  CLI::App& schema = *app.add_subcommand("schema", "Print the JSON Schema of a config");
  add_config_options(schema, args.config, false);
  schema.callback([&] { cli::schema(args.config); });

  CLI::App& create = *app.add_subcommand("new-plugin", "Write a plugin to start from");
  create.add_option("NAME", args.name, "The plugin, and the folder to make")->required();
  create.add_option("--kind", args.kind, "What it does")
      ->check(CLI::IsMember({"trace_handler", "schedule", "callback", "check"}))
      ->capture_default_str();
  create.add_option("--language", args.language, "What it is written in")
      ->transform(CLI::IsMember({"c++", "python"}, CLI::ignore_case))
      ->capture_default_str();
  create.callback([&] { cli::new_plugin(args.name, args.kind, args.language); });

  CLI::App& replay =
      *app.add_subcommand("replay", "Feed saved traces to a config's trace handlers");
  add_config_options(replay, args.config);
  replay.add_option("TRACE", args.rest, "Files that the json handler wrote")
      ->required()
      ->check(CLI::ExistingFile);
  replay.add_option("-o,--output-dir", args.output,
                    "Stands in for output_dir; by default, a new folder inside it");
  replay.callback(
      [&] { args.status = cli::replay(args.config, args.rest, args.output) ? 0 : failure; });
}

void add_debugging_commands(CLI::App& app, Arguments& args) {
  CLI::App& diff = *app.add_subcommand("diff", "Name the first module at which two dumps diverge");
  diff.option_defaults()->always_capture_default();
  diff.add_option("DUMPS_A", args.diff.a, "A folder of dumps, or one")
      ->required()
      ->check(CLI::ExistingPath);
  diff.add_option("DUMPS_B", args.diff.b, "Likewise")->required()->check(CLI::ExistingPath);
  diff.add_option("--rtol", args.diff.rtol, "Values agree if |a - b| <= atol + rtol * |b|")
      ->check(finite_number())
      ->check(CLI::NonNegativeNumber);
  diff.add_option("--atol", args.diff.atol, "See --rtol")
      ->check(finite_number())
      ->check(CLI::NonNegativeNumber);
  diff.add_flag("--strict", args.diff.strict, "A key or step that only one has is a difference");
  diff.add_flag("--json", args.json, "Print JSON");
  diff.callback([&] { args.status = cli::diff(args.diff, args.json) ? 0 : failure; });

  CLI::App& inspect = *app.add_subcommand("inspect", "Time each module of a TorchScript model");
  cli::InspectArgs& given = args.inspect;
  inspect.add_option("MODEL", given.model, "A .pt file")->required()->check(CLI::ExistingFile);
  inspect.add_option("--input", given.inputs, "One argument of forward; may be repeated")
      ->type_name("64x1x28x28[:DTYPE]")
      ->allow_extra_args(false)
      ->required();
  inspect.add_option("--libtorch", given.libtorch, "The folder of the LibTorch to run it with")
      ->check(CLI::ExistingDirectory);
  inspect.option_defaults()->always_capture_default();
  inspect.add_option("--device", given.device, "Where to run it");
  inspect.add_option("--iterations", given.iterations, "Timed iterations");
  inspect.add_option("--warmup", given.warmup, "Iterations before those");
  inspect.add_option("--min-depth", given.min_depth, "The model is at 0, and its children at 1");
  inspect.add_option("--max-depth", given.max_depth,
                     "Deeper modules count as part of their parents");
  inspect.add_flag("--forward-only", given.forward_only, "With gradients off");
  inspect.add_flag("--json", args.json, "Print JSON");
  inspect.callback([&] { cli::inspect(args.inspect, args.json); });
}

void add_run_folder_commands(CLI::App& app, Arguments& args) {
  CLI::App& ctl = *app.add_subcommand("ctl", "Talk to a running job");
  ctl.add_option("RUN_FOLDER", args.ctl.folder, "Its output_dir/run_name")->required();
  ctl.add_option("--timeout", args.ctl.timeout,
                 "Seconds to wait for an answer, or for a capture to begin")
      ->check(finite_number())
      ->check(CLI::Range(0.0, 1e9))
      ->capture_default_str();
  ctl.add_flag("--json", args.json, "Print JSON");
  ctl.add_option("COMMAND", args.rest, "A plugin's command, and its arguments");
  ctl.footer(cli::plugin_commands_help);
  ctl.require_subcommand(0, 1)->fallthrough();
  ctl.add_subcommand("status", "Show its step, rate, metrics, schedule and drops");
  CLI::App& capture = *ctl.add_subcommand(
      "capture", "Record its next steps, and print the trace's path. Ctrl-C cancels");
  capture.add_option("--steps", args.ctl.steps, "How many")
      ->check(CLI::Range(1, 1'000'000'000))
      ->capture_default_str();
  capture.add_flag("--operators", args.ctl.operators, "LibTorch's operators too");
  ctl.add_subcommand("set", "Change a schedule, or switch a plugin on or off")
      ->add_option("CHANGE", args.ctl.words, "KEY=VALUE, as for --set")
      ->required();
  ctl.callback([&] {
    if (ctl.get_subcommands().empty() == args.rest.empty())
      throw looptap::ConfigError("give one command; `looptap ctl --help` lists them");
    if (args.rest.empty()) {
      args.ctl.command = ctl.get_subcommands().front()->get_name();
    } else {
      args.ctl.command = args.rest.front();
      args.ctl.words.assign(args.rest.begin() + 1, args.rest.end());
    }
    args.status = cli::ctl(args.ctl, args.json) ? 0 : failure;
  });

  CLI::App& watch =
      *app.add_subcommand("watch", "Show a running job in the terminal, until it ends");
  watch.add_option("RUN_FOLDER", args.watch.folder, "Its output_dir/run_name")->required();
  watch.add_option("--interval", args.watch.interval, "Seconds between two screens")
      ->check(finite_number())
      ->check(CLI::Range(0.1, 1e6))
      ->capture_default_str();
  watch.add_flag("--once", args.watch.once, "Print one screen, and exit");
  watch.callback([&] { args.status = cli::watch(args.watch) ? 0 : failure; });

  CLI::App& report =
      *app.add_subcommand("report", "Print a run's findings, and write its HTML report");
  report.add_option("RUN_FOLDER", args.rest, "With two, what changed from the first to the second")
      ->required()
      ->expected(1, 2)
      ->check(CLI::ExistingDirectory);
  report.add_option("-o,--output", args.output,
                    "By default, report.html or comparison.html in the last folder");
  report.add_flag("--json", args.json, "Print JSON");
  report
      .add_option("--select", args.checks.select, "Judge only by these rules or groups, as in a,b")
      ->type_name("IDS")
      ->allow_extra_args(false);
  report.add_option("--ignore", args.checks.ignore, "Leave these rules or groups out")
      ->type_name("IDS")
      ->allow_extra_args(false);
  add_gate(report, args);
  report.add_option("--config", args.checks.config_file,
                    "Use this file's `checks:` in place of the run's own");
  add_overrides(report, args.config);
  report.callback([&] {
    args.checks.options = args.config.options;
    args.status = cli::report(args.rest, args.checks, args.output, args.json) ? 0 : failure;
  });

  CLI::App& merge = *app.add_subcommand("merge", "Join the traces of all ranks into one");
  merge.add_option("RUN_FOLDER", args.rest, "Or any traces, and folders of them")
      ->required()
      ->check(CLI::ExistingPath);
  merge.add_option("-o,--output", args.output, "The file to write; compressed if it ends in .gz")
      ->required();
  merge.callback([&] { cli::merge(args.rest, args.output); });
}

int run_command(int argc, char** argv) {
  std::vector<std::string> words(argv, argv + argc);
  if (words.size() > 3 && words[1] == "observe-child")
    cli::observe_child(words[2], {words.begin() + 3, words.end()});
  if (words.size() == 3 && words[1] == "find-binding") {
    cli::print_binding(words[2]);
    return 0;
  }
  CLI::App app("Profiling, debugging and tracking for training loops in C++ and Python.",
               "looptap");
  app.set_version_flag("--version", LOOPTAP_VERSION);
  app.require_subcommand(0, 1);
  Arguments args;
  // The words after a script's name are its own, as in `looptap run train.py --epochs 3`.
  const auto script = std::ranges::find_if(words, [](const std::string& it) {
    return it == "--" || (it.ends_with(".py") && std::filesystem::is_regular_file(it));
  });
  if (script != words.end() && *script != "--" && script > words.begin() + 1 &&
      (words[1] == "run" || words[1] == "tune") && !(script - 1)->starts_with("python"))
    words.insert(script, "--");
  if (const auto dashes = std::ranges::find(words, "--"); dashes != words.end())
    args.words_after_dashes = words.end() - dashes - 1;
  add_config_commands(app, args);
  add_experiment_commands(app, args);
  add_tune_command(app, args);
  add_plugin_commands(app, args);
  add_debugging_commands(app, args);
  add_run_folder_commands(app, args);
  try {
    app.parse(std::vector(words.rbegin(), words.rend() - 1));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : wrong_usage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return wrong_usage;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
  return args.status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_command(argc, argv);
  } catch (const looptap::ConfigError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return wrong_usage;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "looptap: error: %s\n", error.what());
    return failure;
  }
}
