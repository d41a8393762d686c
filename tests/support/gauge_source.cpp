// A trace source from outside looptap, with an option that has an alias and a command of its own.
#include <looptap/plugin.hpp>
#include <stdexcept>

namespace {

struct Gauge : looptap::TraceSource {
  double reading = 1;

  static void describe(looptap::Spec<Gauge>& spec) {
    spec.summary("Adds one reading to each window.");
    spec.option("reading", &Gauge::reading, "What it reads.").alias("level");
    spec.command("turn", &Gauge::turn, "Sets the reading.");
  }

  void on_window_close(const looptap::Window& window) override {
    const looptap_arg series = looptap::Arg("reading", reading);
    const looptap_record record{LOOPTAP_COUNTER_RECORD,
                                0,
                                "gauge",
                                "test",
                                window.end_ns,
                                0,
                                0,
                                window.first_batch,
                                1,
                                "gauge",
                                &series,
                                1};
    add_records(&record, 1);
  }

 private:
  void turn(const looptap::CommandRequest& request) {
    if (request.words().size() != 1) throw std::runtime_error("turn takes one number");
    request.answer({{"was", reading}});
    reading = std::stod(request.words().front());
    request.answer({{"is", reading}});
  }
};

}  // namespace

LOOPTAP_PLUGIN(Gauge, "gauge")
