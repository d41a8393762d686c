#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace looptap {

/// glibc has gettid() only from 2.30 on.
inline pid_t this_thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

}  // namespace looptap
