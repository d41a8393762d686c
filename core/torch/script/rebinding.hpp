#pragma once

namespace looptap::script {

/// Makes LibTorch call our interposers, as it would if this library had been loaded before it.
/// Throws Error.
void rebind_libtorch();

}  // namespace looptap::script
