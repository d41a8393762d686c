// Writes the allocations that it is given to allocations.txt.
#include <fstream>
#include <looptap/plugin.hpp>

struct Allocations : looptap::TraceHandler {
  static void describe(looptap::Spec<Allocations>& spec) {
    spec.summary("Lists allocations.");
    spec.wants_allocations();
  }

  void on_records(const looptap::Records& records) override {
    std::ofstream file("allocations.txt", std::ios::app);
    for (const looptap::Record& record : records) {
      if (record.is_instant() && record.category() == "memory")
        file << static_cast<long>(record.args().number("bytes").value_or(0)) << ' '
             << record.args().text("line").value_or("") << '\n';
    }
  }
};

LOOPTAP_PLUGIN(Allocations, "allocations")
