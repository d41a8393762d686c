// Names the LibTorch that this file is compiled against. A plugin that calls LibTorch says
// `spec.needs(LOOPTAP_LIBTORCH)`.
#pragma once

#include <looptap/abi.h>
#include <torch/version.h>

#include <string>  // defines _GLIBCXX_USE_CXX11_ABI

#if defined(_GLIBCXX_USE_CXX11_ABI) && !_GLIBCXX_USE_CXX11_ABI
#define LOOPTAP_LIBTORCH LOOPTAP_LIBTORCH_PREFIX TORCH_VERSION "+pre-cxx11"
#else
#define LOOPTAP_LIBTORCH LOOPTAP_LIBTORCH_PREFIX TORCH_VERSION
#endif
