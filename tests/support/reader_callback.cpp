// A callback that reads traces with the SDK, when `looptap ctl` asks it to.
#include <looptap/plugin/traces.hpp>

namespace {

struct Reader : looptap::Callback {
  static void describe(looptap::Spec<Reader>& spec) {
    spec.summary("Reads traces.");
    spec.command("count", &Reader::count, "Counts the windows, spans and events of a trace.");
  }

 private:
  void count(const looptap::CommandRequest& request) {
    const std::string file = request.words().at(0);
    int windows = 0;
    int spans = 0;
    int events = 0;
    looptap::read_events(host(), file, [&](const looptap::TraceEvent&) { ++events; });
    looptap::read_windows(host(), file, [&](const auto&, const looptap::Records& records) {
      ++windows;
      for (const looptap::Record record : records) spans += record.is_span() ? 1 : 0;
    });
    request.answer({{"windows", windows}, {"spans", spans}, {"events", events}});
  }
};

}  // namespace

LOOPTAP_PLUGIN(Reader, "reader")
