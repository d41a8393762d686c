// A check with one rule that goes wrong as its option says, and one that reads a callback's facts.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <looptap/plugin/check.hpp>

namespace {

struct Mishap : looptap::Rule {
  std::string does = "nothing";

  static void describe(looptap::Spec<Mishap>& spec) {
    spec.summary("Goes wrong.");
    spec.option("does", &Mishap::does, "How.");
    spec.rule("mishap", looptap::Severity::error);
  }

  void judge() override {
    if (does == "throw") throw std::runtime_error("it broke");
    if (does == "misread") read("run", [](const looptap::Fact& run) { run["stepz"].number(); });
    if (does == "crash") std::raise(SIGSEGV);
    if (does == "exit") std::exit(0);
    while (does == "hang") pause();
    if (does == "print") std::puts("chatter");
    if (does == "markup")
      report({"<b>\"bold\"</b>\n\x1b[31m\xff"}, {{"step", "soon"}, {"also", 1}});
  }
};

struct Hot : looptap::Rule {
  double degrees = 80;

  static void describe(looptap::Spec<Hot>& spec) {
    spec.summary("A module is hot.");
    spec.option("degrees", &Hot::degrees, "From which it is.");
    spec.rule("hot", looptap::Severity::warning).needs("heat", "thermometer").causes("mishap");
  }

  void judge() override {
    read("heat", [&](const looptap::Fact& heat) {
      if (heat["degrees"].number() < degrees) return;
      const std::string module = heat["module"].text();
      report({"`" + module + "` is hot", "Let it cool."},
             {{"step", heat["step"].integer()}, {"module", module}});
    });
  }
};

}  // namespace

LOOPTAP_CHECK_PLUGIN("unruly_check", "For tests.", Mishap, Hot)
