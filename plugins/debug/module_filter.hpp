#pragma once

#include <looptap/plugin.hpp>

namespace looptap::plugins {

/// A callback that hooks the modules which the config chooses.
struct ModuleHook : Callback {
  std::vector<std::string> module_filter;

  template <class P>
  static void describe_filter(Spec<P>& spec) {
    spec.needs(LOOPTAP_TENSORS);
    spec.option("module_filter", &P::module_filter,
                "Globs of paths, as 'encoder.*', or of types, as 'type:Conv*'. With '!' in front, "
                "one leaves out. If there are none, all modules.");
  }

 protected:
  void on_modules(std::uint32_t moments, std::function<void(const TensorEvent&)> handler) {
    on_tensors(moments, std::move(handler), "module_filter");
  }
};

}  // namespace looptap::plugins
