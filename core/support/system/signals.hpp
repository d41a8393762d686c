// The signals that end a job.
#pragma once

#include <array>
#include <csignal>

namespace looptap {

struct EndingSignal {
  int number;
  const char* name;
  bool is_fault;  ///< the program has failed, and was not asked to end
};

inline constexpr std::array<EndingSignal, 12> ending_signals{{{SIGSEGV, "SIGSEGV", true},
                                                              {SIGBUS, "SIGBUS", true},
                                                              {SIGFPE, "SIGFPE", true},
                                                              {SIGILL, "SIGILL", true},
                                                              {SIGABRT, "SIGABRT", true},
                                                              {SIGTRAP, "SIGTRAP", true},
                                                              {SIGINT, "SIGINT", false},
                                                              {SIGTERM, "SIGTERM", false},
                                                              {SIGHUP, "SIGHUP", false},
                                                              {SIGQUIT, "SIGQUIT", false},
                                                              {SIGPIPE, "SIGPIPE", false},
                                                              {SIGXCPU, "SIGXCPU", false}}};

inline const char* signal_name(int number) {
  for (const EndingSignal& each : ending_signals) {
    if (each.number == number) return each.name;
  }
  return "a signal";
}

}  // namespace looptap
