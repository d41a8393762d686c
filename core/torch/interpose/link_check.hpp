#pragma once

namespace looptap::interpose {

/// Throws Error unless calls of built-in modules, LibTorch's own among them, reach our functions.
void check_linking();

/// Counts the interposers that have run on this thread, for check_linking.
extern constinit thread_local int norm_interposer_calls;
/// Whether the dynamic linker has chosen our LinearImpl::forward.
bool forwards_are_bound();

}  // namespace looptap::interpose
