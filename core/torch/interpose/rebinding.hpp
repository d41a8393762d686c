#pragma once

namespace looptap::interpose {

/// Makes LibTorch call our interposers, as it would if this library had been loaded before it.
/// Throws Error.
void rebind_libtorch();

/// Makes LibTorch and MKL, but not the program, call `ours` in place of a function of another
/// library. It sets `real` first. Returns whether they call it, and throws Error.
bool wrap_in_libtorch(const char* symbol, void* ours, void*& real);

}  // namespace looptap::interpose
