// A trace source that never gets to the end of its first window.
#include <unistd.h>

#include <looptap/plugin.hpp>

namespace {

struct LateSource : looptap::TraceSource {
  static void describe(looptap::Spec<LateSource>& spec) { spec.summary("Hangs."); }

  void on_window_close(const looptap::Window& /*window*/) override { sleep(3600); }
};

}  // namespace

LOOPTAP_PLUGIN(LateSource, "late_source")
