#pragma once

#include <pthread.h>

#include <csignal>
#include <string>

namespace looptap::formats {

/// The first call of each thread that looptap starts.
inline void become_background_thread(const std::string& label) {
  pthread_setname_np(pthread_self(), ("lt:" + label).substr(0, 15).c_str());
  // A thread of this class does not take the CPU from the one that wakes it.
  const sched_param priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
  // The program's signals are for its own threads. Faults stay with their cause.
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
    sigdelset(&signals, fault);
  }
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
}

}  // namespace looptap::formats
